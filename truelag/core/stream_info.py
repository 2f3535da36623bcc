"""Parse a stream's name and `details` into typed fields, so that no other module has to guess what a stream is.

`details` is open JSON, and stays as it is in the API and on disk. Code that makes a stream writes it. All other code
reads `Stream.info`.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass
from typing import Any, Dict, Literal, Mapping, NamedTuple, TypedDict, cast

from truelag.core.dds_names import ros_name

Details = Dict[str, Any]
Direction = Literal["rtt", "forward", "back"]

RTT: Direction = "rtt"
FORWARD: Direction = "forward"
BACK: Direction = "back"
SEND_LATENESS = "send_lateness"
EVENT_TO_EVENT = "event_to_event"
GLASS_TO_GLASS, FRAME_PERIOD = "glass_to_glass", "frame_period"
REFERENCE_LOOP = "reference"
"""The name of the empty loop that `truelag reference` records."""
ROLE_KEY = "stream_role"
"""The key of `details` under which a stream may state its `Role`. Without it, the role is inferred."""
HIDDEN_KEY = "hidden"
"""The key of `details` under which the stream of a watched thread has its `HiddenCycles`."""
VIDEO_KEY = "video"
"""The key of `details` under which `glass_to_glass` has its `VideoInfo`."""

_MIN_STALL_RESOLUTION_S = 0.01  # half of the least wait that counts as a stall
_WIRE = "_wire"
_LEG_NAME = re.compile(rf"(.*/)?({RTT}|{FORWARD}|{BACK})({_WIRE})?", re.DOTALL)
_REQUEST_SCHEMES = ("zmq://", "ros2-echo:")
_STREAM_REFERENCES = ("same_messages_as", "loop", "chain")  # the keys of `details` that hold a name within the run


class Role(str, enum.Enum):
    """Name the kind of source that a stream describes."""

    LINK = "link"  # probe packets to a reflector, an NTP server or an ICMP target
    REQUEST = "request"  # requests through a middleware: ZeroMQ, or a ROS echo
    TOPIC = "topic"
    MOCAP = "mocap"
    VIDEO = "video"
    LOOP = "loop"
    CHAIN = "chain"
    IMPORTED = "imported"  # another tool's file, or any other stream that says no more about itself


class Leg(NamedTuple):
    """Identify one of the streams of a round trip: the whole of it or one direction, in user space or on the wire."""

    prefix: str  # what the streams of one round trip share, such as "wifi/". Empty if the run has only one
    direction: Direction
    is_wire: bool = False  # timed from kernel to kernel

    @classmethod
    def parse(cls, name: str) -> Leg | None:
        """Return the leg that a stream of this name would be, or None for any other name."""
        match = _LEG_NAME.fullmatch(name)
        return cls(match[1] or "", cast(Direction, match[2]), bool(match[3])) if match else None

    @property
    def name(self) -> str:
        """Return the stream's name, such as `wifi/forward_wire`."""
        return f"{self.prefix}{self.direction}{_WIRE * self.is_wire}"


def without_wire_suffix(name: str) -> str:
    """Return the name of the user-space stream that has the same packets as this one."""
    return name[: -len(_WIRE)] if name.endswith(_WIRE) else name


class ClockSummary(TypedDict, total=False):
    """Describe the far host's wall clock minus the probing host's, as `details.clock` of a one-way stream does."""

    estimate: str
    offset_s: float
    offset_low_s: float
    offset_high_s: float
    skew_ppm: float
    wander_ppm: float
    tightened_by: str  # another link between the same hosts


class HiddenCycles(NamedTuple):
    """Describe the cycles that a watched thread may have begun without sleeping first, which left no record."""

    stretches: int = 0  # intervals between wake-ups that may hold several cycles. The stream of periods lacks them
    time_s: float = 0.0  # of all those
    longest_s: float = 0.0
    long_cycles: int = 0  # the most cycles in them that could be longer than usual
    cycles: int = 0  # the most that have no period in the stream, if the loop catches up whenever it is late


class VideoInfo(NamedTuple):
    """Count a camera's frames, and say how exactly their time codes could be read."""

    frames: int  # all that were received
    repeated: int
    unreadable: int  # those that are no repeats, and give no delay
    skipped: int  # of those, the ones in which the probe did not look for codes
    screen_late: int  # and the ones whose codes stayed too long, or contradict each other
    frame_period_s: float  # between exposures
    interval_s: float  # half the width of the median frame's interval, without the clocks' error
    display_delay_s: float | None  # what was taken out for the screen


