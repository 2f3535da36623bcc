"""What a link probe shows of the two hosts' wall clocks. Its delays do not depend on them; others' stamps do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from truelag.core.clock_log import OBSERVED, ClockLog, Sample
from truelag.core.findings import Finding
from truelag.core.stream import Ints
from truelag.core.units import MISSING, MS, SECOND, US, format_duration
from truelag.timesync.fitting.convex_hull import PPM
from truelag.timesync.fitting.steps_and_drift import is_tai_utc
from truelag.timesync.offsets import Offsets

_OFFSET_NS, _MOVE_NS = MS, 200 * US  # less is not worth a word
_FASTEST_DRIFT = 1000 * PPM
_FEWEST, _MAX_STEPS, _PLOTTED = 10, 5, 2000
_HARM = "The delays here allow for that, but stamps that other programs compare between the hosts do not."


class Sides(NamedTuple):
    """Whose clocks they are."""

    here: str = "this host's"
    there: str = "the remote"

    @property
    def opening(self) -> str:
        return f"{self.there.replace('the remote', 'The remote')} clock"


def as_log(offsets: Offsets, spells: list[dict[str, Any]], sides: Sides) -> ClockLog:
    """The remote wall clock against the local one, with the findings as notes."""
    log = ClockLog("run")
    count = len(offsets.times_ns)
    picked = np.unique(np.linspace(0, count - 1, _PLOTTED).astype(int))
    estimate, low, high = (
        offsets.of_walls(values)[picked] / SECOND for values in (offsets.estimate, offsets.low, offsets.high)
    )
    log.track("remote host").samples = [
        Sample(time_ns, OBSERVED, offset, error_s=error)
        for time_ns, offset, error in zip(
            offsets.times_ns[picked].tolist(), estimate.tolist(), np.maximum(high, -low).tolist()
        )
    ]
    log.details["sync"] = spells
    steps = sorted(_steps(offsets, sides))
    log.notes = [
        *_offset(offsets, sides),
        *_drift(offsets, steps, sides),
        *(_step_finding(offsets, sides, *step) for step in steps[:_MAX_STEPS]),
        *_claims(offsets, sides),
        *_daemons(spells, sides.here),
    ]
    return log


def _offset(offsets: Offsets, sides: Sides) -> Iterator[Finding]:
    at = offsets.latest
    if offsets.walls_apart_ns[at] < _OFFSET_NS:
        return
    offset = int(offsets.of_walls(offsets.estimate)[at]) / SECOND
    bound = int(max(offsets.high[at] - offsets.estimate[at], offsets.estimate[at] - offsets.low[at])) / SECOND
    said = f"{sides.opening} is {format_duration(abs(offset))} ± {format_duration(bound)} "
    said += f"{'ahead of' if offset > 0 else 'behind'} {sides.here}"
    if is_tai_utc(offset, 0.5):
        remedy = "Have phc2sys take the UTC offset from ptp4l, with `-a -r` or `-w`, not `-O 0`."
        yield Finding("tai-utc", "warning", f"{said}: one keeps TAI and the other UTC. {_HARM} {remedy}")
    else:
        yield Finding("clock-offset", "warning", f"{said}. {_HARM} Synchronise them with chrony or PTP.")


def _steps(offsets: Offsets, sides: Sides) -> Iterator[tuple[int, int, str]]:
    """When, by how much the remote clock's lead changed, and whose step it was."""
    times = offsets.times_ns
    for who, sign, lead in ((sides.here, -1, offsets.wall_here), (sides.there, 1, offsets.wall_there)):
        changes = np.diff(lead)
        at = np.flatnonzero(np.abs(changes) > _MOVE_NS + _FASTEST_DRIFT * np.abs(np.diff(times)))
        for together in np.split(at, np.flatnonzero(np.diff(times[at]) > SECOND) + 1):  # a hard slew is one step
            if len(together):
                yield int(times[together[0] + 1]), sign * int(changes[together].sum()), who
    least = max(_MOVE_NS, np.median(offsets.high - offsets.low) / 20)
    yield from ((doubt.end_ns, doubt.moved_ns, "") for doubt in offsets.clock.doubts if abs(doubt.moved_ns) > least)


