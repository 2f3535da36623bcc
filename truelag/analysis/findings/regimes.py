"""Check a stream for lasting changes in its delay.

The search is optimal partitioning, as in PELT. It is written here because ruptures is compiled, and its wheels conflict
with old numpy. With so few windows, PELT's pruning would save nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from truelag.analysis.clocks.stream_findings import clock_warnings
from truelag.analysis.findings.period_episodes import episodes_of
from truelag.analysis.findings.significance import format_ns
from truelag.analysis.findings.suspects import is_before_publishing
from truelag.analysis.stats.schema import StreamStats
from truelag.core.columns.lazy import Column, Selection, apply, block_ranges
from truelag.core.columns.quantiles import Ranking, sorted_quantile
from truelag.core.findings import Finding
from truelag.core.stream import Bools, ClockTrust, Floats, Ints, Stream
from truelag.core.units import MS, SECOND, US, count_of, format_moment

_QUANTILES = {"median": 0.5, "p90": 0.9}
_MIN_WINDOWS, _MAX_WINDOWS, _MIN_WINDOW_SIZE = 24, 120, 10
_MIN_REGIME, _MIN_INNER_REGIME = 6, 14  # windows in a first or last regime, and in any other
_MARGIN_NS, _MARGIN_SHARE = 500 * US, 0.2
_MIN_WANDER_RATIO = 2.3  # of a change to the wander within either regime
_RESAMPLES, _BLOCK = 200, 6
_MAX_REPORTED = 3
_HARMFUL_NS = 10 * MS  # a warning needs half a cycle of a 50 Hz policy
_HARMFUL_SHARE = 0.5  # and this share of the delay


class _Change(NamedTuple):
    """Describe a change of one quantile of the delay, at a row of the stream."""

    row: int
    quantile: str
    before_ns: float
    after_ns: float


def check_regime_changes(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report lasting changes in the median or p90 delay. This needs none of the stream's statistics."""
    return find_regime_changes(stream)


def find_regime_changes(stream: Stream) -> Iterator[Finding]:
    """Yield a finding if the median or p90 delay changes for good within any one phase, scans aside."""
    # Between two unbounded clocks, a change in the minimum delay may be the clocks'. Only the delay above it is known.
    unbounded = stream.kind == "one_way" and stream.clock_trust not in (ClockTrust.BOUNDED, ClockTrust.TRUSTED)
    margin_ns = _MARGIN_NS + 2e9 * (stream.error_bound_s or 0)
    kept, delays = stream.arrivals, stream.arrived_ns
    if (scanning := _during_scans(stream)) is not None:
        kept = Selection(~(scanning | stream.lost))
        delays = kept.of(stream.delay_ns)
    rows = kept.of(Column.arange(len(stream)))
    changes = [
        change._replace(row=int(rows[begin + change.row]))
        for begin, end in _phase_ranges(stream, kept, len(rows))
        for change in _find_changes(delays[begin:end], margin_ns, unbounded)
    ]
    if not changes or (unbounded and any(one.code == "clock-step" for one in clock_warnings(stream))):
        return
    message = " ".join(_describe_change(stream, change, unbounded) for change in changes[:_MAX_REPORTED])
    message += f" There are {count_of(len(changes), 'change')} in all." if len(changes) > _MAX_REPORTED else ""
    message += " The statistics mix these regimes."
    worst = max(changes, key=lambda one: abs(one.after_ns - one.before_ns))
    lower_ns, higher_ns = sorted((worst.before_ns, worst.after_ns))
    is_harmful = higher_ns - lower_ns >= max(_HARMFUL_NS, _HARMFUL_SHARE * lower_ns * (not unbounded))
    share = worst.row / len(stream) if worst.before_ns > worst.after_ns else 1 - worst.row / len(stream)
    suspects = "load, a route, or the access point"
    if stream.kind == "compute":
        suspects = "the program's input, other load on its host, or a hot CPU or GPU"
    elif is_before_publishing(stream, higher_ns - lower_ns):
        suspects = "the publishing program, what feeds it, or its host's load. The link's delay did not change"
    yield (
        Finding("regime-change", "warning" if is_harmful else "info", message, title="the usual delay changes")
        .with_remedy(f"Look for what changed then: {suspects}. To study one regime, use --start and --end.")
        .with_impact((higher_ns - lower_ns) / SECOND, share * (1 - _QUANTILES[worst.quantile]))
    )


