"""Estimate each joint's dead time and lag, and whether its motion can tell them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from truelag.analysis.motion.correlation import correlations, find_peak
from truelag.analysis.motion.servo import MAX_DEAD_TIME_S, Joint, ServoFit
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding, FindingJson
from truelag.core.stream import Floats
from truelag.core.units import SECOND, format_duration, format_share
from truelag.readers.signals import Signal

_SETTLE_S, _MIN_DURATION_S, _MAX_DURATION_S = 0.5, 2.0, 120.0
_STEP_S = 0.001
_MAX_GAP_S = 2.0  # in the measurements. A longer one is not interpolated
_MIN_EXPLAINED = 0.9
_MAX_HALF_WIDTH_S, _MAX_HALF_WIDTH_SHARE = 0.002, 0.1
_ADVICE = "Record it on the steps of `truelag excite`, well above friction and backlash and below its limits."


class Interval(TypedDict):
    """Describe a 95% confidence interval."""

    low_s: float
    high_s: float


class JointResult(TypedDict):
    """Describe one joint in the JSON of `truelag response`. A joint that never moved has no model."""

    dead_time_s: float | None
    time_constant_s: float | None
    order: int | None
    damping: float | None
    gain: float | None
    offset: float | None
    explained_share: float | None
    lag_s: float | None
    reliable: bool
    intervals: dict[str, Interval | None]


class ResponseResult(JointResult):
    """Describe the JSON of `truelag response`."""

    joint: str
    joints: dict[str, JointResult]
    findings: list[FindingJson]


class Trace(NamedTuple):
    """Hold a joint's commands and measurements. Times are seconds from the first command."""

    sent_s: Floats
    commands: Floats
    times_s: Floats
    measured: Floats


class Response(NamedTuple):
    """Hold the estimate for one joint."""

    name: str
    trace: Trace
    fitted: ServoFit | None  # None if it never moved
    lag_s: float | None
    findings: list[Finding]

    @property
    def reliable(self) -> bool:
        return not any(finding.code == "unreliable" for finding in self.findings)

    def to_json(self) -> JointResult:
        fitted, servo = self.fitted, self.fitted.servo if self.fitted else None
        intervals: dict[str, Interval | None] = {"dead_time_s": None, "time_constant_s": None}
        if fitted:
            low, high = fitted.low, fitted.high
            intervals["dead_time_s"] = {"low_s": low.dead_time_s, "high_s": high.dead_time_s}
            intervals["time_constant_s"] = {"low_s": max(low.time_constant_s, 0), "high_s": high.time_constant_s}
        return {
            "dead_time_s": servo.dead_time_s if servo else None,
            "time_constant_s": servo.time_constant_s if servo else None,
            "order": (2 if servo.ringing else 1) if servo else None,
            "damping": servo.damping if servo else None,
            "gain": fitted.gain if fitted else None,
            "offset": fitted.offset if fitted else None,
            "explained_share": fitted.explained if fitted else None,
            "lag_s": self.lag_s,
            "reliable": self.reliable,
            "intervals": intervals,
        }


def pair_signals(commands: Sequence[Signal], measured: Sequence[Signal]) -> list[tuple[Signal, Signal]]:
    """Pair commands with measurements: by joint name where both have the same names, and else in order."""
    by_joint = [{one.name.rpartition("[")[2]: one for one in side} for side in (commands, measured)]
    if len(by_joint[0]) == len(commands) and by_joint[0].keys() <= by_joint[1].keys():
        return [(command, by_joint[1][joint]) for joint, command in by_joint[0].items()]
    if len(commands) != len(measured):
        raise TruelagError(
            f"--command names {len(commands)} signals, and --measured {len(measured)}. Name as many of each, in order."
        )
    return list(zip(commands, measured))


def fit_response(command: Signal, measured: Signal) -> Response:
    """Fit one joint's model, and judge whether it is reliable."""
    trace, findings = _trace(command, measured)
    fitted, lag_s = None, None
    problem: str | None
    if not np.ptp(trace.commands[:-1]):
        problem = f"Its command never changes. {_ADVICE}"
    elif not np.ptp(trace.measured):
        problem = "It never moves. Check that this is the measured joint, and that its motor was on."
    else:
        lag_s = _lag_s(trace)
        fitted = Joint(*trace).fit(lag_s)
        problem = _fit_problem(fitted)
    findings += [Finding("unreliable", "warning", problem)] if problem else []
    return Response(measured.name, trace, fitted, lag_s, [one._replace(stream=measured.name) for one in findings])


