"""Lay out a chain's waterfall. The page draws it in HTML, so that the names of stages stay text."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from truelag.analysis.chains.attribution import total_s
from truelag.analysis.report.formatting.chains import chain_headline, stage_rows
from truelag.analysis.report.formatting.lab import Rows
from truelag.analysis.stats.schema import ChainStats, StreamStats, WaterfallKey
from truelag.core.units import format_duration

_COLUMNS: tuple[WaterfallKey, ...] = ("typical_s", "slowest_s")


class Cell(NamedTuple):
    """Hold one stage's bars in one column. Positions and widths are percentages of the column."""

    left: float
    bars: list[tuple[str, float, str]]  # each part's name, width and duration
    total: str


class Row(NamedTuple):
    """Hold one stage's cells, for the typical messages and for the slowest."""

    stage: str
    causes_tail: bool
    cells: list[Cell]


class Waterfall(NamedTuple):
    """Hold all that the page shows of a chain as a whole."""

    name: str
    headline: str
    rows: list[Row]
    totals: list[str]
    parts: list[str]  # for the legend
    stages: Rows


def lay_out(name: str, chain: ChainStats, streams: Mapping[str, StreamStats]) -> Waterfall:
    """Return a chain's waterfall, with both columns on one scale."""
    percent = 100 / max(*(sum(max(one[key] or 0, 0) for one in chain["waterfall"]) for key in _COLUMNS), 1e-9)
    tail_stage = chain["tail"]["stage"] if chain["tail"] else None
    rows, lefts = [], dict.fromkeys(_COLUMNS, 0.0)
    for stage, group in itertools.groupby(chain["waterfall"], key=lambda entry: entry["stage"]):
        entries, cells = list(group), []
        for key in _COLUMNS:
            bars = [
                (one["part"], round(percent * max(one[key] or 0, 0), 2), format_duration(one[key])) for one in entries
            ]
            total = None if entries[0][key] is None else sum(one[key] or 0 for one in entries)
            cells.append(Cell(round(lefts[key], 2), bars, format_duration(total)))
            lefts[key] += percent * max(total or 0, 0)
        rows.append(Row(stage, stage == tail_stage, cells))
    return Waterfall(
        name=name,
        headline=chain_headline(chain, streams),
        rows=rows,
        totals=[format_duration(total_s(chain, key) or None) for key in _COLUMNS],
        parts=list(dict.fromkeys(entry["part"] for entry in chain["waterfall"])),
        stages=stage_rows(chain),
    )
