"""A chain's waterfall. It is laid out in the page itself, so that the names of stages stay text."""

from __future__ import annotations

import itertools
from typing import Any

from truelag.analysis.chains.attribution import total_s
from truelag.analysis.report.formatting.chains import chain_headline, stage_rows
from truelag.analysis.stats.summary import Stats
from truelag.core.units import format_duration

_COLUMNS = ("typical_s", "slowest_s")


def lay_out(name: str, chain: Stats, streams: dict[str, Stats]) -> dict[str, Any]:
    """Both columns have one scale. Places and widths are percentages of it."""
    percent = 100 / max(*(sum(max(one[key] or 0, 0) for one in chain["waterfall"]) for key in _COLUMNS), 1e-9)
    rows, lefts = [], dict.fromkeys(_COLUMNS, 0.0)
    for stage, group in itertools.groupby(chain["waterfall"], key=lambda piece: piece["stage"]):
        pieces, cells = list(group), []
        for key in _COLUMNS:
            bars = [
                (one["part"], round(percent * max(one[key] or 0, 0), 2), format_duration(one[key])) for one in pieces
            ]
            total = None if pieces[0][key] is None else sum(one[key] for one in pieces)
            cells.append({"left": round(lefts[key], 2), "bars": bars, "total": format_duration(total)})
            lefts[key] += percent * max(total or 0, 0)
        rows.append({"stage": stage, "is_blamed": stage == (chain["tail"] or {}).get("stage"), "cells": cells})
    return {
        "name": name,
        "headline": chain_headline(chain, streams),
        "rows": rows,
        "totals": [format_duration(total_s(chain, key) or None) for key in _COLUMNS],
        "parts": list(dict.fromkeys(piece["part"] for piece in chain["waterfall"])),
        "stages": stage_rows(chain),
    }
