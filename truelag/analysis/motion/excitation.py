"""Generate a command for one joint that shows its dead time: small steps at irregular times."""

from __future__ import annotations

import numpy as np

_HOLDS_S = (0.1, 0.5)
_REST_S, _GROW_S = 1.0, 2.0


def steps_csv(amplitude: float, rate_hz: float, duration_s: float) -> str:
    """Return the command as CSV. It begins and ends at rest, and neither it nor any step exceeds the amplitude."""
    random = np.random.default_rng(0)
    changes_s = _REST_S + np.cumsum(np.append(0, random.uniform(*_HOLDS_S, round(duration_s / _HOLDS_S[0]))))
    changes_s = changes_s[changes_s < duration_s - _REST_S]
    # Levels on alternate sides of 0 make every step a large one, which friction distorts least.
    levels = random.uniform(0.2, 0.5, len(changes_s)) * (-1) ** np.arange(len(changes_s))
    levels *= np.minimum(np.minimum(changes_s - changes_s[0], changes_s[-1] - changes_s) / _GROW_S, 1)
    times_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    offsets = amplitude * np.append(0, levels)[np.searchsorted(changes_s, times_s, side="right")] + 0.0
    return "time_s,offset\n" + "".join(f"{time:.6f},{offset:.6g}\n" for time, offset in zip(times_s, offsets))
