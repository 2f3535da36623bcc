"""Lay out the sortable overview of a run's streams."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from truelag.analysis.findings.analyse import Analysis
from truelag.analysis.report.formatting.streams import KIND_NAMES, format_clock_error, table_bounds
from truelag.analysis.report.sections import Section
from truelag.analysis.stats.schema import StreamStats
from truelag.core.run import Run
from truelag.core.units import format_duration, format_share

MAX_UNFILTERED = 12
"""The number of rows above which the table gets a filter, and hides the secondary streams at first."""


class Cell(NamedTuple):
    """Hold a cell's text, and the value by which it is sorted, which is empty if it is unknown."""

    text: str
    value: str


class Row(NamedTuple):
    """Hold one stream's row."""

    section: int  # its index among the source's sections
    kind: str
    is_secondary: bool  # it times the same messages as another stream
    cells: dict[str, Cell]


def lay_out(run: Run, analysis: Analysis, sections: Sequence[Section]) -> list[Row]:
    """Return a row for each stream's section. In a long table, the streams with the most warnings come first."""
    rows = []
    for at, section in enumerate(sections):
        stats, warnings = analysis.streams[section.name], sum(one.is_warning for one in section.findings)
        cells = {**_cells(stats), "warnings": _cell(warnings, str(warnings or ""))}
        is_secondary = run[section.name].info.same_messages_as is not None and not warnings
        rows.append(Row(at, KIND_NAMES.get(stats["kind"], "delay"), is_secondary, cells))
    if len(rows) > MAX_UNFILTERED:
        rows.sort(key=lambda row: (not sections[row.section].is_shown, -float(row.cells["warnings"].value)))
    filled = {title for row in rows for title, cell in row.cells.items() if cell.text}
    return [row._replace(cells={title: one for title, one in row.cells.items() if title in filled}) for row in rows]


def _cells(stats: StreamStats) -> dict[str, Cell]:
    rate_hz, loss_share, bounds = stats["rate_hz"], stats["loss_share"], table_bounds(stats)
    stalls = stats["stalls"]["count"] if stats["stalls"] else None
    delays = {"p50": stats["p50_s"], "p99": stats["p99_s"], "max": stats["max_s"]}
    return {
        "count": _cell(stats["count"], f"{stats['count']:,}"),
        "rate": _cell(rate_hz, f"{rate_hz:,.4g} Hz" if rate_hz else ""),
        **{name: _cell(value_s, format_duration(value_s)) for name, value_s in delays.items()},
        "lost": _cell(loss_share, "" if loss_share is None else format_share(loss_share)),
        "stalls": _cell(stalls, "" if stalls is None else f"{stalls:,}"),
        **{label: _cell(one, "" if one == 0 else format_clock_error(one)) for label, one in bounds.items()},
    }


def _cell(value: float | None, text: str) -> Cell:
    return Cell(text, "" if value is None else f"{value:.6g}")