def summary(responses: Sequence[Response], notes: Sequence[Finding]) -> ResponseResult:
    """Return all joints' results, headed by those of the joint with the median dead time among the reliable ones.

    If none is reliable, the median is taken over all.
    """
    joints = {response.name: response.to_json() for response in responses}
    reliable = [name for name, joint in joints.items() if joint["reliable"]]
    known = [name for name, joint in joints.items() if joint["dead_time_s"] is not None]
    ranked = sorted(reliable or known or joints, key=lambda name: joints[name]["dead_time_s"] or 0)
    typical = ranked[(len(ranked) - 1) // 2]
    findings = [*(finding for response in responses for finding in response.findings), *notes]
    return {**joints[typical], "joint": typical, "joints": joints, "findings": [one.to_json() for one in findings]}


def _trace(command: Signal, measured: Signal) -> tuple[Trace, list[Finding]]:
    """Return the part of the two signals to fit: all that they share, or its busiest two minutes."""
    command, measured = _separate_episodes(command, measured)
    sent_s, times_s = ((signal.times_ns - command.times_ns[0]) / SECOND for signal in (command, measured))
    begin, end, findings = max(times_s[0] - _SETTLE_S, 0), min(sent_s[-1], times_s[-1]), []
    if end - begin > _MAX_DURATION_S:
        moved = np.append(0, np.cumsum(np.abs(np.diff(command.values))))
        starts = np.linspace(begin, end - _MAX_DURATION_S, 200)
        begin = starts[np.argmax(np.interp(starts + _MAX_DURATION_S, sent_s, moved) - np.interp(starts, sent_s, moved))]
        end = begin + _MAX_DURATION_S
        message = f"The busiest {format_duration(_MAX_DURATION_S)} were used, from {format_duration(begin)} on."
        findings.append(Finding("reduced", "info", message))
    # The model starts at rest, and the joint may not have.
    used, sent = (times_s >= begin + _SETTLE_S) & (times_s <= end), (sent_s <= end + MAX_DEAD_TIME_S)
    sent &= np.append(sent_s[1:], np.inf) > begin
    if end - begin < _MIN_DURATION_S or used.sum() < 40 or sent.sum() < 2:
        raise TruelagError(
            f"{command.name} and {measured.name} must have values through the same {_MIN_DURATION_S:g} s at least. "
            "Check --time and --unit, or record for longer."
        )
    first_s = sent_s[sent][0]
    return Trace(sent_s[sent] - first_s, command.values[sent], times_s[used] - first_s, measured.values[used]), findings


def _separate_episodes(command: Signal, measured: Signal) -> tuple[Signal, Signal]:
    """Return the signals with each later episode begun as the first is: from rest, and with time to settle.

    The model comes to rest on the episode's first command in the gap before it, where nothing is measured.
    """
    if not command.episode_starts_ns:
        return command, measured
    firsts = np.unique(np.searchsorted(command.times_ns, command.episode_starts_ns))
    firsts = firsts[(firsts > 0) & (firsts < len(command.times_ns))]
    starts_ns, ends_ns = command.times_ns[firsts], command.times_ns[firsts - 1]
    rests_ns = ends_ns + (starts_ns - ends_ns) * 3 // 5
    command = command._replace(
        times_ns=np.insert(command.times_ns, firsts, rests_ns),
        values=np.insert(command.values, firsts, command.values[firsts]),
    )
    begun = np.searchsorted(rests_ns, measured.times_ns)
    settled = np.searchsorted(starts_ns + round(_SETTLE_S * SECOND), measured.times_ns, side="right")
    used = (begun == settled) | (np.arange(len(begun)) == 0)
    return command, measured._replace(times_ns=measured.times_ns[used], values=measured.values[used])


def _lag_s(trace: Trace) -> float:
    """Return the lag of the motion behind its command, by cross-correlation. The joint may move the opposite way."""
    grid = np.arange(trace.times_s[0], trace.times_s[-1], _STEP_S)
    signals = np.interp(grid, trace.sent_s, trace.commands), np.interp(grid, trace.times_s, trace.measured)
    is_gap = (
        np.diff(trace.times_s, append=trace.times_s[-1])[np.searchsorted(trace.times_s, grid, side="right") - 1]
        > _MAX_GAP_S
    )
    values = correlations(signals[0], np.where(is_gap, np.nan, signals[1]), round(MAX_DEAD_TIME_S / _STEP_S))
    is_mirrored = -values.min() > values.max() + 0.1
    return find_peak(-values if is_mirrored else values).steps * _STEP_S


def _fit_problem(fitted: ServoFit) -> str | None:
    """Return why the fit is unreliable, or None."""
    dead_s, low_s, high_s = (one.dead_time_s for one in fitted[:3])
    if fitted.explained < _MIN_EXPLAINED:
        return (
            f"A dead time and a lag explain only {format_share(max(fitted.explained, 0))} of its motion. Check that "
            "command and joint belong together, and record it free of contact and away from its limits."
        )
    if high_s < -_MAX_HALF_WIDTH_S / 2:
        return (
            "It moves before its command does. The two may be swapped or on different clocks, or the servo is given "
            "the command's velocity too."
        )
    if (high_s - low_s) / 2 > max(_MAX_HALF_WIDTH_S, _MAX_HALF_WIDTH_SHARE * dead_s):
        span = f"{format_duration(max(low_s, 0))} to {format_duration(min(high_s, MAX_DEAD_TIME_S))}"
        return f"This motion cannot tell dead time from lag: the dead time may be anything from {span}. {_ADVICE}"
    if dead_s > 0.99 * MAX_DEAD_TIME_S:
        return f"Its dead time is {format_duration(MAX_DEAD_TIME_S)} or more. Check that both are on one clock."
    return None
