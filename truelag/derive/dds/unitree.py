"""Derive the chain of each Unitree robot in a capture: from its states, through the policy, to its commands."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Mapping, Sequence

import numpy as np

from truelag.core.assumptions import LOWER_BOUND, format_missing
from truelag.core.chain import ACTION, AGE, END_TO_END, OBSERVATION, Chain
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Ints, Stream
from truelag.core.stream_info import prefix_references
from truelag.core.units import MISSING, MS, SECOND, format_duration
from truelag.derive.arrivals import Arrivals
from truelag.derive.dds.topics import CapturedTopic
from truelag.derive.dds.unitree_chain import States, chain_streams, newest_reads
from truelag.derive.dds.unitree_clocks import delays_by_publish_time, state_delays
from truelag.derive.dds.unitree_info import OBSERVED, ROBOT, RobotInfo
from truelag.derive.dds.unitree_marks import Reads, marked_reads, received_ns
from truelag.derive.dds.unitree_pairs import Robot, Side, find_robots
from truelag.derive.dds.unitree_steps import MIN_STEPS, Steps, outside, policy_steps
from truelag.derive.dds.writer_clocks import may_be_own_clock
from truelag.derive.feeds import RecordedFeed

GIVEN_KEY = "given"
"""The key of a feed's details for what the user says of the link: `floor_ns` or `clock_offset_ns`."""
MARKS_TABLE, RECEIVED_TABLE = "given:marks", "given:received"
"""The tables that join a feed from other sources: the marks' `wall_ns` and `id`, and a second capture's samples."""

_MIN_LEFT_OUT_NS = 2 * SECOND
_MAX_BACKLOG_NS = 20 * MS  # a period of the usual policy
_MAX_STEPS_PER_MARK = 1.5  # with more, the program interpolates, and no command shows the end of an inference
_PARTS_OF = {
    OBSERVATION: ("state_floor", "state_path", "state_stalls", "robot_path"),
    ACTION: ("compute", "command_floor", "command_path", "command_stalls", "robot_path"),
}


def robot_streams(feed: RecordedFeed, topics: Sequence[CapturedTopic], streams: Mapping[str, Stream]) -> list[Stream]:
    """Return the streams of each robot's chain. For a robot that has none, return its state's stream with a note."""
    robots, made = find_robots(topics), []
    for number, robot in enumerate(robots, 1):
        name = ROBOT if len(robots) == 1 else f"{ROBOT}{number}"
        try:
            own = _RobotTracer(feed, robot.state, _command_side(robot)).streams()
        except TruelagError as error:
            if (state := streams.get(robot.state.topic)) is not None:
                note = Finding("no-policy", "info", f"No policy was traced for {robot.state.host}: {error}")
                made.append(replace(state, notes=(*state.notes, note)))
            continue
        for stream in own:
            details = prefix_references(stream.details, f"{name}/")
            if stream.name == END_TO_END:  # the topics' own streams have the findings on their delays
                details["same_messages_as"] = robot.state.topic
            made.append(replace(stream, name=f"{name}/{stream.name}", details=details))
    return made


def _command_side(robot: Robot) -> Side:
    """Return a robot's commands, or raise an error that says how to capture them."""
    if robot.is_ambiguous:
        raise TruelagError(
            "the commands could be for several robots. Leave the other robots and their policies out of the capture, "
            "with a tcpdump filter like `udp and not src host ADDRESS`."
        )
    if robot.command is None:
        raise TruelagError(
            "no commands were captured, or too few. Capture on the policy's host, while the policy runs."
        )
    return robot.command


