"""Build the stream of how late a thread woke, for the tools that record it."""

from __future__ import annotations

import numpy as np

from truelag.core.findings import Finding
from truelag.core.imported_histogram import ImportedHistogram
from truelag.core.stream import Ints, Stream, make_records


def lateness_stream(
    name: str,
    late_ns: Ints,
    planned_ns: Ints | None,
    tool: str,
    *,
    period_s: float | None = None,
    histogram: ImportedHistogram | None = None,
    notes: tuple[Finding, ...] = (),
) -> Stream:
    """Return a loop's lateness, given one value per cycle. With a `histogram`, the cycles have no real order."""
    return Stream(
        name,
        make_records(seq=np.arange(len(late_ns)), sent_ns=planned_ns, delay_ns=late_ns),
        kind="lateness",
        origin="imported",
        error_bound_s=0.0,
        period_s=period_s,
        blind_to=("lost", "duplicates", "reordered"),
        details={"format": tool, "loop": name, "has_order": histogram is None},
        notes=notes,
        histogram=histogram,
    )
