"""Constant delays that were measured otherwise, to be added to a profile's channels or to a chain."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from truelag.analysis.profiling.draft import Draft
from truelag.core.columns.lazy import apply, where
from truelag.core.errors import TruelagError
from truelag.core.files import read_text
from truelag.core.units import MISSING, SECOND, format_duration, parse_duration

_MEASURED = {"dead_time_s": "an actuator's dead time", "offset_s": "the offset of motion capture"}


def parse_addition(amount: str, where: str, folder: Path = Path()) -> tuple[int, str]:
    """From a duration, or a file with the JSON of `response` or `offset`. Also what it is, in words."""
    if amount[:1] in "-0123456789." and not (folder / amount).is_file():
        return parse_duration(amount, where), "a constant"
    return _measured(str(folder / amount))


def added(draft: Draft, amount: str) -> Draft:
    amount_ns, what = parse_addition(amount, "--add")
    if draft.delays_ns[~draft.lost].min() + amount_ns < 0:
        raise TruelagError(
            f"{amount}: {format_duration(amount_ns / SECOND)} would make delays of {draft.labels.name} negative. "
            "The robot's own sensor may be the later one: give the amount yourself, like 2ms."
        )
    said = f"{what} of {format_duration(amount_ns / SECOND)} was added"
    return draft.changed(where(draft.lost, MISSING, apply(np.maximum, draft.delays_ns, 0) + amount_ns), said)


def _measured(path: str) -> tuple[int, str]:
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
