"""Describe what a capture shows of a robot's control loop."""

from __future__ import annotations

from typing import Literal, Mapping, TypedDict, cast

ROBOT = "robot"
"""The name of a robot's chain, and the key of its `RobotInfo` in the details of the chain's end-to-end stream."""
WAIT, PERIOD = "wait", "period"
"""The roles of the two streams that a robot's chain has beside those of any chain."""
OBSERVED = "observed"
"""The mark of the moment at which the policy reads a state."""


class RobotInfo(TypedDict):
    """Describe a robot's chain, and the evidence that it rests on."""

    state_topic: str
    command_topic: str
    robot_host: str
    policy_host: str
    captured_at: Literal["policy", "robot", "both", "elsewhere"]
    state_clock: Literal["tick", "publish", "capture"]
    steps_by: Literal["marks", "new_targets", "commands"]
    state_rate_hz: float
    policy_rate_hz: float
    command_rate_hz: float
    missing: list[str]  # what the capture does not show, as `format_missing` takes it
    clock_offset_s: float | None  # the capturing host's wall clock minus the other host's, if it is known
    publish_floor_s: float | None  # the least time from publishing a state to capturing it, by the two wall clocks


def robot_info(details: Mapping[str, object]) -> RobotInfo | None:
    """Return the description in a stream's details, if it is the end-to-end stream of a robot's chain."""
    return cast("RobotInfo | None", details.get(ROBOT))
