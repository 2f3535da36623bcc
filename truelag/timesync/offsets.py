"""The clock fit of a link probe's run, read off at each of its exchanges."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.run import Run
from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, MS, US
from truelag.timesync.fitting.segment import MAX_SKEW
from truelag.timesync.fitting.two_way import ClockFit, fit

STAMPS = ("t1_ns", "t2_ns", "t3_ns", "t4_ns")
_GOOD_SYNC_NS = MS
_READING_NS = 5 * US  # what bringing a kernel's stamp from the wall clock to the raw one may cost
_STRAYS = 0.05


class Offsets(NamedTuple):
    """For each answered probe, the remote stamps' lead over the local ones."""

    answered: Bools  # among all probes
    times_ns: Ints
    estimate: Ints
    low: Ints
    high: Ints
    wall_here: Ints  # each wall clock's lead over its host's stamps
    wall_there: Ints
    claimed_ns: Ints  # the errors that both hosts claim, added up; MISSING unless both are synchronised
    held_ns: Ints  # what the bounds allow for the time that the far end held each probe
    clock: ClockFit

    def of_walls(self, offsets: Ints) -> Ints:
        """The same, between the wall clocks."""
        return offsets + self.wall_there - self.wall_here

    @property
    def walls_apart_ns(self) -> Ints:
        """How far apart the wall clocks provably are."""
        return np.maximum(np.maximum(self.of_walls(self.low), -self.of_walls(self.high)), 0)

    @property
    def well_synchronised(self) -> Bools:
        """Where the errors that the hosts claim add up to no more than a millisecond, or than our own bound."""
        limit = max(np.median(self.high - self.low) / 2, _GOOD_SYNC_NS)
        good: Bools = (self.claimed_ns != MISSING) & (self.claimed_ns <= limit)
        return good

    @property
    def latest(self) -> int:
        """The best bounded of the last tenth of the exchanges."""
        recent = len(self.low) * 9 // 10
        return recent + int((self.high - self.low)[recent:].argmin())

    @staticmethod
    def often(flags: Bools) -> bool:
        """Whether they are more than the strays around a step, or around a daemon's update."""
        return bool(flags.mean() > _STRAYS)


def offsets_of(run: Run) -> Offsets | None:
    """None unless the run is a link probe's or like one, and something came back."""
    program = run.get("rtt")
    is_imported = program is not None and program.origin == "imported"  # it has one set of stamps, on steered clocks
    wire = program if is_imported else run.get("rtt_wire")
    if program is None or wire is None or not all(one.has(stamp) for one in (program, wire) for stamp in STAMPS):
        return None
    _, mine, theirs = np.intersect1d(program.column("seq"), wire.column("seq"), assume_unique=True, return_indices=True)
    both = ~program.lost[mine] & ~wire.lost[theirs]  # a crash may leave one file the longer
    mine, theirs = mine[both], theirs[both]
    t1, t2, t3, t4 = (wire.column(stamp)[theirs] for stamp in STAMPS)
    lead_here, lead_there, error_here, error_there = (
        program.column(name)[mine] if program.has(name) else np.full(len(mine), MISSING)
        for name in ("lead_here_ns", "lead_there_ns", "error_here_ns", "error_there_ns")
    )
    try:
        resolution = _READING_NS + int(run.info["clocks"]["remote"].get("resolution_ns", 0))
    except (KeyError, TypeError, ValueError, AttributeError):
        resolution = _READING_NS
    try:
        clock = fit(
            t1, t2, t3, t4, resolution_ns=resolution, steered=is_imported or bool(np.any(lead_there == MISSING))
        )
    except TruelagError:
        return None
    times = np.clip(t2 - clock.offset(t1), t1, t4)
    held = np.ceil(np.abs(t3 - t2) * MAX_SKEW).astype(np.int64)
    low, high = clock.bounds(times)
    answered = np.zeros(len(program), dtype=bool)
    answered[mine] = True
    claimed = np.where((error_here == MISSING) | (error_there == MISSING), MISSING, error_here + error_there)
    here, there = (np.where(lead == MISSING, 0, lead) for lead in (lead_here, lead_there))
    return Offsets(answered, times, clock.offset(times), low - held, high + held, here, there, claimed, held, clock)
