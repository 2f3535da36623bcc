"""Where a chain's time goes, under the key `chains` of `truelag stats --json`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from truelag.analysis.stats.summary import Stats
from truelag.core.chain import AGE, COMPUTE, CONSTANT, END_TO_END, TRANSPORT, WAITING, group_by_chain, with_role
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream
from truelag.core.units import SECOND, count_of, format_duration, format_share

_MIN_FOR_A_TAIL = 100
_LONG_TAIL = 2  # times the typical
_DOING = {TRANSPORT: "on the way to", WAITING: "waiting for", COMPUTE: "computing for"}


class Piece(NamedTuple):
    stage: str
    part: str
    delay_ns: Ints


class Pieces(NamedTuple):
    """Of the messages that were seen at every stage."""

    whole: Stream
    rows: Ints  # in the whole
    pieces: list[Piece]


def pieces_of(streams: Sequence[Stream]) -> Pieces:
    (whole,), stages = with_role(streams, END_TO_END), with_role(streams, "stage")
    rows = np.flatnonzero(~whole.lost)
    for stage in stages:
        rows = rows[np.isin(whole.column("seq")[rows], stage.column("seq")[~stage.lost], assume_unique=True)]
    seq = whole.column("seq")[rows]

    def constants(key: str) -> list[Piece]:
        return [Piece(name, CONSTANT, np.full(len(seq), round(s * SECOND))) for name, s in whole.details[key].items()]

    pieces, parts = [], {(one.details["stage"], one.details["part"]): one for one in with_role(streams, "part")}
    for stage in stages:
        name, own = stage.details["stage"], np.searchsorted(stage.column("seq"), seq)
        pieces += [Piece(name, part, parts.get((name, part), stage).delay_ns[own]) for part in stage.details["parts"]]
    return Pieces(whole, rows, [*constants("before_s"), *pieces, *constants("after_s")])


def describe_chains(run: Run, figures: dict[str, Stats]) -> dict[str, Stats]:
    return {name: _describe(streams, figures) for name, streams in group_by_chain(run.values()).items()}


def _describe(streams: Sequence[Stream], figures: dict[str, Stats]) -> Stats:
    whole, rows, pieces = pieces_of(streams)
    stages = [_stage(stream, figures[stream.name]) for stream in with_role(streams, "stage")]
    ranked = np.argsort(whole.delay_ns[rows], kind="stable")
    typical = ranked[len(ranked) * 9 // 20 : len(ranked) - len(ranked) * 9 // 20]
    slowest = ranked[len(ranked) - len(ranked) // _MIN_FOR_A_TAIL :]
    waterfall = [
        {
            "stage": stage,
            "part": part,
            "typical_s": float(delays[typical].mean()) / SECOND if len(typical) else None,
            "slowest_s": float(delays[slowest].mean()) / SECOND if len(slowest) else None,
        }
        for stage, part, delays in pieces
    ]
    return {
        END_TO_END: whole.name,
        AGE: with_role(streams, AGE)[0].name,
        "first_stage": whole.details["stages"][0],
        "policy": whole.details["policy"],
        "stages": stages,
        "waterfall": waterfall,
        "tail": _tail(pieces, typical, slowest, stages) if len(slowest) else None,
    }


def _stage(stream: Stream, figures: Stats) -> Stats:
    return {
        "stage": stream.details["stage"],
        "stream": stream.name,
        "skipped": int(stream.column("skipped").sum()),
        "pace_s": stream.details["pace_s"],
        **{key: figures[key] for key in ("count", "lost", "p50_s", "p99_s", "error_bound_s")},
    }


def _tail(pieces: Sequence[Piece], typical: Ints, slowest: Ints, stages: Sequence[Stats]) -> Stats | None:
    """The stage that most often adds most to a slow message. A few huge delays elsewhere do not outvote it."""
    excess = np.array([piece.delay_ns[slowest] - piece.delay_ns[typical].mean() for piece in pieces])
    owners = np.array([[piece.stage == stage["stage"] for piece in pieces] for stage in stages])
    by_stage = owners @ excess
    if by_stage.max() <= 0:
        return None
    votes = np.bincount(by_stage.argmax(axis=0))
    worst = int(votes.argmax())
    part = pieces[int(np.where(owners[worst], excess.sum(axis=1), -np.inf).argmax())].part
    return {
        "stage": stages[worst]["stage"],
        "stream": stages[worst]["stream"],
        "part": part,
        "excess_s": float(by_stage[worst].mean()) / SECOND,
        "count": int(votes[worst]),
        "of": len(slowest),
    }


def total_s(chain: Stats, key: str) -> float:
    return sum(piece[key] or 0 for piece in chain["waterfall"])


def chain_findings(chain: Stats) -> Iterator[Finding]:
    if tail := chain["tail"]:
        typical_s, slowest_s = total_s(chain, "typical_s"), total_s(chain, "slowest_s")
        message = (
            f"The slowest 1% of messages take {format_duration(slowest_s - typical_s)} longer than typical ones. "
            f"{format_duration(tail['excess_s'])} of that is spent {_DOING[tail['part']]} {tail['stage']!r}, which "
            f"adds the most in {tail['count']:,} of those {tail['of']:,}."
        )
        severity = "warning" if slowest_s > _LONG_TAIL * typical_s > 0 else "info"
        yield Finding("chain-tail", severity, message, tail["stream"])
    for stage in chain["stages"]:
        if lost := stage["lost"]:
            share = lost / (lost + stage["count"] + stage["skipped"])
            message = (
                f"{count_of(lost, 'message')} ({format_share(share)}) never got to {stage['stage']!r}, and no newer "
                "one was there in their place."
            )
            yield Finding("chain-loss", "warning" if share > 0.01 else "info", message, stage["stream"])
