"""Add constant delays, which were measured some other way, to a profile's channels."""

from __future__ import annotations

import numpy as np

from truelag.analysis.motion.constant_delays import parse_addition
from truelag.analysis.profiling.draft import Draft
from truelag.core.assumptions import format_addition
from truelag.core.columns.lazy import apply, where
from truelag.core.errors import TruelagError
from truelag.core.units import MISSING, SECOND, format_duration


def add_constant(draft: Draft, amount: str) -> Draft:
    """Return the draft with the amount of an --add added to every delay."""
    amount_ns, what = parse_addition(amount, "--add")
    if draft.delays_ns[~draft.lost].min() + amount_ns < 0:
        raise TruelagError(
            f"{amount}: {format_duration(amount_ns / SECOND)} would make delays of {draft.labels.name} negative. "
            "The robot's own sensor may be the later one: give the amount yourself, like 2ms."
        )
    assumed = format_addition(what, amount_ns)
    return draft.changed(where(draft.lost, MISSING, apply(np.maximum, draft.delays_ns, 0) + amount_ns), assumed)
