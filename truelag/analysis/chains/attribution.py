"""Attribute a chain's delay to its stages, under the key `chains` of `truelag stats --json`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from truelag.analysis.stats.schema import ChainStats, StageStats, StreamStats, TailStats, WaterfallEntry, WaterfallKey
from truelag.core.chain import AGE, CONSTANT, END_TO_END, group_by_chain, with_role
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream
from truelag.core.stream_info import ChainInfo
from truelag.core.units import SECOND
from truelag.derive.dds.unitree_info import robot_info

_TAIL_DIVISOR = 100  # the slowest message in so many belongs to the tail


class Component(NamedTuple):
    """Hold each message's delay in one part of one stage."""

    stage: str
    part: str
    delay_ns: Ints


class Breakdown(NamedTuple):
    """Hold the components of the end-to-end delay, for the messages that were seen at every stage."""

    end_to_end: Stream
    rows: Ints  # the messages' rows in the end-to-end stream
    components: list[Component]


def chain_info(stream: Stream) -> ChainInfo:
    """Return a stream's place in its chain. Raise ValueError for a stream that belongs to none."""
    if stream.info.chain is None:
        raise ValueError(f"{stream.name} is not a stream of a chain.")
    return stream.info.chain


def break_down(streams: Sequence[Stream]) -> Breakdown:
    """Split the end-to-end delays of one chain's streams into components, in the order that a message meets them."""
    (end_to_end,), stages = with_role(streams, END_TO_END), with_role(streams, "stage")
    rows = np.flatnonzero(~end_to_end.lost)
    for stage in stages:
        rows = rows[np.isin(end_to_end.column("seq")[rows], stage.column("seq")[~stage.lost], assume_unique=True)]
    seq = end_to_end.column("seq")[rows]

    def constants(delays_s: Mapping[str, float]) -> list[Component]:
        return [
            Component(name, CONSTANT, np.full(len(seq), round(s * SECOND), np.int64)) for name, s in delays_s.items()
        ]

    components, parts = [], {(chain_info(one).stage, chain_info(one).part): one for one in with_role(streams, "part")}
    for stage in stages:
        info, stage_rows = chain_info(stage), np.searchsorted(stage.column("seq"), seq)
        components += [
            Component(info.stage, part, parts.get((info.stage, part), stage).delay_ns[stage_rows])
            for part in info.parts
        ]
    chain = chain_info(end_to_end)
    return Breakdown(end_to_end, rows, [*constants(chain.before_s), *components, *constants(chain.after_s)])


def describe_chains(run: Run, stats: Mapping[str, StreamStats]) -> dict[str, ChainStats]:
    """Return the statistics of each of a run's chains, by name. `stats` holds those of the run's streams."""
    return {name: _describe_chain(streams, stats) for name, streams in group_by_chain(run.values()).items()}


def _describe_chain(streams: Sequence[Stream], stats: Mapping[str, StreamStats]) -> ChainStats:
    end_to_end, rows, components = break_down(streams)
    stages = [_stage_stats(stream, stats[stream.name]) for stream in with_role(streams, "stage")]
    ranked = np.argsort(end_to_end.delay_ns[rows], kind="stable")
    typical = ranked[len(ranked) * 9 // 20 : len(ranked) - len(ranked) * 9 // 20]
    slowest = ranked[len(ranked) - len(ranked) // _TAIL_DIVISOR :]
    waterfall: list[WaterfallEntry] = [
        {
            "stage": stage,
            "part": part,
            "typical_s": float(delays[typical].mean()) / SECOND if len(typical) else None,
            "slowest_s": float(delays[slowest].mean()) / SECOND if len(slowest) else None,
        }
        for stage, part, delays in components
    ]
    described: ChainStats = {
        "end_to_end": end_to_end.name,
        "age": with_role(streams, AGE)[0].name,
        "first_stage": chain_info(end_to_end).stages[0],
        "policy": chain_info(end_to_end).policy,
        "stages": stages,
        "waterfall": waterfall,
        "tail": _attribute_tail(components, typical, slowest, stages) if len(slowest) else None,
    }
    if robot := robot_info(end_to_end.details):
        described["robot"] = robot
    return described


def _stage_stats(stream: Stream, stats: StreamStats) -> StageStats:
    return {
        "stage": chain_info(stream).stage,
        "stream": stream.name,
        "skipped": int(stream.column("skipped").sum()),
        "pace_s": chain_info(stream).tick_period_s,
        "count": stats["count"],
        "lost": stats["lost"],
        "p50_s": stats["p50_s"],
        "p99_s": stats["p99_s"],
        "error_bound_s": stats["error_bound_s"],
    }


def _attribute_tail(
    components: Sequence[Component], typical: Ints, slowest: Ints, stages: Sequence[StageStats]
) -> TailStats | None:
    """Return the stage that most often adds the most to a slow message, or None if no stage adds any delay.

    Each slow message has one vote, so a few huge delays elsewhere do not outweigh that stage.
    """
    excess = np.array([component.delay_ns[slowest] - component.delay_ns[typical].mean() for component in components])
    owners = np.array([[component.stage == stage["stage"] for component in components] for stage in stages])
    by_stage = owners @ excess
    if by_stage.max() <= 0:
        return None
    votes = np.bincount(by_stage.argmax(axis=0))
    worst = int(votes.argmax())
    part = components[int(np.where(owners[worst], excess.sum(axis=1), -np.inf).argmax())].part
    return {
        "stage": stages[worst]["stage"],
        "stream": stages[worst]["stream"],
        "part": part,
        "excess_s": float(by_stage[worst].mean()) / SECOND,
        "count": int(votes[worst]),
        "of": len(slowest),
    }


def total_s(chain: ChainStats, key: WaterfallKey) -> float:
    """Return the sum of one column of a chain's waterfall."""
    return sum(component[key] or 0 for component in chain["waterfall"])
