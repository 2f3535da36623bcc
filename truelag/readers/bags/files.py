"""Which files make up a bag, and all their messages. Each is known by content, not by `metadata.yaml`."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from truelag.core.errors import Finding, TruelagError
from truelag.core.files import explained, read_text
from truelag.core.stream import Ints
from truelag.readers.bags import mcap, ros1, sqlite
from truelag.readers.bags.batch import ZSTD_MAGIC, Batch, BrokenError, Channel, numbers_at, unpacked, unpacking

METADATA = "metadata.yaml"

_FORMATS = {mcap.MAGIC: "mcap", ros1.MAGIC: "ros1 bag", sqlite.MAGIC: "sqlite3"}


class Bag:
    """Iterating gives a channel, a batch and that channel's rows in it. Afterwards, `notes` tells what is missing."""

    def __init__(self, source: Path, formats: dict[Path, str]) -> None:
        self.source, self._formats = source, formats
        self.format = ", ".join(dict.fromkeys(formats.values()))
        self.notes: list[Finding] = []

    @classmethod
    def at(cls, source: Path) -> Bag | None:
        """None if that is no bag, nor a folder with any."""
        source = source.parent if source.name == METADATA and source.exists() else source
        with explained(source, "read it", "Check the path."):
            files = sorted(source.iterdir(), key=_counting) if source.is_dir() else [source]
            # Playing a compressed bag leaves its files unpacked beside it.
            formats = {
                file: kind
                for file in files
                if file.with_suffix("") not in set(files) - {file} and (kind := _format(file))
            }
        return cls(source, formats) if formats else None

    def __iter__(self) -> Iterator[tuple[Channel, Batch, Ints]]:
        self.notes, count = list(self._absent()), 0
        for file, kind in self._formats.items():
            before = count
            try:
                with explained(file, "read it", "Check the disk, and that there is room for temporary files."):
                    for batch in map(_each_unpacked, _batches(file, kind)):
                        for channel, rows in batch.by_channel():
                            count += len(rows)
                            yield channel, batch, rows
            except BrokenError as fault:
                if not count and len(self._formats) == 1:
                    raise TruelagError(
                        f"{file}: {fault}, and no message can be read. Copy or record it again."
                    ) from None
                message = f"{file.name} {fault}. Its other {count - before:,} messages were read."
                self.notes.append(Finding("truncated-file", "warning", message))
        if not count:
            raise TruelagError(f"{self.source}: the bag holds no messages. Check the topics, and record again.")

    def _absent(self) -> Iterator[Finding]:
        if (self.source / METADATA).is_file():
            listed = re.findall(r"(?m)^\s*- .*?([^/\s'\"]+\.(?:db3|mcap))", read_text(self.source / METADATA))
            if absent := sorted(set(listed) - {file.name.removesuffix(".zstd") for file in self._formats}):
                message = f"{METADATA} lists {', '.join(absent)}, which cannot be found or read. Was it copied in full?"
                yield Finding("truncated-file", "warning", message)


def _counting(file: Path) -> list[str]:
    """So that part 10 comes after part 9."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]


def _format(path: Path) -> str | None:
    if not path.is_file():  # a pipe must keep its first bytes for whoever reads it
        return None
    with path.open("rb") as file:
        if (start := file.read(16)).startswith(ZSTD_MAGIC):
            file.seek(0)
            start = next(unpacking(file, "zstd"), b"")
    return next((kind for magic, kind in _FORMATS.items() if start.startswith(magic)), None)


def _batches(path: Path, kind: str) -> Iterator[Batch]:
    with contextlib.ExitStack() as stack:
        file: BinaryIO = stack.enter_context(path.open("rb"))
        if file.read(4) == ZSTD_MAGIC:
            file.seek(0)
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "bag"
            packed, file = file, stack.enter_context(path.open("w+b"))
            file.writelines(unpacking(packed, "zstd"))
            file.flush()
        yield from (
            sqlite.batches(path) if kind == "sqlite3" else mcap.batches(file) if kind == "mcap" else ros1.batches(file)
        )


def _each_unpacked(batch: Batch) -> Batch:
    """rosbag2 can compress message by message. No CDR begins as zstd does, and ROS 1 has no such mode."""
    firsts = numbers_at(batch.data, batch.starts[batch.sizes >= 4], "<u4")
    if len(firsts) < len(batch.sizes) or not len(firsts) or (firsts != int.from_bytes(ZSTD_MAGIC, "little")).any():
        return batch
    messages = [unpacked(batch.message(row), "zstd") for row in range(len(firsts))]
    plain = Batch.of(messages, batch.ids, batch.channels, batch.logged_ns)
    return plain._replace(published_ns=batch.published_ns, seq=batch.seq)
