"""A run: the streams of one recording, and what is known of its making."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from truelag.core.chain import END_TO_END, group_by_chain, with_role
from truelag.core.clock_log import ClockLog
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, read_document, wrap_os_errors
from truelag.core.findings import Finding, findings_to_json
from truelag.core.limits import MAX_STREAMS
from truelag.core.manifest import check_manifest, stream_columns
from truelag.core.recording import MANIFEST, RUN_FORMAT, RunWriter
from truelag.core.stream import Stream
from truelag.core.table_schemas import columns_of


class Run(Mapping[str, Stream]):
    """Streams by name. `info` holds the rest of `run.json`: hosts, clocks, command and commit.

    `tables` holds the records that are not delays, such as a loop's marks, as structured arrays.
    """

    def __init__(
        self,
        source: str,
        streams: Iterable[Stream],
        info: dict[str, Any] | None = None,
        notes: Iterable[Finding] = (),
        clock_log: ClockLog | None = None,
        tables: Mapping[str, NDArray[np.void]] | None = None,
    ) -> None:
        self.tables = dict(tables or {})
        self.clock_log = clock_log
        self.source = source
        self.info = info or {}
        self.notes = tuple(notes)
        self._streams = {stream.name: stream for stream in streams}

    @property
    def name(self) -> str:
        """The file's or folder's own name, without the path to it."""
        return Path(self.source).resolve().name

    def __getitem__(self, name: str) -> Stream:
        if name not in self._streams:
            raise UnknownNameError(self.source, "stream", name, self._streams)
        return self._streams[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    def __repr__(self) -> str:
        return f"<Run {self.source!r}: {', '.join(self)}>"


def open_run(folder: PathLike) -> Run:
    manifest = Path(folder) / MANIFEST
    if not manifest.exists():
        raise TruelagError(
            f"{folder}: a folder with no {MANIFEST}, so not a run. Give a run's folder, a bag's, or a file."
        )
    info = read_document(manifest, "run", RUN_FORMAT)
    try:
        check_manifest(info)
    except ValueError as error:
        raise TruelagError(f"{manifest}: it is damaged: {error}. Restore the file from a copy.") from error
    if (count := len(info["streams"]) + len(info.get("tables", ()))) > MAX_STREAMS:
        raise TruelagError(f"{manifest}: names {count:,} streams and tables. Keep a run to {MAX_STREAMS:,}.")
    streams = [_open_stream(Path(folder), name, entry) for name, entry in info.pop("streams").items()]
    tables = {
        name: _map_records(Path(folder), entry, "table", columns_of(name))[0]
        for name, entry in info.pop("tables", {}).items()
    }
    notes = _notes(info.pop("notes", ()))
    for chain in group_by_chain(streams).values():
        if not (info.get("complete") and _is_whole(chain)):
            raise TruelagError(f"{folder}: its chain is cut short or damaged. Make it again with `truelag chain`.")
    cut_short = Finding(
        "incomplete-run",
        "warning",
        "The recording was cut short, or is still going on. Up to its last second is missing.",
    )
    return Run(str(folder), streams, info, notes if info.get("complete") else [*notes, cut_short], tables=tables)


def save_run(run: Run, folder: PathLike, *, force: bool) -> None:
    """Its streams and notes, for one that was worked out rather than recorded."""
    with RunWriter(folder, force=force, hosts={}, clocks={}) as writer:
        for name, stream in run.items():
            keys = ("kind", "origin", "error_bound_s", "period_s", "size_bytes", "blind_to", "details")
            description = {key: getattr(stream, key) for key in keys}
            writer.add_stream(
                name, stream.records.dtype.names or (), **description, notes=findings_to_json(stream.notes)
            )
            writer.append({name: stream.records.tobytes()})
        writer.state(**run.info, notes=findings_to_json(run.notes))


def _is_whole(chain: list[Stream]) -> bool:
    """Whether there is a stream for each stage, and each of its parts has the same messages."""
    stages = {one.details["stage"]: one.records["seq"] for one in with_role(chain, "stage")}
    named = [one.details["stages"][1:] for one in with_role(chain, END_TO_END)]
    parts = (
        np.array_equal(one.records["seq"], stages.get(one.details["stage"], ())) for one in with_role(chain, "part")
    )
    return bool(stages) and named == [list(stages)] and all(parts)


def _notes(entries: Iterable[dict[str, str]]) -> list[Finding]:
    return [Finding(note["code"], note["severity"], note["message"], note.get("stream")) for note in entries]


def _open_stream(folder: Path, name: str, entry: dict[str, Any]) -> Stream:
    records, promised = _map_records(folder, entry, "stream", stream_columns(entry))
    notes = []
    if len(records) < promised:
        message = f"{entry['file']} holds {len(records):,} of its {promised:,} records. Was it copied in full?"
        notes.append(Finding("truncated-file", "warning", message))
    return stream_from_entry(name, records, entry, notes)


def stream_from_entry(name: str, records: NDArray[np.void], entry: dict[str, Any], notes: Iterable[Finding]) -> Stream:
    """From its entry in a manifest."""
    return Stream(
        name,
        records,
        kind=entry.get("kind"),
        origin=entry["origin"],
        error_bound_s=entry.get("error_bound_s"),
        period_s=entry.get("period_s"),
        size_bytes=entry.get("size_bytes"),
        blind_to=tuple(entry.get("blind_to", ())),
        details=dict(entry.get("details", {})),
        notes=(*_notes(entry.get("notes", ())), *notes),
    )


def _map_records(
    folder: Path, entry: dict[str, Any], what: str, needed: tuple[str, ...]
) -> tuple[NDArray[np.void], int]:
    """The whole records in an entry's file, and how many its header promises."""
    path = folder / Path(entry["file"]).name
    remedy = "Restore it from a copy of the run."
    with wrap_os_errors(path, "read it", remedy), path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            (promised,), _, dtype = np.lib.format.read_array_header_1_0(file)
        except Exception as error:  # numpy lets its parsers' own errors through
            raise TruelagError(f"{path}: its header is damaged. {remedy}") from error
        names = dtype.names or ()
        if promised < 0 or not names or not set(needed) <= set(names) or any(dtype[name] != "<i8" for name in names):
            included = f" and include {', '.join(needed)}" if needed else ""
            raise TruelagError(f"{path}: not a {what} whose columns are int64{included}. {remedy}")
        count = min(promised, (path.stat().st_size - file.tell()) // dtype.itemsize)
        records = np.memmap(file, dtype, "r", file.tell(), (count,)) if count else np.empty(0, dtype)
    return np.asarray(records), promised
