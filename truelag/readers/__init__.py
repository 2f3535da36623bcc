"""Other tools' files, read as runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, read_text
from truelag.core.recording import MANIFEST
from truelag.core.run import Run, open_run
from truelag.core.stream import KINDS, Stream
from truelag.core.units import UNITS, parse_duration, to_ns
from truelag.readers import ping, table
from truelag.readers.closed_loop import restore
from truelag.readers.options import Options

__all__ = ["load"]

# How to know a format by its text, and how to read it. The first that fits is taken.
_READERS: list[tuple[Callable[[str], bool], Callable[[str, str, Options], Stream]]] = [
    (ping.recognises, ping.read),
    (table.recognises, table.read),
]


def load(
    source: PathLike | Run,
    *,
    delay: str | None = None,
    sent: str | None = None,
    received: str | None = None,
    seq: str | None = None,
    unit: str | None = None,
    period: float | str | None = None,
    kind: str | None = None,
    closed_loop: bool = False,
) -> Run:
    """Open a run folder, ping's output or a delimited table, told apart by content.

    Args:
        delay, sent, received, seq: a table's columns, by name or by number from 1. Guessed from the header otherwise.
        unit: "s", "ms", "us" or "ns", for columns that state none.
        period: the time between messages, in seconds or like "100ms", for a file without send times.
        kind: "one_way", "round_trip" or "compute", where the file does not say.
        closed_loop: the sender waited for each reply, so restore the messages that stalls kept it from sending.
    """
    if isinstance(source, Run):
        return source
    path = Path(source)
    if path.is_dir() or (path.name == MANIFEST and path.exists()):
        return open_run(path if path.is_dir() else path.parent)
    if unit is not None and unit.lower() not in UNITS:
        raise UnknownNameError("--unit", "unit", unit, ("s", "ms", "us", "ns"))
    if kind is not None and (kind := kind.replace("-", "_")) not in KINDS:
        raise UnknownNameError("--kind", "kind", kind, KINDS)
    options = Options(delay, sent, received, seq, UNITS[unit.lower()] if unit else None, _period_ns(period), kind)
    stream = _read(str(source), options)
    if closed_loop:
        stream = restore(stream, options.period_ns, str(source))
    if closed_loop and not (kind or stream.kind):
        kind = "round_trip"  # what else would a sender wait for
    if kind:
        stream = replace(stream, kind=kind, error_bound_s=None if kind == "one_way" else 0.0)
    return Run(str(source), [stream])


def _period_ns(period: float | str | None) -> int | None:
    if period is None:
        return None
    return to_ns(parse_duration(period, "--period") / UNITS["s"] if isinstance(period, str) else period, "--period")


def _read(path: str, options: Options) -> Stream:
    text = read_text(path)
    if not text.strip():
        raise TruelagError(f"{path}: the file is empty. Give a run folder, ping's output or a table of delays.")
    if re.match(r'\s*\{\s*"format":\s*"truelag-profile"', text):
        raise TruelagError(f'{path}: a profile, not a recording. Its figures stand in its own "summary".')
    for recognises, read in _READERS:
        if recognises(text):
            return read(text, path, options)
    raise TruelagError(
        f"{path}: not a format that truelag reads. Give a run folder, ping's output or a delimited table as plain "
        "text. Unpack a compressed file first."
    )
