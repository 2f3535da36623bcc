"""Find the control loops in a run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from truelag.core.run import Run
from truelag.core.stream import Stream, iter_releasing


@dataclass(frozen=True)
class RecordedLoop:
    """Hold a control loop that truelag recorded. Unlike another tool's, it has a period and a deadline."""

    run: Run
    name: str
    period_s: float
    deadline_s: float
    dropped: int | None
    lateness: Stream
    periods: Stream


def recorded_loops(run: Run) -> Iterator[RecordedLoop]:
    """Yield a run's loops. The memory of other long streams is released before each."""
    streams = (one for one in run.values() if one.kind == "lateness" and one.loop and f"{one.loop}/period" in run)
    for lateness in iter_releasing(streams, run.values()):
        if (loop := lateness.info.loop) and loop.period_s is not None and loop.deadline_s is not None:
            periods = run[f"{loop.name}/period"]
            yield RecordedLoop(run, loop.name, loop.period_s, loop.deadline_s, loop.dropped, lateness, periods)
