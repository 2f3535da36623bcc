"""Write and read the labels in a channel's `assumed`. Profiles store them as text, so their words must not change."""

from __future__ import annotations

import re

from truelag.core.units import SECOND, format_duration

ABOVE_FLOOR = "the delays are above an unknown floor"
HALF_ROUND_TRIP = "half of a round trip, with stalls and losses taking turns"
LOWER_BOUND = "a lower bound, without"
"""How the label begins that lists what a capture did not show."""
DEAD_TIME, PLAIN_CONSTANT = "an actuator's dead time", "a constant"
"""What an added delay stands for, in the label that `format_addition` writes."""

_ADDED_CONSTANT = re.compile(f"{PLAIN_CONSTANT} of ([^;]+) was added")
_MISSING = {
    "state_floor": "the delay of the fastest states",
    "state_path": "the states' path from the capture point to the policy",
    "compute": "the time from a state's arrival to its command (decoding and inference)",
    "command_floor": "the delay of the fastest commands",
    "command_path": "the commands' path to the robot",
    "state_stalls": "any jitter, stalls or loss on the states' path to the policy",
    "command_stalls": "any jitter, stalls or loss on the commands' path to the robot",
    "robot_path": "the path between the capture point and the robot",
}


def format_addition(what: str, amount_ns: int) -> str:
    """Return the label for a constant that was added to every delay."""
    return f"{what} of {format_duration(amount_ns / SECOND)} was added"


def plain_constants_in(assumed: str) -> list[str]:
    """Return the amounts, as text, that were added to a channel without saying what they stand for."""
    return _ADDED_CONSTANT.findall(assumed)


def lower_bound_in(assumed: str | None) -> str | None:
    """Return the part of a channel's `assumed` that says what its capture did not show, if it has one."""
    return next((part for part in (assumed or "").split("; ") if part.startswith(LOWER_BOUND)), None)


def format_missing(keys: list[str]) -> str:
    """Return the parts of the delay that these keys name, as a list in words."""
    *others, last = (_MISSING[key] for key in keys)
    return f"{', '.join(others)}{',' * (len(others) > 1)} and {last}" if others else last
