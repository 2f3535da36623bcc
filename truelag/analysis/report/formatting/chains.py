"""A chain's figures as people read them, the same in the terminal and in the report."""

from __future__ import annotations

from truelag.analysis.chains.attribution import total_s
from truelag.analysis.report.formatting.lab import Rows
from truelag.analysis.report.formatting.streams import bounded, clock_error
from truelag.analysis.stats.summary import Stats
from truelag.core.chain import AGE, END_TO_END
from truelag.core.units import format_duration

WHOLE_WAYS = (END_TO_END, AGE)
"""The roles of the streams that are shown in full."""


def stage_rows(chain: Stats) -> Rows:
    return [
        {
            "to stage": stage["stage"],
            **{key: format_duration(stage[f"{key}_s"]) for key in ("p50", "p99")},
            "clock error": clock_error(stage["error_bound_s"]),
            "pace": f"{1 / stage['pace_s']:,.4g} Hz" if stage["pace_s"] else "",
            **{title: f"{stage[key]:,}" for title, key in (("came", "count"), ("skipped",) * 2, ("lost",) * 2)},
        }
        for stage in chain["stages"]
    ]


def waterfall_rows(chain: Stats) -> Rows:
    """Each column is a mean over the same messages, so it adds up."""
    totals: Stats = {key: total_s(chain, key) or None for key in ("typical_s", "slowest_s")}
    pieces: list[Stats] = [*chain["waterfall"], {"stage": "in all", "part": "", **totals}]
    return [
        {
            "to stage": piece["stage"],
            "part": piece["part"],
            "typical": format_duration(piece["typical_s"]),
            "slowest 1%": format_duration(piece["slowest_s"]),
        }
        for piece in pieces
    ]


def chain_headline(chain: Stats, streams: dict[str, Stats]) -> str:
    whole, age, last = streams[chain[END_TO_END]], streams[chain[AGE]], chain["stages"][-1]["stage"]
    usual, rare = format_duration(age["p50_s"]), format_duration(age["p99_s"])
    text = (
        f"From {chain['first_stage']} to {last}, a message usually took {bounded(whole, 'p50_s')}. What {last} acted "
        f"on was usually {usual} old, and one time in a hundred {rare}."
    )
    return text + (f" The stage that makes the tail is {chain['tail']['stage']}." if chain["tail"] else "")
