"""How late a thread woke, as other tools record it."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.core.stream import Ints, Stream, make_records


def lateness(name: str, late_ns: Ints, planned_ns: Ints | None, tool: str, **labels: Any) -> Stream:
    return Stream(
        name,
        make_records(seq=np.arange(len(late_ns)), sent_ns=planned_ns, delay_ns=late_ns),
        kind="lateness",
        origin="imported",
        error_bound_s=0.0,
        blind_to=("lost", "duplicates", "reordered"),
        details={"format": tool, "loop": name, "has_order": "histogram" not in labels},
        **labels,
    )
