"""Parse a constant delay: a duration, or a file with the result of `truelag response` or `truelag offset`."""

from __future__ import annotations

import json
from pathlib import Path

from truelag.core.assumptions import DEAD_TIME, PLAIN_CONSTANT
from truelag.core.errors import TruelagError
from truelag.core.files import read_text
from truelag.core.units import parse_duration

_MEASURED = {"dead_time_s": DEAD_TIME, "offset_s": "the offset of motion capture"}


def parse_addition(amount: str, where: str, folder: Path = Path()) -> tuple[int, str]:
    """Return the nanoseconds in a duration or in a file of `response` or `offset` JSON, and a phrase that names it."""
    if amount[:1] in "-0123456789." and not (folder / amount).is_file():
        return parse_duration(amount, where), PLAIN_CONSTANT
    return _measured(str(folder / amount))


def _measured(path: str) -> tuple[int, str]:
    """Return the dead time or offset in a JSON file, in nanoseconds, and a phrase that names it."""
    try:
        result = json.loads(read_text(path))
        key = next(key for key in _MEASURED if key in result)
        is_reliable = result["reliable"] is True
        amount_ns = round(float(result[key]) * 1e6) * 1000 if is_reliable else 0
    except TruelagError:
        raise
    except (ValueError, TypeError, KeyError, StopIteration, OverflowError, RecursionError):
        raise TruelagError(
            f"{path}: not what `truelag response --json` or `offset --json` prints. Give that."
        ) from None
    if not is_reliable:
        raise TruelagError(f"{path}: its estimate is unreliable. Record a better motion, or give an amount like 5ms.")
    return max(amount_ns, 0) if key == "dead_time_s" else amount_ns, _MEASURED[key]
