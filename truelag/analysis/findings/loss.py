"""Lost messages, and whether they come in bursts."""

from __future__ import annotations

import math
from collections.abc import Iterator

from truelag.analysis.findings.significance import FALSE_ALARMS, log_choose
from truelag.analysis.stats.summary import Stats
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import count_of, format_share

LOSS_BURST = 3
_LONGER = 1.25  # times the mean run of independent losses


def loss(stream: Stream, stats: Stats) -> Iterator[Finding]:
    lost = stats["lost"]
    if not stats["count"]:
        message = f"Nothing arrived: {count_of(len(stream), 'message')} sent, and no delay to state."
        yield Finding("no-replies", "warning", message)
    elif lost:
        message = f"Lost {lost:,} of {len(stream):,} messages ({format_share(stats['loss_share'])})"
        if stats["lost_forward"] is not None:
            unknown = lost - stats["lost_forward"] - stats["lost_back"]
            message += f": {stats['lost_forward']:,} on the way out, {stats['lost_back']:,} on the way back"
            message += f", {unknown:,} in a direction that cannot be told" if unknown else ""
        longest, count = stats["loss_bursts"]["longest"], stats["loss_bursts"]["count"]
        if longest >= LOSS_BURST and (_too_long(longest, lost, len(stream)) or _too_few(count, lost, len(stream))):
            yield Finding("loss-burst", "warning", f"{message}. They come in bursts, of up to {longest:,} in a row.")
        else:
            yield Finding("loss", "warning" if stats["loss_share"] >= 0.01 else "info", f"{message}.")


def _too_long(longest: int, lost: int, sent: int) -> bool:
    """Whether so long a run is unlikely, had the same number of losses fallen anywhere."""
    places = sent - lost + 1
    return math.log(places) + log_choose(lost, longest) - log_choose(sent, longest) < math.log(FALSE_ALARMS)


def _too_few(count: int, lost: int, sent: int) -> bool:
    """The same for so few runs: Wald and Wolfowitz's test. Its terms shrink faster than a geometric series."""
    places = sent - lost + 1
    if count * _LONGER > lost * places / sent:
        return False
    exactly = math.exp(log_choose(lost - 1, count - 1) + log_choose(places, count) - log_choose(sent, lost))
    shrinking = count * (count - 1) / (lost - count + 1) / (places - count + 1)
    return exactly < FALSE_ALARMS * (1 - shrinking)
