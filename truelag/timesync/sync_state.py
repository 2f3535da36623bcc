"""Decide whether a daemon's report means that its clock is synchronised. Needs the standard library alone."""

from __future__ import annotations

from typing import Sequence

from truelag.core.clock_log import LOCKED, LOCKING, OBSERVED, REFERENCE, UNREADABLE, SyncInterval

STEP_THRESHOLD_S = 0.128
"""NTP's step threshold. A clock with a larger offset is not synchronised, whatever its daemon's state."""

KERNEL = "kernel"
"""The name under which the kernel's own status is listed among the daemons."""


def state_from_offset(offset_s: float) -> str:
    """Return the state of a daemon that follows a source, but does not report whether it is locked."""
    return LOCKED if abs(offset_s) <= STEP_THRESHOLD_S else LOCKING


def is_synchronised(state: str, offset_s: float | None) -> bool | None:
    """Return whether a clock in this state is synchronised, or None if it is the reference or was only observed."""
    if state in (OBSERVED, REFERENCE):
        return None
    return state == LOCKED and state_from_offset(offset_s or 0) == LOCKED


def synchronised_throughout(intervals: Sequence[SyncInterval]) -> bool | None:
    """Return True if a host was synchronised in every interval, False if it was not in some, and otherwise None."""
    reports = {interval.get("synchronised") for interval in intervals}
    return False if False in reports else True if reports == {True} else None


def first_sync_failure(intervals: Sequence[SyncInterval]) -> SyncInterval | None:
    """Return the first interval in which a host is known not to have been synchronised, or None.

    A host that had no daemon from the start has not failed, and one whose daemon is unreadable is not known to have.
    """
    failed = (one for one in intervals if one.get("synchronised") is False and one.get("state") != UNREADABLE)
    first = next(failed, None)
    return None if first is None or (first is intervals[0] and first.get("daemon") == KERNEL) else first