class _RobotTracer:
    """Gather the evidence on one robot's loop, and say what it lacks."""

    def __init__(self, feed: RecordedFeed, state: Side, command: Side) -> None:
        self._feed, self._state, self._command = feed, state, command
        self._states, self._commands = state.arrivals, command.arrivals
        # Over a short link between synchronised hosts, both captures seem to be the policy's.
        self._at_policy = command.is_local and RECEIVED_TABLE not in feed.tables
        self._at_robot = state.host == command.host if self._at_policy else may_be_own_clock(self._states)
        given = feed.details.get(GIVEN_KEY, {})
        self._floor_ns: int | None = given.get("floor_ns")
        self._offset_ns: int | None = given.get("clock_offset_ns")
        if self._offset_ns is None and feed.wall_offset and self._at_policy != self._at_robot:
            self._offset_ns = -int(np.median(feed.wall_offset(self._states.time_ns)[0]))
        self._state_floor_ns = self._floor_by_clocks_ns(self._states, is_local=self._at_robot)
        self._command_floor_ns = self._floor_by_clocks_ns(self._commands, is_local=self._at_policy)
        self._notes: list[Finding] = []

    def streams(self) -> list[Stream]:
        """Return the chain's streams, under their names within the chain."""
        steps, has_changes = policy_steps(self._commands, self._command_delays_ns())
        steps = outside(steps, np.concatenate((self._state.blind_ns, self._command.blind_ns)))
        if len(steps.stretch) < MIN_STEPS:
            raise TruelagError(f"its commands show fewer than {MIN_STEPS} steady steps. Capture while the policy runs.")
        delays, clock = state_delays(self._states)
        states, steps = self._with_receipts(delays, steps)
        marked = self._marked_reads(states, steps)
        reads = newest_reads(states, steps) if marked is None else marked
        is_inside = marked is not None or states.received_ns is not None
        constants = self._constants(is_inside=is_inside)
        streams = chain_streams(states, reads, constants, self._feed.origin, is_marked=marked is not None)

        marked_steps = np.diff(np.searchsorted(steps.published_ns, reads.times_ns))
        has_compute = marked is not None and bool(np.median(marked_steps) < _MAX_STEPS_PER_MARK)
        publish_floor_ns = _publish_floor_ns(self._states)
        info: RobotInfo = {
            "state_topic": self._state.topic,
            "command_topic": self._command.topic,
            "robot_host": self._state.host,
            "policy_host": self._command.host,
            "captured_at": ("both" if self._at_robot else "policy")
            if self._at_policy
            else ("robot" if self._at_robot else "elsewhere"),
            "state_clock": clock,
            "steps_by": "marks" if marked is not None else "new_targets" if has_changes else "commands",
            "state_rate_hz": _rate_hz(states.sent_ns, states.arrivals.seq),
            "policy_rate_hz": SECOND / float(streams[-1].delay_ns.mean()),
            "command_rate_hz": _rate_hz(self._commands.time_ns, self._commands.seq),
            "missing": list(self._missing(is_inside=is_inside, has_compute=has_compute)),
            "clock_offset_s": None if self._offset_ns is None else self._offset_ns / SECOND,
            "publish_floor_s": None if publish_floor_ns is None else publish_floor_ns / SECOND,
        }
        self._notes += self._backlog_notes(states, marked)
        self._notes += self._session_notes(info, int(streams[-1].delay_ns.sum()))
        return [self._labelled(stream, info, is_inside=is_inside) for stream in streams]

    def _floor_by_clocks_ns(self, samples: Arrivals, *, is_local: bool) -> int | None:
        """Return the least time from publishing to capture, or None unless the two clocks' offset is known."""
        offset_ns, floor_ns = 0 if is_local else self._offset_ns, _publish_floor_ns(samples)
        if offset_ns is None or floor_ns is None or not 0 <= floor_ns - offset_ns < SECOND:
            return None
        return floor_ns - offset_ns

    def _command_delays_ns(self) -> Ints:
        """Return each command's time from publishing to capture, as far as it is known."""
        commands = self._commands
        if self._at_policy and commands.has_published:
            delays: Ints = np.maximum(commands.received_ns - commands.published_ns, 0)
            return delays
        floor_ns = 0 if self._at_policy else self._command_floor_ns or self._floor_ns or 0
        return delays_by_publish_time(commands) + floor_ns

    def _with_receipts(self, delay_ns: Ints, steps: Steps) -> tuple[States, Steps]:
        """Return the states in order of sending. With a second capture, add its times, and keep the steps within it."""
        order = np.argsort(self._states.seq, kind="stable")
        states, table = States(self._states.rows(order), delay_ns[order]), self._feed.tables.get(RECEIVED_TABLE)
        if table is None or not self._states.has_published:
            return states, steps
        times = received_ns(states.arrivals, table["published_ns"], table["received_ns"], steps)
        seen = times[times != MISSING]
        is_during = (steps.published_ns > seen.min(initial=-MISSING - 1)) & (steps.published_ns < seen.max(initial=0))
        if np.count_nonzero(is_during) < MIN_STEPS:
            return states, steps
        return states._replace(received_ns=times), steps.rows(is_during)

    def _marked_reads(self, states: States, steps: Steps) -> Reads | None:
        """Return the reads that the program marked, or None if there are no marks, or if they do not fit."""
        if (marks := self._feed.tables.get(MARKS_TABLE)) is None:
            return None
        try:
            return marked_reads(marks["wall_ns"], marks["id"], states.arrivals, steps)
        except TruelagError as error:
            self._notes.append(Finding("unmatched", "warning", f"The marks {OBSERVED!r} were not used: {error}"))
            return None

    def _constants(self, *, is_inside: bool) -> Chain:
        """Return the delays that lie outside the chain's stages. `is_inside` says that the policy's host was timed."""
        # From the robot's side, the time until the policy's host had a state is measured, with the floor in it.
        given_ns = self._floor_ns if self._at_policy or not is_inside else None
        before_ns = given_ns or self._state_floor_ns
        after_ns = given_ns if self._at_policy else None
        return Chain([], {"floor": before_ns} if before_ns else {}, {"command floor": after_ns} if after_ns else {})

    def _missing(self, *, is_inside: bool, has_compute: bool) -> Iterator[str]:
        """Yield the parts of the loop's delay that the chain lacks, in the order that a state meets them."""
        has_floor = bool(self._floor_ns)
        if self._at_policy and not self._at_robot and not has_floor and self._state_floor_ns is None:
            yield "state_floor"
        if not self._at_policy and not is_inside:
            yield "state_stalls" if has_floor else "state_path"
        if not has_compute:
            yield "compute"
        if not self._at_policy and not is_inside and not has_floor and self._command_floor_ns is None:
            yield "command_floor"
        if self._at_policy and not self._at_robot:
            yield "command_stalls" if has_floor else "command_path"
        if not self._at_policy and not self._at_robot:
            yield "robot_path"

    def _backlog_notes(self, states: States, marked: Reads | None) -> Iterator[Finding]:
        """Yield a warning if the program usually reads states that reached its host long ago."""
        if marked is None or not (self._at_policy or states.received_ns is not None):
            return
        newest = newest_reads(states, marked.steps._replace(published_ns=marked.times_ns))
        rows = np.searchsorted(marked.times_ns, newest.times_ns)
        behind_ns = states.sent_ns[newest.states] - states.sent_ns[marked.states[rows]]
        if len(behind_ns) and (usual_ns := float(np.median(behind_ns))) > _MAX_BACKLOG_NS:
            message = (
                f"The policy usually reads a state that is {format_duration(usual_ns / SECOND)} older than the newest "
                f"on its host, and up to {format_duration(int(behind_ns.max()) / SECOND)}."
            )
            finding = Finding("queueing", "warning", message, title="states queue in the policy's program")
            remedy = "Have its subscriber keep only the newest state, and do less in the callback."
            yield finding.with_remedy(remedy).with_impact(usual_ns / SECOND)

    def _session_notes(self, info: RobotInfo, used_ns: int) -> Iterator[Finding]:
        """Yield the notes on the time that was left out, and on commands that may not be the owner's."""
        if (left_out_ns := int(np.ptp(self._states.time_ns)) - used_ns) > _MIN_LEFT_OUT_NS:
            message = (
                f"Only the {format_duration(used_ns / SECOND)} in which the policy was seen running were used. The "
                f"other {format_duration(left_out_ns / SECOND)} are left out of its streams, and of a profile."
            )
            yield Finding("pauses", "info", message)
        if info["robot_host"] == info["policy_host"]:
            message = "States and commands come from one host, so this is a simulator, or the robot's own controller."
            yield Finding("no-policy", "info", message)

    def _labelled(self, stream: Stream, info: RobotInfo, *, is_inside: bool) -> Stream:
        """Return a stream with the robot's description, its notes, or what its channel of a profile must repeat."""
        details = dict(stream.details)
        if stream.name == END_TO_END:
            details[ROBOT] = info
        if stream.name not in _PARTS_OF:
            return replace(stream, details=details, notes=tuple(self._notes) if stream.name == AGE else ())
        details.pop("covers", None)  # the text below says what is missing
        lacking, assumed = [key for key in info["missing"] if key in _PARTS_OF[stream.name]], []
        if lacking:
            assumed.append(f"{LOWER_BOUND} {format_missing(lacking)}")
        if self._floor_ns:
            assumed.append(f"the link's floor was given as {format_duration(self._floor_ns / SECOND)}")
        elif is_inside and not self._at_policy and self._command_floor_ns is None:
            assumed.append("the delay of the fastest commands counts in observation, and not in action")
        if text := "; ".join(filter(None, (*assumed, details.get("assumed")))):
            details["assumed"] = text
        return replace(stream, details=details)


def _publish_floor_ns(samples: Arrivals) -> int | None:
    """Return the least time from publishing to capture, each on its own wall clock, or None with no publish times."""
    return int((samples.received_ns - samples.published_ns).min()) if samples.has_published else None


def _rate_hz(times_ns: Ints, seq: Ints) -> float:
    """Return the rate at which samples were written, without the sender's pauses."""
    gaps, steps = np.diff(np.sort(times_ns)), np.diff(np.sort(seq))
    is_used = gaps < _MIN_LEFT_OUT_NS
    return int(steps[is_used].sum()) * SECOND / max(int(gaps[is_used].sum()), 1)
