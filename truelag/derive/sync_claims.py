"""Decide whether two hosts' claims of synchronisation can be believed, by the bound that a link probe proves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.stream import Bools
from truelag.core.units import MISSING, MS, SECOND
from truelag.derive.link_offsets import LinkOffsets, is_frequent
from truelag.timesync.clock_findings import ClaimMismatch

_MAX_USEFUL_ERROR_NS = MS


class ClaimVerdict(NamedTuple):
    """Hold the outcome of checking both hosts' claims."""

    believed: Bools | None  # the exchanges at which the wall clocks count as equal. None unless that is nearly all
    mismatch: ClaimMismatch | None


def check_claims(offsets: LinkOffsets) -> ClaimVerdict:
    """Return where the hosts' claims are believed, and how the probe contradicts them, if it does.

    A claim is believed if the wall clocks lie inside the probe's bound, and the claimed errors add up to no more than a
    millisecond, or than that bound.
    """
    claimed_ns, proven_ns = offsets.claimed_error_ns, offsets.min_wall_offset_ns
    has_claim = claimed_ns != MISSING
    is_precise = has_claim & (claimed_ns <= max(np.median(offsets.high - offsets.low) / 2, _MAX_USEFUL_ERROR_NS))
    believed, refuted = is_precise & (proven_ns == 0), has_claim & (proven_ns > claimed_ns)
    is_refuted = is_frequent(refuted)
    outside = refuted if is_refuted else is_precise & (proven_ns > 0)
    mismatch = None
    if is_frequent(outside):
        claimed_s, proven_s = (float(np.median(values[outside])) / SECOND for values in (claimed_ns, proven_ns))
        mismatch = ClaimMismatch(claimed_s, proven_s, is_refuted)
    return ClaimVerdict(None if is_frequent(~believed) else believed, mismatch)