@dataclass(frozen=True)
class LoopInfo:
    """Describe the control loop that a stream times."""

    name: str
    period_s: float | None  # None for a loop that another tool recorded, or a watched thread
    deadline_s: float | None  # only the loop's lateness has one
    dropped: int | None  # records that the collector was too slow for
    is_planned: bool  # the program gave each cycle's planned time
    last_cycle_s: float  # from the last tick until the loop was closed
    hidden: HiddenCycles | None = None  # set if the loop is a thread that was watched from outside


@dataclass(frozen=True)
class ChainInfo:
    """Describe a stream's place in a chain. Fields that its `role` does not have are empty."""

    name: str  # in the lab file, or "chain"
    role: str  # one of `chain.OWN_STREAMS`; "stage" for the path to a stage; or "part" for a part of that path
    stage: str
    part: str
    parts: tuple[str, ...]  # of a stage
    tick_period_s: float | None  # of a stage that polls for its input
    stages: tuple[str, ...]  # this and the rest are set on the end-to-end stream
    policy: str | None
    before_s: Mapping[str, float]  # constant delays before the first stage, by name
    after_s: Mapping[str, float]


@dataclass(frozen=True)
class StreamInfo:
    """Describe what a stream is, and how it was measured."""

    role: Role
    leg: Leg | None  # set if the stream is named as part of a round trip
    is_send_lateness: bool  # it times the probe's own schedule, and not the link
    loop: LoopInfo | None
    chain: ChainInfo | None
    video: VideoInfo | None
    same_messages_as: str | None  # the main stream, if this one times the same messages in another way
    covers: str | None  # the two events between which a delay is timed, such as "stamp_to_receipt"
    topic: str | None
    target: str | None
    schedule: str | None
    rate_hz: float | None  # the rate that a link probe was asked for
    dscp: int | None
    timestamps: Mapping[str, str]  # who took the timestamps at each of t1 to t4
    clock: ClockSummary | None
    clocks_trusted: bool  # the user said that sender and receiver share a clock
    corrected: str | None  # what --clock-offset or --floor did to the delays
    assumed: str | None  # what was assumed and not measured, for a profile to repeat
    format: str | None  # of an imported file
    columns: Mapping[str, str | int]  # the table's columns that were used, by their purpose
    can_pause: bool  # False if every gap between sends is known to be an outage
    has_order: bool  # False if the file held only a histogram
    bad_stamps: int  # messages that arrived, and are not in the records because their timestamps are unusable
    left_out: int  # messages that are not in the records and were not lost: those, and any that a capture did not see
    is_captured: bool  # from the packets of a DDS topic
    capture_dropped: int | None  # the messages that only the capture missed. None if it did not count them
    resent: int  # the messages that were captured only when they were sent again
    transit_rise_s: float | None  # the most that delay or loss after publishing held a topic up, if that is known
    ros_name: str | None  # the stream's name with a DDS topic's name in ROS, such as `/imu` for `rt/imu`
    resolution_s: float  # of timestamps that are too coarse for the delays. 0 for all others
    on_request: bool  # gates and profiles take it only by name, or by a pattern with `:period` or `:frame/`
    is_pooled: bool  # its messages come from several sources with delays of their own, as the frames of /tf do

    @classmethod
    def parse(cls, name: str, details: Mapping[str, Any]) -> StreamInfo:
        """Return the description of a stream with this name and these details."""
        role, leg, is_send_lateness = _classify(name, details)
        return cls(
            role=role,
            leg=leg,
            is_send_lateness=is_send_lateness,
            loop=_parse_loop(details) if "loop" in details else None,
            chain=_parse_chain(details) if "chain" in details else None,
            video=VideoInfo(**details[VIDEO_KEY]) if role is Role.VIDEO and VIDEO_KEY in details else None,
            same_messages_as=details.get("same_messages_as"),
            covers=details.get("covers"),
            topic=details.get("topic"),
            target=details.get("target"),
            schedule=details.get("schedule"),
            rate_hz=details.get("rate_hz"),
            dscp=details.get("dscp"),
            timestamps=details.get("timestamps", {}),
            clock=details.get("clock"),
            clocks_trusted=bool(details.get("clocks_trusted")),
            corrected=details.get("corrected"),
            assumed=details.get("assumed"),
            format=details.get("format"),
            columns=details.get("columns", {}),
            can_pause=details.get("can_pause", True),
            has_order=details.get("has_order", True),
            bad_stamps=details.get("bad_stamps", 0),
            left_out=details.get("bad_stamps", 0) + details.get("left_out", 0),
            is_captured="capture_dropped" in details,
            capture_dropped=details.get("capture_dropped"),
            resent=details.get("resent", 0),
            transit_rise_s=details.get("transit_rise_s"),
            ros_name=_ros_name(name, details["topic"]) if "capture_dropped" in details and "topic" in details else None,
            resolution_s=details.get("timestamp_step_s", 0),
            on_request=bool(details.get("on_request")),
            is_pooled="pooled_frames" in details or bool(details.get("is_pooled")),
        )

    @property
    def has_corrected_stamps(self) -> bool:
        """Return whether a captured topic's header stamps are from a wrong clock, whose offset was taken out."""
        return self.is_captured and self.covers == "stamp_to_receipt" and self.assumed is not None

    @property
    def shows_stalls(self) -> bool:
        """Return False if rounded timestamps, or the slower of several pooled sources, would pass for stalls."""
        return self.resolution_s < _MIN_STALL_RESOLUTION_S and not self.is_pooled

    @property
    def is_event_log(self) -> bool:
        """Return whether the values are the periods between the events of a file that holds no delays."""
        return self.covers == EVENT_TO_EVENT

    @property
    def is_watched_thread(self) -> bool:
        """Return whether the stream comes from a thread's context switches, and not from a loop's own ticks."""
        return self.loop is not None and self.loop.hidden is not None

    @property
    def is_above_floor(self) -> bool:
        """Return whether the delays count from the fastest messages, whose own delay is unknown."""
        return self.covers == "above_floor"


