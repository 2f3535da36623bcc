"""Simulate links whose truth is known, for these tests and for benchmarks/findings.py.

Times and delays are in milliseconds, and a lost message's delay is NaN.
"""

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from support import stream_of

from truelag.analysis.stats.summary import describe
from truelag.core.stream import make_records
from truelag.core.units import MISSING


def send_times(random, count=3000, gap=20, poisson=False):
    """Return send times that are `gap` apart, with a little jitter or as a Poisson process."""
    return np.cumsum(random.exponential(gap, count)) if poisson else np.arange(count) * gap + random.random(count) / 10


def healthy(random, sent):
    """Return delays of about 3.3 ms with no faults."""
    return 3 + random.exponential(0.3, len(sent))


def stall_delays(sent, starts, lengths):
    """Return the delay that stalls add to each message. A message sent during a stall waits for its end."""
    extra = np.zeros(len(sent))
    ends = starts + np.asarray(lengths)
    for first, last, end in zip(np.searchsorted(sent, starts).tolist(), np.searchsorted(sent, ends).tolist(), ends):
        if first < last:
            extra[first:last] = np.maximum(extra[first:last], end - sent[first:last])
    return extra


def periodic_onsets(random, sent, period, slip=0.0, missed=0.0):
    """Return the onsets of bursts from a timer whose every interval is off by up to `slip` of the period."""
    starts = np.cumsum(period * (1 + random.uniform(-slip, slip, int(sent[-1] / period) + 3)))
    starts -= starts[0] - random.uniform(0.05, 0.9) * period
    return starts[random.random(len(starts)) >= missed]


def random_onsets(random, sent, mean):
    """Return the onsets of a Poisson number of bursts, at random times."""
    return np.sort(random.uniform(0, sent[-1], random.poisson(mean)))


def few_stalls(random, sent):
    return healthy(random, sent) + stall_delays(sent, random_onsets(random, sent, 3.5), 300)


def many_stalls(random, sent):
    starts = random_onsets(random, sent, random.uniform(8, 80))
    return healthy(random, sent) + stall_delays(sent, starts, random.lognormal(4.5, 0.8, len(starts)))


def clustered_stalls(random, sent):
    starts = np.add.outer(random_onsets(random, sent, 5), np.zeros(6)).ravel()
    starts += random.exponential(1500, len(starts))
    return healthy(random, sent) + stall_delays(sent, starts, random.exponential(120, len(starts)))


def heavy_tail(random, sent):
    return 3 + 2 * random.pareto(1.3, len(sent))


def wandering(correlation):
    """Return a model of delays that follow a log-normal autoregression with this lag-1 correlation."""

    def draw(random, sent):
        noise = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.normal(size=len(sent) + 1000))
        return 3 + 4 * np.exp(0.6 * noise[1000:])

    return draw


def gilbert_elliott(random, count, share=0.02, burst=4):
    """Return which messages are lost, in good and bad runs of geometric length."""
    run_lengths = random.geometric([share / (1 - share) / burst, 1 / burst], (count, 2)).ravel()
    return np.searchsorted(np.cumsum(run_lengths), np.arange(count), side="right") % 2 == 1


def bursty_loss(random, sent):
    return np.where(gilbert_elliott(random, len(sent)), np.nan, healthy(random, sent))


def independent_loss(random, sent):
    return np.where(random.random(len(sent)) < 10 ** random.uniform(-3, -0.7), np.nan, healthy(random, sent))


# Links that are healthy or merely bursty, on which no cause should be named.
NULL_MODELS = {
    "healthy": healthy,
    "a few similar stalls": few_stalls,
    "Poisson stalls": many_stalls,
    "clustered stalls": clustered_stalls,
    "heavy tail": heavy_tail,
    "AR(1), 0.9": wandering(0.9),
    "AR(1), 0.99": wandering(0.99),
    "independent loss": independent_loss,
    "Gilbert-Elliott loss": bursty_loss,
}


def link_stream(sent, delays, **labels):
    """Return a stream of round trips with these send times and delays."""
    return stream_of(delays, sent_ms=sent, **{"error_bound_s": 0.0, **labels})


def with_columns(stream, **columns):
    kept = {name: stream.column(name) for name in stream.records.dtype.names}
    return replace(stream, records=make_records(**{**kept, **columns}))


def run_check(check, stream):
    """Return the findings of one check on a stream."""
    return list(check(stream, describe(stream)))


def one_way_streams(sent, out, back, bound=1.5, offset=0.0):
    """Return `forward` and `back` as a probe gives them.

    A message that is lost in one direction is absent from the other, unless it is NaN in both.
    """
    streams = []
    for name, mine, theirs in (("forward", out + offset, back), ("back", back - offset, out)):
        stream = link_stream(sent, mine, name=name, kind="one_way", error_bound_s=bound / 1000)
        low, high = (
            np.where(stream.lost, MISSING, stream.delay_ns + int(ms * 1e6) * ~stream.lost) for ms in (-bound, bound)
        )
        stream = with_columns(stream, low_ns=low, high_ns=high)
        streams.append(replace(stream, records=stream.records[np.isnan(mine) | ~np.isnan(theirs)]))
    return streams


def phase_streams(sent, out, back):
    """Return a link's round trip and both its directions, by name."""
    return {
        "rtt": link_stream(sent, out + back, name="rtt"),
        **dict(zip(("forward", "back"), one_way_streams(sent, out, back))),
    }


def paired_hosts(count):
    """Return the hosts at the ends of so many links, of which each two share a robot."""
    return {f"link{at}": (f"robot{at // 2}", f"desk{at}") for at in range(count)}