def _during_scans(stream: Stream) -> Column | None:
    """Return whether each message was sent during a train of spikes like a Wi-Fi scan, or None if there is none."""
    if not (scans := next((one for one in episodes_of(stream) if one.are_scans), None)):
        return None
    edges = np.column_stack((scans.first, scans.end)).ravel()

    def is_inside(rows: Ints) -> Bools:
        inside: Bools = np.searchsorted(edges, rows, side="right") % 2 == 1
        return inside

    return Column.of(apply(is_inside, Column.arange(len(stream))).to_array())


def _describe_change(stream: Stream, change: _Change, unbounded: bool) -> str:
    when = count_of(change.row, "message")
    if stream.elapsed_ns is not None:
        when = format_moment(stream.start_s + int(stream.elapsed_ns[change.row]) / SECOND)
    return (
        f"After about {when}, the {change.quantile} delay{' above the floor' if unbounded else ''} "
        f"{'rises' if change.after_ns > change.before_ns else 'falls'} from {format_ns(change.before_ns)} to "
        f"{format_ns(change.after_ns)}."
    )


def _phase_ranges(stream: Stream, kept: Selection, count: int) -> Iterator[tuple[int, int]]:
    """Return where each phase begins and ends, as indices into the `count` messages that are kept."""
    changes = (kept.of(stream.lazy("phase")).diff().flatnonzero() + 1).tolist() if stream.has("phase") else []
    return zip([0, *changes], [*changes, count])


