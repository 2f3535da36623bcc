"""Keep a sweep's folder: what was swept, and a line for each finished trial, so that the sweep can be resumed."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path

from truelag.analysis.evaluation.sweep.trials import Trial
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
_KEYS = ("policy", "axis", "level", "seed", "fell", "episodes")  # of a line: a `Trial`, and then its result


class Journal:
    """Record the falls and the episodes of each trial."""

    def __init__(self, folder: Path, timing: str, sources: Mapping[str, str], *, force: bool) -> None:
        """Open or begin a sweep.

        `timing` is a digest of the profile and its channel, `sources` of each policy's file.
        """
        self.results: dict[Trial, tuple[int, int]] = {}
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
                    other = f"version of {changed[0]}" if changed else "profile or channel"
                    raise TruelagError(
                        f"{folder}: was swept with another {other}. Give -o another name, or begin again with --force."
                    )
                sources = {**known, **sources}
        replace_file(manifest, format_document("sweep", SWEEP_FORMAT, {"timing": timing, "policies": sources}))
        self._read()

    def add(self, trial: Trial, fell: int, episodes: int) -> None:
        """Store a trial's result on the disk."""
        self.results[trial] = fell, episodes
        with wrap_os_errors(self._path, "add to it", "Make room, and run the sweep again."):
            append_line(self._path, json.dumps(dict(zip(_KEYS, (*trial, fell, episodes)))))

    def _read(self) -> None:
        text = read_text(self._path) if self._path.exists() else ""
        for line in text.splitlines():
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a line that was cut short is run again
                row = parse_json(line)
                *fields, fell, episodes = (row[key] for key in _KEYS)
                if type(fell) is type(episodes) is int and 0 <= fell <= episodes > 0:
                    self.results[Trial(*fields)] = fell, episodes
