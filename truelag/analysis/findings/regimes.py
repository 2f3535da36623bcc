"""Lasting changes in a stream's delay.

The search is PELT's optimal partition, by hand: ruptures is compiled, and its wheels conflict with old numpy. With so
few windows, its pruning would save nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from truelag.analysis.clocks.stream_findings import clock_warnings
from truelag.analysis.findings.significance import said
from truelag.analysis.stats.summary import Stats
from truelag.core.columns.lazy import Column, apply, block_ranges
from truelag.core.columns.quantiles import Ranking, sorted_quantile
from truelag.core.findings import Finding
from truelag.core.stream import Bools, Floats, Stream
from truelag.core.units import US, count_of

_QUANTILES = {"median": 0.5, "p90": 0.9}
_MIN_WINDOWS, _MAX_WINDOWS, _SMALLEST_WINDOW = 24, 120, 10
_SHORTEST, _EXCURSION = 6, 14  # windows in the first or last regime, and in one between two others
_MARGIN_NS, _MARGIN_SHARE = 500 * US, 0.2
_PLAINLY = 2.3  # times the wander within either regime
_RESAMPLES, _BLOCK = 200, 6
_MAX_TOLD = 3


class _Change(NamedTuple):
    row: int
    quantile: str
    before_ns: float
    after_ns: float


def regime_change(stream: Stream, stats: Stats) -> Iterator[Finding]:
    # Between two clocks that nothing bounds, a move of the floor may be theirs. Only the delay above it is known.
    unbounded = stream.kind == "one_way" and stream.error_bound_s is None and not stream.details.get("clocks_trusted")
    least_ns = _MARGIN_NS + 2e9 * (stream.error_bound_s or 0)
    rows = stream.arrivals.of(Column.arange(len(stream)))
    changes = [
        change._replace(row=int(rows[begin + change.row]))
        for begin, end in _phases(stream)
        for change in _changes(stream.arrived_ns[begin:end], least_ns, unbounded)
    ]
    if not changes or (unbounded and any(one.code == "clock-step" for one in clock_warnings(stream))):
        return
    message = " ".join(_sentence(stream, change, unbounded) for change in changes[:_MAX_TOLD])
    message += f" There are {count_of(len(changes), 'change')} in all." if len(changes) > _MAX_TOLD else ""
    message += " The figures mix these regimes. Look for what changed then: load, a route, or the access point."
    yield Finding("regime-change", "warning", message)


def _sentence(stream: Stream, change: _Change, unbounded: bool) -> str:
    when = count_of(change.row, "message")
    if stream.elapsed_ns is not None:
        when = said(int(stream.elapsed_ns[change.row]))
    return (
        f"After about {when}, the {change.quantile} delay{' above the floor' if unbounded else ''} "
        f"{'rises' if change.after_ns > change.before_ns else 'falls'} from {said(change.before_ns)} to "
        f"{said(change.after_ns)}."
    )


def _phases(stream: Stream) -> Iterator[tuple[int, int]]:
    """Where each stretch of one phase begins and ends, among the messages that arrived."""
    changes = (
        (stream.arrivals.of(stream.lazy("phase")).diff().flatnonzero() + 1).tolist() if stream.has("phase") else []
    )
    return zip([0, *changes], [*changes, len(stream.arrived_ns)])


def _changes(delays: Column, least_ns: float, above_floor: bool) -> Iterator[_Change]:
    size = max(-(-len(delays) // _MAX_WINDOWS), _SMALLEST_WINDOW)
    count = len(delays) // size
    if count < _MIN_WINDOWS:
        return
    delays = delays[: count * size].astype(np.float64)
    if above_floor:
        delays = delays - _floor(delays, size)
    levels = np.hstack([_window_quantiles(windows) for _, windows in _windows(delays, size)])
    # A running median drops stalls and keeps steps sharp.
    steady = np.median(sliding_window_view(np.pad(levels, ((0, 0), (2, 2)), mode="reflect"), 5, axis=1), axis=2)
    if np.ptp(steady, axis=1).max() < least_ns:
        return
    edges = _segment(np.log(steady - steady.min() + max(least_ns, float(np.median(steady[0] - steady.min())))).T)
    edges = _plain_edges(levels, steady, edges, least_ns)
    for begin, at, end in zip(edges, edges[1:], edges[2:]):
        which = int(np.argmax(_plainness(levels, steady, (begin, at, end), least_ns) >= 1))
        name, share = list(_QUANTILES.items())[which]
        before, after = (
            float(Ranking(delays[one * size : other * size]).quantile(share)) for one, other in ((begin, at), (at, end))
        )
        if (after - before) * np.sign(np.median(levels[which, at:end]) - np.median(levels[which, begin:at])) > least_ns:
            row = _sharpest(
                (delays[(at - 3) * size : (at + 3) * size] > (before + after) / 2).to_array(), after > before
            )
            yield _Change((at - 3) * size + row, name, before, after)


def _windows(delays: Column, size: int) -> Iterator[tuple[int, Floats]]:
    """Rows of `size` delays each, in batches of about a block, with the place at which each batch begins."""
    for begin, end in block_ranges(len(delays), size):
        yield begin, delays[begin:end].to_array().reshape(-1, size)


def _window_quantiles(windows: Floats) -> Floats:
    windows.sort(axis=1)  # which is quicker than numpy's own partial sorts
    levels: Floats = sorted_quantile(windows.T, list(_QUANTILES.values()))
    return levels


def _floor(delays: Column, size: int) -> Column:
    """The line through each window's least delay, which follows a slewed clock."""
    lowest = [
        (begin + np.arange(len(windows)) * size + windows.argmin(axis=1), windows.min(axis=1))
        for begin, windows in _windows(delays, size)
    ]
    places, least = map(np.concatenate, zip(*lowest))
    return apply(lambda rows: np.interp(rows, places, least), Column.arange(len(delays)))