def _find_changes(delays: Column, margin_ns: float, above_floor: bool) -> Iterator[_Change]:
    """Yield the changes that exceed the margin. `above_floor` subtracts the running minimum delay first."""
    size = max(-(-len(delays) // _MAX_WINDOWS), _MIN_WINDOW_SIZE)
    count = len(delays) // size
    if count < _MIN_WINDOWS:
        return
    delays = delays[: count * size].astype(np.float64)
    if above_floor:
        delays = delays - _minimum_delay(delays, size)
    levels = np.hstack([_window_quantiles(windows) for _, windows in _windows(delays, size)])
    # A running median drops stalls and keeps steps sharp.
    smoothed = np.median(sliding_window_view(np.pad(levels, ((0, 0), (2, 2)), mode="reflect"), 5, axis=1), axis=2)
    if np.ptp(smoothed, axis=1).max() < margin_ns:
        return
    edges = _segment(
        np.log(smoothed - smoothed.min() + max(margin_ns, float(np.median(smoothed[0] - smoothed.min())))).T
    )
    edges = _prune_edges(levels, smoothed, edges, margin_ns)
    for begin, at, end in zip(edges, edges[1:], edges[2:]):
        which = int(np.argmax(_distinctness(levels, smoothed, (begin, at, end), margin_ns) >= 1))
        name, share = list(_QUANTILES.items())[which]
        before, after = (
            float(Ranking(delays[one * size : other * size]).quantile(share)) for one, other in ((begin, at), (at, end))
        )
        if (after - before) * np.sign(
            np.median(levels[which, at:end]) - np.median(levels[which, begin:at])
        ) > margin_ns:
            row = _change_point(
                (delays[(at - 3) * size : (at + 3) * size] > (before + after) / 2).to_array(), after > before
            )
            yield _Change((at - 3) * size + row, name, before, after)


def _windows(delays: Column, size: int) -> Iterator[tuple[int, Floats]]:
    """Yield the index at which each batch of windows begins, and the batch, of shape (windows, size)."""
    for begin, end in block_ranges(len(delays), size):
        yield begin, delays[begin:end].to_array().reshape(-1, size)


def _window_quantiles(windows: Floats) -> Floats:
    """Return each window's median and p90, of shape (2, windows). The windows are sorted in place."""
    windows.sort(axis=1)  # faster than numpy's partial sorts
    levels: Floats = sorted_quantile(windows.T, list(_QUANTILES.values()))
    return levels


def _minimum_delay(delays: Column, size: int) -> Column:
    """Return the line through each window's minimum delay, which follows a slewed clock."""
    lowest = [
        (begin + np.arange(len(windows)) * size + windows.argmin(axis=1), windows.min(axis=1))
        for begin, windows in _windows(delays, size)
    ]
    places, least = map(np.concatenate, zip(*lowest))
    return apply(lambda rows: np.interp(rows, places, least), Column.arange(len(delays)))


def _change_point(high: Bools, rises: bool) -> int:
    """Return the index at which the flags change most clearly, by their cumulative sum."""
    surplus = np.cumsum(high - high.mean())
    return min(int(np.argmin(surplus if rises else -surplus)) + 1, len(high) - 1)


def _segment(values: Floats) -> list[int]:
    """Return the edges of the regimes in values of shape (windows, quantiles).

    The penalty comes from the residuals of a first, generous fit, so that true changes do not raise it.
    """
    edges = _partition(values, float(values.var(axis=0).sum()) * 2)
    residuals = np.concatenate([part - part.mean(axis=0) for part in np.split(values, edges[1:-1])])
    scale = np.maximum(residuals.std(axis=0), 1e-3)
    return _partition(values / scale, max(_penalty(residuals / scale), 1))


def _penalty(noise: Floats) -> float:
    """Return the gain of the best split that one in a hundred block resamples of the noise reaches."""
    count = len(noise)
    starts = np.random.RandomState(0).randint(count, size=(_RESAMPLES, -(-count // _BLOCK), 1))
    drawn = noise[(starts + np.arange(_BLOCK)).reshape(_RESAMPLES, -1)[:, :count] % count]
    sums = np.cumsum(drawn - drawn.mean(axis=1, keepdims=True), axis=1)
    before = np.arange(_MIN_REGIME, count - _MIN_REGIME + 1, dtype=np.int64)
    gains = (sums[:, before - 1] ** 2).sum(axis=2) * count / (before * (count - before))
    return float(np.quantile(gains.max(axis=1), 0.99))


def _partition(values: Floats, penalty: float) -> list[int]:
    """Return the edges, including both ends, that minimise the squared error plus a penalty for each regime."""
    count = len(values)
    sums = np.cumsum(np.vstack((np.zeros_like(values[0]), values - values.mean(axis=0))), axis=0)
    lengths = np.arange(count + 1)[:, None] - np.arange(count + 1)
    explained = ((sums[:, None] - sums) ** 2).sum(axis=2) / np.maximum(lengths, 1)
    costs = np.where(lengths >= _MIN_REGIME, penalty - explained, np.inf)
    best, previous = np.append(0, np.full(count, np.inf)), [0] * (count + 1)
    for end in range(_MIN_REGIME, count + 1):
        totals = best + costs[end]
        previous[end] = int(totals.argmin())
        best[end] = totals[previous[end]]
    edges = [count]
    while edges[-1]:
        edges.append(previous[edges[-1]])
    return edges[::-1]


def _prune_edges(levels: Floats, smoothed: Floats, edges: list[int], margin_ns: float) -> list[int]:
    """Drop the least distinct edge until all that remain are distinct, and return those."""
    while len(edges) > 2:
        scores = [_distinctness(levels, smoothed, three, margin_ns).max() for three in zip(edges, edges[1:], edges[2:])]
        if min(scores) >= 1:
            break
        del edges[1 + scores.index(min(scores))]
    return edges


def _distinctness(levels: Floats, smoothed: Floats, edges: tuple[int, int, int], margin_ns: float) -> Floats:
    """Return each quantile's change at the middle edge, divided by the smallest change that counts.

    A ramp or slow wander scores below 1, because its spread is as large as its steps.
    """
    begin, at, end = edges
    (before, scatter), (after, new_scatter) = (
        _median_and_spread(levels[:, begin:at]),
        _median_and_spread(levels[:, at:end]),
    )
    wander = (_median_and_spread(smoothed[:, begin:at])[1] + _median_and_spread(smoothed[:, at:end])[1]) / 2
    # A short regime arises more easily by chance, and its wander is less certain.
    noise = np.maximum(_MIN_WANDER_RATIO * wander, (scatter + new_scatter) / 2) * (
        1 + _MIN_REGIME / min(at - begin, end - at)
    )
    margin = np.maximum(margin_ns, _MARGIN_SHARE * np.minimum(np.abs(before), np.abs(after)))
    scores: Floats = np.abs(after - before) / np.maximum(margin, noise)
    is_short = (begin > 0 and at - begin < _MIN_INNER_REGIME) or (
        end < levels.shape[1] and end - at < _MIN_INNER_REGIME
    )
    return scores / (1 + scores) if is_short else scores


def _median_and_spread(levels: Floats) -> tuple[Floats, Floats]:
    """Return each row's median, and the range of its middle two thirds."""
    ranked, count = np.sort(levels, axis=1), levels.shape[1]
    return ranked[:, count // 2], ranked[:, count - 1 - count // 6] - ranked[:, count // 6]