def prefix_references(details: Mapping[str, Any], prefix: str) -> Details:
    """Return the details of a stream that is renamed, with the same prefix on the names that they refer to."""
    return {key: prefix + value.lstrip("/") if key in _STREAM_REFERENCES else value for key, value in details.items()}


def _classify(name: str, details: Mapping[str, Any]) -> tuple[Role, Leg | None, bool]:
    """Return a stream's role, its leg, and whether it is a probe's send lateness.

    Version 1 of the run format states none of these, so this is the one place that infers them from names and keys.
    """
    if stated := [role for role in Role if role == details.get(ROLE_KEY)]:
        role = stated[0]
    elif "chain" in details:
        role = Role.CHAIN
    elif "loop" in details:
        role = Role.LOOP
    elif "topic" in details:
        role = Role.TOPIC
    elif "target" in details:
        role = Role.REQUEST if details["target"].startswith(_REQUEST_SCHEMES) else Role.LINK
    else:
        role = Role.MOCAP if details.get("covers", EVENT_TO_EVENT) != EVENT_TO_EVENT else Role.IMPORTED
    is_probe = role in (Role.LINK, Role.REQUEST)
    leg = Leg.parse(name) if is_probe or role is Role.IMPORTED else None
    return role, leg, is_probe and name.rpartition("/")[2] == SEND_LATENESS


def _ros_name(name: str, topic: str) -> str | None:
    """Return the name that a `ros2:` probe would give to a stream of a DDS topic. In a lab, it has a prefix."""
    prefix, found, suffix = name.rpartition(topic)
    in_ros = ros_name(topic)
    return prefix.rstrip("/") + in_ros + suffix if found and in_ros else None


def _parse_loop(details: Mapping[str, Any]) -> LoopInfo:
    return LoopInfo(
        name=details["loop"],
        period_s=details.get("period_s"),
        deadline_s=details.get("deadline_s"),
        dropped=details.get("dropped"),
        is_planned=bool(details.get("planned")),
        last_cycle_s=float(details.get("last_cycle_s", 0)),
        hidden=_parse_hidden(details.get(HIDDEN_KEY)),
    )


def _parse_hidden(entry: object) -> HiddenCycles | None:
    if not isinstance(entry, dict):
        return None
    return HiddenCycles._make(entry.get(field, 0) for field in HiddenCycles._fields)


def _parse_chain(details: Mapping[str, Any]) -> ChainInfo:
    return ChainInfo(
        name=details["chain"].rpartition("/")[0] or "chain",
        role=details["role"],
        stage=details.get("stage", ""),
        part=details.get("part", ""),
        parts=tuple(details.get("parts", ())),
        tick_period_s=details.get("pace_s"),
        stages=tuple(details.get("stages", ())),
        policy=details.get("policy"),
        before_s=details.get("before_s", {}),
        after_s=details.get("after_s", {}),
    )
