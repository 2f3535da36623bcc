"""Format the results of one checkpoint as rows of text, for the terminal, Markdown and the report."""

from __future__ import annotations

from truelag.analysis.evaluation.estimates import Estimate, Summary
from truelag.analysis.evaluation.margins import KINDS
from truelag.analysis.evaluation.outcome import METRICS
from truelag.analysis.evaluation.study import Study
from truelag.analysis.gates.checkpoint_verdict import format_ages, format_estimate
from truelag.core.units import format_duration, format_moment, format_share

Rows = list[dict[str, str]]

_LISTED_MOMENTS = 5


def metric_rows(study: Study) -> Rows:
    """Return the falls and the metrics with no delay, under replay, and their change."""
    columns = {"no delay": _summary_cells(study.no_delay)}
    if study.replay:
        columns["replay"] = _summary_cells(study.replay.summary)
        columns["change"] = {_label(key): _plus_minus(one, "+") for key, one in study.replay.changes.items()}
    return [
        {"": label, **{title: cells.get(label, "") for title, cells in columns.items()}}
        for label in columns["no delay"]
    ]


def margin_rows(study: Study) -> Rows:
    """Return the last level of each margin that the checkpoint tolerates, and the first at which it falls."""
    return [
        {
            "margin": KINDS[key].label,
            "tolerates": "none of those tried" if tolerated is None else KINDS[key].format(tolerated),
            "falls at": "none of those tried"
            if fails_at is None
            else f"{KINDS[key].format(fails_at)} ({fell} of {count})",
        }
        for key, (tolerated, fails_at, fell, count) in study.margins.items()
    ]


def moment_rows(study: Study, limit: int = _LISTED_MOMENTS) -> Rows:
    """Return the moments of the recording that caused the most falls."""
    moments = study.replay.moments if study.replay else []
    is_mix = bool(study.replay and any(one.start.recording for one in study.replay.episodes))
    rows = [
        {
            "fell after the stall at": format_moment(one.time_s) + f" of recording {one.recording + 1}" * is_mix,
            "in channel": one.channel,
            "age at the motors": format_duration(one.age_s),
            "falls": f"{one.fell} of {one.met}",
        }
        for one in moments[:limit]
    ]
    if rest := moments[limit:]:
        cells = f"{len(rest):,} more", "", format_ages(rest), f"{sum(one.fell for one in rest):,}"
        rows.append(dict(zip(rows[0], cells)))
    return rows


def _summary_cells(summary: Summary) -> dict[str, str]:
    return {
        "falls an hour": format_estimate(summary.per_hour),
        "episodes that fall": "{} ({} to {})".format(*(format_share(float(f"{one:.2g}")) for one in summary.share)),
        **{_label(key): _plus_minus(one) for key, one in summary.metrics.items()},
    }


def _label(key: str) -> str:
    return ", ".join(METRICS[key])


def _plus_minus(estimate: Estimate, sign: str = "") -> str:
    digits = 3 if max(abs(estimate.value), abs(estimate.high)) < 1 else 2
    return f"{estimate.value:{sign}.{digits}f} ± {estimate.high - estimate.value:.{digits}f}"
