"""Links whose stalls begin together."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from truelag.analysis.findings.significance import FALSE_ALARMS, at_least, said
from truelag.analysis.stats.summary import timeline_of
from truelag.core.columns.quantiles import Ranking
from truelag.core.findings import Finding
from truelag.core.stream import Bools, Ints, Stream, make_monotonic_array
from truelag.core.units import MS, count_of

_TIMELINE_ERROR_NS = 5 * MS
_ONE_STALL_NS = 250 * MS
_NEARBY = 20  # times the slack
_SHIFTED = 48  # stalls
_STRAYS = 0.1  # how many links may be in step with any one by chance


class _Link(NamedTuple):
    name: str
    onsets_ns: Ints
    lengths_ns: Ints
    begin_ns: int
    end_ns: int
    slack_ns: int  # how far from the true beginning of a stall its first probe may have been sent

    def meets(self, times_ns: Ints, slack_ns: int) -> Bools:
        met: Bools = _near(self.onsets_ns, times_ns, max(slack_ns, self.slack_ns)) > 0
        return met


def shared_stalls(links: Mapping[str, Stream], hosts: Mapping[str, tuple[str, str]]) -> Iterator[Finding]:
    stalling = [link for name, stream in links.items() if (link := _link(name, stream))]
    chances = {frozenset((one.name, other.name)): _chance(one, other) for one, other in _pairs(stalling)}
    in_step = {pair: chance for pair, chance in chances.items() if chance < _STRAYS / len(stalling)}
    seeds = [pair for pair in _pairs(stalling) if _key(*pair) in in_step]
    told: list[tuple[set[str], _Link]] = []
    for one, other in sorted(seeds, key=lambda pair: in_step[_key(*pair)]):
        met = other.meets(one.onsets_ns, one.slack_ns)
        slack_ns = max(one.slack_ns, other.slack_ns)
        moments = one._replace(onsets_ns=one.onsets_ns[met], lengths_ns=one.lengths_ns[met], slack_ns=slack_ns)
        if any(_known(_key(one, other), moments, *earlier) for earlier in told):
            continue
        ties = {link.name: min(chances.get(_key(seed, link), 1) for seed in (one, other)) for link in stalling}
        joining = [
            link.name
            for link in stalling
            if link is not one and ties[link.name] < _STRAYS / len(stalling) and _shares(link, moments)
        ]
        if _beyond_chance([ties[name] for name in joining], len(stalling)):
            group = {one.name, *joining}
            told.append((group, moments))
            spared = [name for name in links if ties.get(name, 1) > _STRAYS]
            message = _what([name for name in links if name in group], moments)
            yield Finding("shared-stall", "warning", message + _where(group, spared, hosts, len(group) == len(links)))


def _pairs(links: list[_Link]) -> Iterator[tuple[_Link, _Link]]:
    return itertools.combinations(links, 2)


def _key(one: _Link, other: _Link) -> frozenset[str]:
    return frozenset((one.name, other.name))


def _link(name: str, stream: Stream) -> _Link | None:
    timeline = timeline_of(stream)
    if timeline is None or stream.sent_ns is None or stream.lost.all():
        return None
    _, first, end, lengths = timeline.stalls
    sent = make_monotonic_array(stream.sent_ns)
    # All links start together, and each may wait for ARP then.
    fresh = (first > 0) & np.append(True, sent[first[1:]] - sent[end[:-1] - 1] > _ONE_STALL_NS)[: len(first)]
    if not fresh.any():
        return None
    slack = Ranking(timeline.sent_ns.diff()).quantile(0.9) + abs(stream.ranked_ns.median())
    return _Link(name, sent[first[fresh]], lengths[fresh], int(sent[0]), int(sent[-1]), int(slack) + _TIMELINE_ERROR_NS)


def _near(ranked: Ints, times: Ints, slack: int) -> Ints:
    counts: Ints = np.searchsorted(ranked, times + slack, side="right") - np.searchsorted(ranked, times - slack)
    return counts


def _chance(one: _Link, other: _Link) -> float:
    """Of so many stalls beginning together, were the links independent."""
    begin, end = max(one.begin_ns, other.begin_ns), min(one.end_ns, other.end_ns)
    slack = max(one.slack_ns, other.slack_ns)
    few, many = sorted((ns[(ns >= begin) & (ns <= end)] for ns in (one.onsets_ns, other.onsets_ns)), key=len)
    near = _near(many, few, slack)
    met = int(np.count_nonzero(near))
    if not met or end <= begin:
        return 1.0
    window = 2 * slack / (end - begin)
    # Stalls cluster, so the rate close by counts where it is the higher.
    nearby = float((_near(many, few, _NEARBY * slack) - near).mean()) / (_NEARBY - 1)
    chance = at_least(met, len(few), max(window * len(many), nearby))
    if chance > _STRAYS:
        return chance
    return max(chance, window * (_fitting_shifts(few, many, slack) if met > 2 else 1))


def _fitting_shifts(few: Ints, many: Ints, slack: int) -> int:
    """Two links with the same rhythm fit at many shifts, and meet every time if they meet once. 0 if only one fits."""
    few = few[:_SHIFTED]
    many = many[: np.searchsorted(many, few[-1] + slack, side="right")][-20 * _SHIFTED :]
    lags = np.sort((many[:, None] - few).ravel())
    fitting = lags[_near(lags, lags, slack) > max(np.count_nonzero(np.abs(lags) <= slack) / 2, 1)]
    others = int(np.count_nonzero(np.diff(fitting) > 2 * slack))
    return others + 1 if others > 1 else 0


def _shares(link: _Link, moments: _Link) -> bool:
    return bool(link.meets(moments.onsets_ns, moments.slack_ns).mean() > 0.5)


def _known(pair: frozenset[str], moments: _Link, group: set[str], earlier: _Link) -> bool:
    return pair <= group or (bool(pair & group) and _shares(earlier, moments))


def _beyond_chance(chances: list[float], links: int) -> bool:
    """Whether some number of these links being in step with one is unlikely, among all such sets of links."""
    return any(
        math.comb(links, size) * size / 2 * chance ** (size - 1) < FALSE_ALARMS / 2 ** min(size - 2, 3)
        for size, chance in enumerate(sorted(chances), 2)
    )


def _what(group: list[str], moments: _Link) -> str:
    return (
        f"The links {', '.join(group[:-1])} and {group[-1]} stall together: {count_of(len(moments.onsets_ns), 'time')},"
        f" for about {said(float(np.median(moments.lengths_ns)))}. "
    )


def _where(group: set[str], spared: list[str], hosts: Mapping[str, tuple[str, str]], everywhere: bool) -> str:
    common = sorted(set.intersection(*(set(hosts.get(name, ())) for name in group)))
    if not common:
        return "They have no host in common. Look at what they share: an access point, a channel or a switch."
    shared = f"They have {' and '.join(common)} in common"
    if len(common) > 1:
        return f"{shared}. Look at those hosts, and at the path between them."
    if other := next((name for name in spared if common[0] in hosts.get(name, ())), None):
        return f"{shared}, but its link {other} does not stall with them. Look at an interface or a path they share."
    if everywhere:
        return f"{shared}, as all links do. Look at that host and its connection, or at the network that all share."
    return f"{shared}. Look at that host and its connection."
