"""Read flent's data files, with a stream for each series that timed single packets, as ping, irtt and D-ITG do."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from truelag.core.counters import unwrap
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.sequence import arrival_order, collect_within_limits, with_losses
from truelag.core.stream import Stream
from truelag.core.units import MISSING, MS, SECOND
from truelag.readers.documents import expect_structure, parse_single_json, to_integer
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source

OPTIONS = TOOL_OUTPUT


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text is JSON with flent's keys."""
    return bool(
        re.match(r'\s*\{\s*"(metadata|raw_values|results|version|x_values)"', source.text[:99])
        and '"x_values"' in source.text
    )


def read(source: Source, options: Options) -> Run:
    """Return a stream for each per-packet series, and a finding that names the series of means that were left out."""
    text, path = source.text, source.name
    with expect_structure("flent", path):
        document = parse_single_json(text, path)
        series = document.get("raw_values") or {}
        streams = collect_within_limits(
            (_series_stream(name, rows, path) for name, rows in series.items() if _is_per_packet(rows)), path
        )
        averaged = [name for name, rows in series.items() if "(ms)" in name and rows and not _is_per_packet(rows)]
    if not streams:
        raise TruelagError(f"{path}: flent's data, but no series times single packets. Run a test with ping or irtt.")
    message = f"Left out, as they hold means over intervals and no single delays: {', '.join(averaged)}."
    return Run(path, streams, notes=[Finding("unused-column", "info", message)] if averaged else [])


def _is_per_packet(rows: list[Any]) -> bool:
    """Return whether a series has an entry per packet, rather than per interval."""
    return any("seq" in row and "val" in row for row in rows)


def _series_stream(name: str, rows: list[Any], path: str) -> Stream:
    """Return the stream of a per-packet series.

    An entry's time is that of its arrival, or of its sending if it was lost. Only D-ITG's entries have a size.
    """
    rows = [row for row in rows if "seq" in row]
    seq, times = (
        np.array([to_integer(row[key], scale) for row in rows], np.int64) for key, scale in (("seq", 1), ("t", SECOND))
    )
    delay = np.array([to_integer(row["val"], MS) if "val" in row else MISSING for row in rows], np.int64)
    sent = np.where(delay == MISSING, times, times - delay)
    rows_by_arrival = arrival_order(times, delay != MISSING)
    seq = unwrap(seq, delay, times_ns=(sent,))[0]
    is_one_way = "size" in rows[0]
    return Stream(
        name,
        with_losses(seq[rows_by_arrival], sent[rows_by_arrival], delay[rows_by_arrival], None, path),
        kind="one_way" if is_one_way else "round_trip",
        origin="imported",
        error_bound_s=None if is_one_way else 0.0,
        size_bytes=to_integer(rows[0]["size"]) if is_one_way else None,
        details={"format": "flent"},
    )
