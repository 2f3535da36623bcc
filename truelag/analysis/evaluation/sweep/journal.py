"""Keep a sweep's folder: what was swept, and a line for each finished trial, so that the sweep can be resumed."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from truelag.analysis.evaluation.sweep.results import FELL, MAX_VALUE, Result, Tally, Trial
from truelag.core.errors import TruelagError
from truelag.core.files import (
    append_line,
    format_document,
    is_empty_folder,
    read_document,
    read_text,
    replace_file,
    wrap_os_errors,
)
from truelag.core.limits import parse_json

SWEEP_FORMAT = 1
_MAX_EPISODES = 2**53


class Journal:
    """Record the result of each trial."""

    def __init__(self, folder: Path, timing: str, sources: Mapping[str, str], *, force: bool) -> None:
        """Open or begin a sweep.

        `timing` is a digest of the profile and its channel, `sources` of each policy's files and options.
        """
        self.results: dict[Trial, Result] = {}
        self._path, manifest = folder / "trials.jsonl", folder / "sweep.json"
        with wrap_os_errors(folder, "keep a sweep there", "Give -o another folder."):
            if not manifest.exists() and not is_empty_folder(folder):
                raise TruelagError(f"{folder}: exists and is not a truelag sweep, so it stays. Give -o another name.")
            if manifest.exists():
                before = read_document(manifest, "sweep", SWEEP_FORMAT)
                known = before["policies"] if isinstance(before.get("policies"), dict) and not force else {}
                changed = [name for name, digest in sources.items() if known.get(name, digest) != digest]
                if force:
                    self._path.unlink(missing_ok=True)
                elif changed or before.get("timing") != timing:
                    other = f"version of {changed[0]}, or other options for it" if changed else "profile or channel"
                    raise TruelagError(
                        f"{folder}: was swept with another {other}. Give -o another name, or begin again with --force."
                    )
                sources = {**known, **sources}
        replace_file(manifest, format_document("sweep", SWEEP_FORMAT, {"timing": timing, "policies": sources}))
        self._read()

    def add(self, trial: Trial, result: Result) -> None:
        """Store a trial's result on the disk."""
        self.results[trial] = result
        # The first release reads only "fell" and "episodes", and skips a line without them.
        falls = {FELL: round(result[FELL].total), "episodes": result[FELL].episodes} if FELL in result else {}
        row = {**trial._asdict(), **falls, "metrics": {name: tally._asdict() for name, tally in result.items()}}
        with wrap_os_errors(self._path, "add to it", "Make room, and run the sweep again."):
            append_line(self._path, json.dumps(row))

    def _read(self) -> None:
        text = read_text(self._path) if self._path.exists() else ""
        for line in text.splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):  # a damaged line is run again
                row = parse_json(line)
                if (result := _stored_result(row)) and all(map(_is_valid, result, result.values())):
                    self.results[Trial(*(row[key] for key in Trial._fields))] = result


def _stored_result(row: Any) -> Result:
    if "metrics" not in row:
        return {FELL: Tally(row[FELL], row["episodes"], is_flag=True)}
    return {name: Tally(**tally) for name, tally in row["metrics"].items()}


def _is_valid(name: str, tally: Tally) -> bool:
    """Return whether a trial could have given this tally."""
    counts = tally.episodes, tally.left_out
    is_flag = tally.is_flag is True and 0 <= tally.total <= tally.episodes and tally.total % 1 == 0
    return (
        all(type(count) is int and 0 <= count < _MAX_EPISODES for count in counts)
        and type(tally.total) in (int, float)
        and abs(tally.total) <= MAX_VALUE * tally.episodes
        and isinstance(tally.fingerprint, str | None)
        and (is_flag and tally.episodes > 0 if name == FELL else is_flag or tally.is_flag is False)
    )