def _step_finding(offsets: Offsets, sides: Sides, time_ns: int, moved_ns: int, who: str) -> Finding:
    size = -moved_ns if who == sides.here else moved_ns
    how = f"{'forward' if size > 0 else 'back'} by {format_duration(abs(size) / SECOND)}"
    when = format_duration((time_ns - int(offsets.times_ns[0])) / SECOND)
    if who:
        message = f"After {when}, {who} wall clock stepped {how}. That changed no delay here."
    else:
        message = (
            f"After {when}, {sides.there} clock stepped {how}, or else the path changed. The bound allows for both."
        )
    return Finding(
        "clock-step", "warning", f"{message} Let its sync daemon step only at boot: `makestep 1 3` in chrony."
    )


def _drift(offsets: Offsets, steps: list[tuple[int, int, str]], sides: Sides) -> Iterator[Finding]:
    """Both directions must show it, over the longest time without a step."""
    times = offsets.times_ns
    places: Ints = max(np.split(np.arange(len(times)), np.searchsorted(times, [step[0] for step in steps])), key=len)
    if len(places) < _FEWEST:
        return
    first, *_, last = np.array_split(places, 5)
    moves = [
        np.median(side[last] - side[first[0]]) - np.median(side[first] - side[first[0]])
        for side in (offsets.of_walls(offsets.low), offsets.of_walls(offsets.high), times)
    ]
    low, high, elapsed = map(float, moves)
    if low * high > 0 and min(abs(low), abs(high)) > max(_MOVE_NS, abs(low - high), 2 * PPM * elapsed) and elapsed > 0:
        ppm = (low + high) / 2 / elapsed / PPM
        message = (
            f"{sides.opening} {'gains' if ppm > 0 else 'loses'} about {abs(ppm):,.0f} ppm on {sides.here}, or "
            f"{format_duration(abs(ppm) * PPM * 3600)} an hour, so nothing keeps the two together. Run chrony or PTP."
        )
        yield Finding("clock-drift", "warning", message)


def _claims(offsets: Offsets, sides: Sides) -> Iterator[Finding]:
    claimed, apart = offsets.claimed_ns, offsets.walls_apart_ns
    belied = (claimed != MISSING) & (apart > claimed)
    outside = belied if offsets.often(belied) else offsets.well_synchronised & (apart > 0)
    if not offsets.often(outside):
        return
    proven, stated = (format_duration(float(np.median(values[outside])) / SECOND) for values in (apart, claimed))
    said = f"Both hosts say that they are synchronised, to within {stated} in all, "
    said += f"and {sides.there} clock is at least {proven} from {sides.here}."
    if outside is belied:
        cause = "They follow different masters, or a daemon steers another clock. Run `truelag clock` on both."
        yield Finding("not-synchronised", "warning", f"{said} {cause}")
    else:
        yield Finding("sync-coarse", "info", f"{said} The probe's own estimate is the finer one, and is used.")


def _daemons(spells: list[dict[str, Any]], whose: str) -> Iterator[Finding]:
    if any("competing-daemons" in spell.get("findings", ()) for spell in spells):
        message = f"Several daemons steered {whose} clock at once. `truelag clock` names them; keep one."
        yield Finding("competing-daemons", "warning", message)
    troubled = [one for one in spells if one.get("synchronised") is False and one.get("state") != "unreadable"]
    if troubled and (troubled[0].get("daemon") != "kernel" or troubled[0] is not spells[0]):
        spell = troubled[0]
        message = (
            f"From {spell.get('from')}, {whose} clock was not synchronised ({spell.get('daemon')}: "
            f"{spell.get('state')}). The delays here do not depend on it. `truelag clock` says more."
        )
        yield Finding("not-synchronised", "warning", message)
