"""Test how well a profile predicts timing that it has not seen: fit the first half, and compare with the second."""

from __future__ import annotations

import numpy as np

from truelag.analysis.profiling.align import Pick, fit, send_times
from truelag.analysis.stats import summary
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.timeline import Timeline
from truelag.core.findings import Finding
from truelag.core.units import SECOND, format_duration, format_share

_MIN_MESSAGES = 20
_FAR_RATIO = 2

LABELS = {
    "p50_s": "delay p50",
    "p99_s": "delay p99",
    "loss_share": "lost",
    "age_p50_s": "age p50",
    "age_p99_s": "age p99",
    "stall_time_share": "time in stalls",
    "longest_stall_s": "longest stall",
}

Statistics = dict[str, float | None]
"""A value for each key of `LABELS`."""
HeldOut = dict[str, Statistics]
"""The statistics of the `replay` and of what was `recorded`."""


def held_out(pick: Pick) -> HeldOut | None:
    """Return the statistics of the first half's replay and of the second half, or None if a half is too short."""
    stream = pick.stream
    middle = len(stream) // 2
    sent, delays = stream.sent_ns, stream.delay_ns
    assert sent is not None  # or it could not have been fitted
    if stream.histogram:
        return None
    halves = (slice(middle), slice(middle, None))
    if any(np.count_nonzero(~stream.lost[half]) < _MIN_MESSAGES or not np.ptp(sent[half]) for half in halves):
        return None
    sees_loss = "lost" not in stream.blind_to
    with step(0.5):
        channel = fit([pick._replace(names=("first",))], messages=middle)["first"]
    with step(0.25):
        replay = _statistics(Timeline.of(*channel.played()), sees_loss)
    with step(0.25):
        return {
            "replay": replay,
            "recorded": _statistics(Timeline.of(send_times(stream)[middle:], delays[middle:]), sees_loss),
        }


def format_statistics(statistics: Statistics) -> dict[str, str]:
    """Return the known statistics as text, by label."""
    return {
        label: format_share(value) if key.endswith("share") else format_duration(value)
        for key, label in LABELS.items()
        if (value := statistics[key]) is not None
    }


def mismatch_findings(result: HeldOut | None) -> list[Finding]:
    """Warn if the replay's age at p99 is off by over a factor of two."""
    replayed, recorded = (result[half]["age_p99_s"] for half in ("replay", "recorded")) if result else (None, None)
    if not (replayed and recorded) or max(replayed / recorded, recorded / replayed) <= _FAR_RATIO:
        return []
    message = (
        f"The first half of the recording predicts the second badly: the age at p99 is {format_duration(replayed)} "
        f"in replay, and was {format_duration(recorded)}. The link changes, or its stalls are too rare for a recording "
        "this short. Record for longer, or train with a margin, as profile.scaled(1.5) gives."
    )
    return [Finding("held-out-mismatch", "warning", message)]


def _statistics(timeline: Timeline, sees_loss: bool) -> Statistics:
    """Return the statistics that the two halves are compared by."""
    p50, p99 = timeline.ranked_ns.quantile([0.5, 0.99]) / SECOND
    age, stalls = summary.age_stats(timeline), summary.stall_stats(timeline)
    return {
        "p50_s": float(p50),
        "p99_s": float(p99),
        "loss_share": timeline.lost.count() / len(timeline.lost) if sees_loss else None,
        "age_p50_s": age["p50_s"] if age else None,
        "age_p99_s": age["p99_s"] if age else None,
        "stall_time_share": stalls["time_share"],
        "longest_stall_s": stalls["longest_s"] or 0.0,
    }
