"""Define a sweep's trial and its result, and make a result from whatever a policy returned."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.stream import Floats

BUILT_IN = "cartpole"
SCALE, DELAY = "scale", "delay_s"
FELL = "fell"
MAX_METRICS = 24  # for one policy, with `FELL`
MAX_VALUE = 1e100  # a larger value counts as infinite, since its square would be

_MAX_DENOMINATOR = 10_000  # of a round number, such as 0.25, 19.98 or a third
_DETAILED_COUNT = 16


class Trial(NamedTuple):
    """Identify one call of a policy."""

    policy: str
    axis: str
    level: float
    seed: int


class Tally(NamedTuple):
    """Sum one metric over the episodes of a trial."""

    total: float
    episodes: int
    is_flag: bool = False
    left_out: int = 0  # further episodes, whose value was NaN or infinite
    fingerprint: str | None = None  # a digest of the values, if they are too detailed to recur by chance


Result = dict[str, Tally]
"""What a trial measured, by the metric's name. `FELL` is a flag, and may be absent."""


def to_result(returned: Any, where: str) -> Result:
    """Check and sum what a policy returned: whether it fell, or a mapping of metrics. `where` begins each error."""
    named = returned if isinstance(returned, Mapping) and returned else {FELL: returned}
    result = {}
    for name, given in named.items():
        if not (isinstance(name, str) and name):
            raise TruelagError(f"{where}: a metric's name must be text, not {name!r:.80}.")
        values = _to_array(given)
        if name == FELL and (values.dtype != bool or not values.size):
            raise TruelagError(
                f"{where}: must return whether it fell, as a bool or an array of them, not {given!r:.80}. "
                f'Give other metrics by name, like {{"{FELL}": False, "error": 0.1}}.'
            )
        if values.dtype.kind not in "biuf":
            raise TruelagError(f"{where}: the metric {name!r} must be a number or an array of them, not {given!r:.80}.")
        result[name] = _tally(values.astype(np.float64).ravel(), is_flag=values.dtype == bool)
    return result


def _to_array(given: Any) -> np.ndarray[Any, Any]:
    """Return numbers, lists or tensors as an array. Anything else gives an array of objects."""
    try:
        return np.asarray(given.tolist() if hasattr(given, "detach") else given)  # torch: any device, any gradient
    except (ValueError, TypeError, RuntimeError):
        return np.array(None)


def _tally(values: Floats, *, is_flag: bool) -> Tally:
    finite = values[np.abs(values) <= MAX_VALUE]
    fingerprint = hashlib.sha256(finite.tobytes()).hexdigest()[:16] if _is_detailed(finite) else None
    return Tally(math.fsum(finite), len(finite), is_flag, len(values) - len(finite), fingerprint)


def _is_detailed(values: Floats) -> bool:
    """Return whether a different episode is unlikely to give the same values.

    That is so if one of them is not a round number, or if many of them differ from the commonest.
    """
    distinct, counts = np.unique(values, return_counts=True)
    return len(values) - counts.max(initial=0) >= _DETAILED_COUNT or not all(map(_is_round, distinct.tolist()))


def _is_round(value: float) -> bool:
    return math.isclose(Fraction(value).limit_denominator(_MAX_DENOMINATOR), value, rel_tol=1e-12)
