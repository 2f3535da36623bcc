"""Check a stream for lost messages, and for bursts of them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from truelag.analysis.findings.delivery import has_harmful_stalls
from truelag.analysis.findings.significance import FALSE_ALARM_RATE, log_choose
from truelag.analysis.findings.suspects import VIDEO_REMEDY
from truelag.analysis.stats.schema import StreamStats
from truelag.core.columns.lazy import Column
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.stream_info import Role
from truelag.core.units import count_of, format_share

_HARMFUL_SHARE = 0.01
_CYCLE_S = 0.02  # what one loss costs a 50 Hz policy, whatever the rate of the probes
_REMEDY = (
    "On Wi-Fi, check the signal and the channel. Otherwise look for a full queue or socket buffer, or a bad cable."
)
_REMEDY_BY_ROLE = {Role.REQUEST: f"Check that the server kept running. {_REMEDY}", Role.VIDEO: VIDEO_REMEDY}
_MIN_BURST = 3  # consecutive losses
_MIN_LENGTH_RATIO = 1.25  # of the mean run length to that of independent losses


def check_loss(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report lost messages with their direction, and whether they come in bursts."""
    sent, lost, bursts = stream.message_count, stats["lost"], stats["loss_bursts"]
    if not stats["count"]:
        if not sent and any(note.marks_incomplete for note in stream.notes):
            return  # its records were damaged, which says nothing of the link
        message = f"Nothing arrived: {count_of(sent, 'message')} sent, and no delay to state."
        remedy = "Check that the other end is running, and that no firewall drops its packets."
        yield Finding("no-replies", "warning", message).with_remedy(remedy)
    elif lost and bursts:
        verb, noun = ("Dropped", "frames") if stream.info.video else ("Lost", "messages")
        message = f"{verb} {lost:,} of {sent:,} {noun} ({format_share(lost / sent)})"
        forward, back = stats["lost_forward"], stats["lost_back"]
        if forward is not None and back is not None:
            unknown = lost - forward - back
            message += f": {forward:,} on the forward path, {back:,} on the return path"
            message += f", {unknown:,} in an unknown direction" if unknown else ""
        longest = bursts["longest"]
        if longest >= _MIN_BURST and (
            _is_run_too_long(longest, lost, sent) or _are_runs_too_few(bursts["count"], lost, sent)
        ):
            finding = Finding("loss-burst", "info", f"{message}. They come in bursts, of up to {longest:,} in a row.")
            is_harmful = stats["period_s"] is None or has_harmful_stalls(stats)
        else:
            finding, is_harmful = Finding("loss", "info", f"{message}."), False
        outage_s = _CYCLE_S + (stats["period_s"] or _CYCLE_S) * (lost / bursts["count"] - 1)
        finding = finding.with_impact(outage_s, lost / sent)
        is_harmful |= lost / sent >= _HARMFUL_SHARE
        remedy = _REMEDY_BY_ROLE.get(stream.info.role, _REMEDY)
        yield finding._replace(severity="warning").with_remedy(remedy) if is_harmful else finding


def check_unanswered_at_end(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report a burst of probes at the end of the recording whose replies may only have been late."""
    has_replies = stream.has("reflector_seq") and stats["count"]
    if has_replies and (last := Column.of(stream.lost)[::-1].argmin()) >= _MIN_BURST:
        message = (
            f"The last {last:,} probes had no reply when the recording ended. They count as lost, but may be late."
        )
        remedy = "Check that the other end was still running, and record again."
        yield Finding("unanswered-at-end", "warning", message).with_remedy(remedy)


def _is_run_too_long(longest: int, lost: int, sent: int) -> bool:
    """Return whether so long a run is unlikely if the same number of losses fall at random."""
    places = sent - lost + 1
    return math.log(places) + log_choose(lost, longest) - log_choose(sent, longest) < math.log(FALSE_ALARM_RATE)


def _are_runs_too_few(count: int, lost: int, sent: int) -> bool:
    """Return whether so few runs are unlikely if the losses fall at random, by the Wald-Wolfowitz runs test.

    The terms of its sum shrink faster than a geometric series, which gives an upper limit.
    """
    places = sent - lost + 1
    if count * _MIN_LENGTH_RATIO > lost * places / sent:
        return False
    exactly = math.exp(log_choose(lost - 1, count - 1) + log_choose(places, count) - log_choose(sent, lost))
    term_ratio = count * (count - 1) / (lost - count + 1) / (places - count + 1)
    return exactly < FALSE_ALARM_RATE * (1 - term_ratio)
