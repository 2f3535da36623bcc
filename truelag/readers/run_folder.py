"""Read truelag's own recordings: a run folder, or the `run.json` in one."""

from __future__ import annotations

from pathlib import Path

from truelag.core.recording import MANIFEST
from truelag.core.run import Run, open_run
from truelag.derive.streams import derive_streams
from truelag.readers.option_sets import RECORDING
from truelag.readers.options import Options
from truelag.readers.source import Source

OPTIONS = RECORDING


def sniff(source: Source, options: Options) -> bool:
    """Return whether the source is a manifest or any folder. `read` explains a folder that holds no run."""
    path = source.path
    return path is not None and (path.is_dir() or (path.name == MANIFEST and path.exists()))


def read(source: Source, options: Options) -> Run:
    """Return the recorded streams, and those that are derived from its raw timestamps."""
    path = Path(source.argument)
    return derive_streams(open_run(path if path.is_dir() else path.parent))
