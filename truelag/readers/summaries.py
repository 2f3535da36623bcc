"""Refuse another tool's summary, which holds no single messages, and name the command that records them."""

from __future__ import annotations

import re
from typing import NoReturn

from truelag.core.errors import TruelagError
from truelag.readers.option_sets import RECORDING
from truelag.readers.options import Options
from truelag.readers.source import Source

OPTIONS = RECORDING

_SNIFFED_CHARACTERS = 32_768
_PROBE_TOPIC = "`truelag probe ros2:/TOPIC -o run/`"
_TOPIC_REMEDY = f"Record each message with {_PROBE_TOPIC}, or give a bag of the topic."
# A pattern, what the text is, and the remedy.
_SUMMARIES = (
    (
        r"(?m)^ *average rate: \d",
        "the output of `ros2 topic hz` or `rostopic hz`, which has only averages",
        _TOPIC_REMEDY,
    ),
    (
        r"(?m)^ *average delay: -?\d",
        "the output of `ros2 topic delay` or `rostopic delay`, which has only averages",
        _TOPIC_REMEDY,
    ),
    (
        r"(?m)^\[\d+\] [\d.]+ .{0,99}\bsize \d+ (?:mean [\d.]+us min|total \d+ lost)",
        "the output of ddsperf, which has only each second's statistics",
        "Record each round trip: run `truelag reflect --listen ros2-echo:/ping` on one host, and "
        "`truelag probe ros2-echo:/ping -o run/` on the other.",
    ),
    (
        r"received(?:\[#\]|_msgs).{0,200}too_late(?:\[#\]|_msgs)",
        "a summary from iRobot's ROS 2 benchmark, which has only totals",
        f"Record each message with {_PROBE_TOPIC} while it runs.",
    ),
    (
        r"(?:controller manager|[lL]oop) missed its desired rate of \d",
        "a log of overrun warnings, as from ros2_control, which shows only some of the late cycles",
        f"Record a topic that the loop publishes in every cycle, such as /joint_states, with {_PROBE_TOPIC}.",
    ),
)


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text is a known summary. One whose columns the user names is read as a table."""
    return not (options.delay or options.sent or options.events) and _find_problem(source.text) is not None


def read(source: Source, options: Options) -> NoReturn:
    """Raise the error that says what the file is, and how to record what it sums up."""
    raise TruelagError(f"{source.name}: {_find_problem(source.text)}")


def _find_problem(text: str) -> str | None:
    """Return what the text is and the remedy, or None if it is no summary."""
    start = text[:_SNIFFED_CHARACTERS]
    return next((f"{what}. {remedy}" for pattern, what, remedy in _SUMMARIES if re.search(pattern, start)), None)
