"""What the readers of several daemons share."""

from __future__ import annotations

import re
from typing import Iterator

from truelag.core.clock_log import LOCKED, LOCKING

NUMBER = r"[-+]?\d{1,20}(?:\.\d+)?(?:e(?:-\d{1,3}|\+?0?[01]?\d))?"

STEP_THRESHOLD_S = 0.128
"""Beyond this NTP itself holds a clock to be out of step, whatever its daemon's state."""

_DECORATION = re.compile(r"\x1b\[[\d;]*m|\x00+$|^```\w*$")
_LONGEST_LINE = 10_000


def lines_of(text: str) -> Iterator[str]:
    """Those that hold something, with single spaces, and without what a terminal or a web page has added."""
    lines = (
        _DECORATION.sub("", line[:_LONGEST_LINE]) if line.strip("\0") else line for line in re.split("[\r\n]+", text)
    )
    return filter(None, (" ".join(line.split()) for line in lines))


def state_at(offset_s: float) -> str:
    """For a daemon that follows a source, and has no word for being locked to it."""
    return LOCKED if abs(offset_s) <= STEP_THRESHOLD_S else LOCKING
