"""Write and parse the text of the QR codes that `truelag timecode` shows.

The screen has a row of `CELLS` codes. At each step the oldest is replaced, so every code stays for `CELLS` steps. The
text is 34 digits, which fill the smallest QR code at error correction level M.
"""

from __future__ import annotations

import re
from typing import NamedTuple

CELLS = 4
TOLERANCE_MS = 2
"""A code that is drawn within this time of the time that it states is not late."""
MIN_STEP_MS, MAX_STEP_MS = 4, 500
MIN_REFRESH_HZ, MAX_REFRESH_HZ = 20, 999
LATE_WRAP_MS, HOST_IDS = 10**5, 10**6

_VERSION = "71"
_WIDTHS = (13, 3, 3, 5, 6)  # in digits, for each field of `Code`
_TEXT = re.compile(_VERSION + "".join(f"([0-9]{{{width}}})" for width in _WIDTHS) + "[0-9]{2}")
_MAX_TIME_MS = 4 * 10**12  # the year 2096, so that sums of times fit in int64 nanoseconds


class Code(NamedTuple):
    """Hold what one code says."""

    time_ms: int  # on the screen's wall clock. The code was not drawn before this time
    step_ms: int  # the next code follows this much later, plus the time by which this one was late
    refresh_hz: int  # of the screen
    late_ms: int  # the total lateness of all earlier codes, modulo `LATE_WRAP_MS`
    host: int  # identifies the clock, and is less than `HOST_IDS`


def format_code(code: Code) -> str:
    """Return the text of a code."""
    digits = _VERSION + "".join(f"{value:0{width}}" for value, width in zip(code, _WIDTHS))
    return digits + _check_digits(digits)


def parse_code(text: str) -> Code | None:
    """Return the code that a text holds, or None for any other text, such as that of a label in the scene."""
    match = _TEXT.fullmatch(text)
    if not match or text[-2:] != _check_digits(text[:-2]):
        return None
    code = Code(*map(int, match.groups()))
    is_valid = MIN_STEP_MS <= code.step_ms <= MAX_STEP_MS and code.refresh_hz >= MIN_REFRESH_HZ
    return code if is_valid and code.time_ms < _MAX_TIME_MS else None


def _check_digits(digits: str) -> str:
    return f"{int(digits) % 97:02}"