def _sharpest(high: Bools, rises: bool) -> int:
    surplus = np.cumsum(high - high.mean())
    return min(int(np.argmin(surplus if rises else -surplus)) + 1, len(high) - 1)


def _segment(values: Floats) -> list[int]:
    """The penalty comes from what a first, generous fit leaves over, so that true changes do not raise it."""
    edges = _partition(values, float(values.var(axis=0).sum()) * 2)
    left = np.concatenate([part - part.mean(axis=0) for part in np.split(values, edges[1:-1])])
    scale = np.maximum(left.std(axis=0), 1e-3)
    return _partition(values / scale, max(_penalty(left / scale), 1))


def _penalty(noise: Floats) -> float:
    """The gain of the best split that one in a hundred block resamples of the noise reaches."""
    count = len(noise)
    starts = np.random.RandomState(0).randint(count, size=(_RESAMPLES, -(-count // _BLOCK), 1))
    drawn = noise[(starts + np.arange(_BLOCK)).reshape(_RESAMPLES, -1)[:, :count] % count]
    sums = np.cumsum(drawn - drawn.mean(axis=1, keepdims=True), axis=1)
    before = np.arange(_SHORTEST, count - _SHORTEST + 1)
    gains = (sums[:, before - 1] ** 2).sum(axis=2) * count / (before * (count - before))
    return float(np.quantile(gains.max(axis=1), 0.99))


def _partition(values: Floats, penalty: float) -> list[int]:
    """The edges, with both ends, that leave the least squared error plus a penalty for each."""
    count = len(values)
    sums = np.cumsum(np.vstack((np.zeros_like(values[0]), values - values.mean(axis=0))), axis=0)
    lengths = np.arange(count + 1)[:, None] - np.arange(count + 1)
    explained = ((sums[:, None] - sums) ** 2).sum(axis=2) / np.maximum(lengths, 1)
    costs = np.where(lengths >= _SHORTEST, penalty - explained, np.inf)
    best, previous = np.append(0, np.full(count, np.inf)), [0] * (count + 1)
    for end in range(_SHORTEST, count + 1):
        totals = best + costs[end]
        previous[end] = int(totals.argmin())
        best[end] = totals[previous[end]]
    edges = [count]
    while edges[-1]:
        edges.append(previous[edges[-1]])
    return edges[::-1]


def _plain_edges(levels: Floats, steady: Floats, edges: list[int], least_ns: float) -> list[int]:
    """Drops the least plain edge, until all that remain are plain."""
    while len(edges) > 2:
        plain = [_plainness(levels, steady, three, least_ns).max() for three in zip(edges, edges[1:], edges[2:])]
        if min(plain) >= 1:
            break
        del edges[1 + plain.index(min(plain))]
    return edges


def _plainness(levels: Floats, steady: Floats, edges: tuple[int, int, int], least_ns: float) -> Floats:
    """For each quantile, its change over the least that counts. A ramp, or wander, is as wide as its steps."""
    begin, at, end = edges
    (before, scatter), (after, new_scatter) = _spread(levels[:, begin:at]), _spread(levels[:, at:end])
    wander = (_spread(steady[:, begin:at])[1] + _spread(steady[:, at:end])[1]) / 2
    # A short regime is more easily chance, and its wander is less well known.
    noise = np.maximum(_PLAINLY * wander, (scatter + new_scatter) / 2) * (1 + _SHORTEST / min(at - begin, end - at))
    margin = np.maximum(least_ns, _MARGIN_SHARE * np.minimum(np.abs(before), np.abs(after)))
    plainness: Floats = np.abs(after - before) / np.maximum(margin, noise)
    brief = (begin > 0 and at - begin < _EXCURSION) or (end < levels.shape[1] and end - at < _EXCURSION)
    return plainness / (1 + plainness) if brief else plainness


def _spread(levels: Floats) -> tuple[Floats, Floats]:
    """Each row's median, and the range of its middle two thirds."""
    ranked, count = np.sort(levels, axis=1), levels.shape[1]
    return ranked[:, count // 2], ranked[:, count - 1 - count // 6] - ranked[:, count // 6]
