"""Define the observation and curriculum terms that the mjlab and Isaac Lab adapters both export.

Dumped configurations refer to these functions by module and name, so they must stay in this module.
"""

from __future__ import annotations

from typing import Any

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.injectors._engine.config import Range, Ranges
from truelag.injectors._engine.validation import check_int
from truelag.injectors._manager_envs import DELAYS_BY_ENV, TermDelay


def age(env: Any, channel: str) -> Any:
    """Return the seconds since this channel's latest output was sent, shape (num_envs, 1), as an observation term."""
    import torch

    lines = {settings["channel"]: line for settings, line in reversed(DELAYS_BY_ENV.get(env, []))}
    if channel not in lines:
        raise UnknownNameError("age, which must come after the delayed terms", "channel", channel, lines)
    return torch.as_tensor(lines[channel].age, dtype=torch.float32, device=env.device)[:, None]


def randomise(env: Any, *, scale: Range | None = None, offset: Range | None = None) -> None:
    """Change either range of every delayed term, for each environment from its next reset."""
    for _, line in _delays_of(env):
        line.randomise(scale=scale, offset=offset)


def ramp(env: Any, env_ids: Any, steps: int) -> float:
    """Grow the scale of every delay from 0 to its own range over `steps` policy steps, as a curriculum term.

    Return the share of the ramp that is complete.
    """
    share = min(int(env.common_step_counter) / check_int(steps, "steps", 1), 1.0)
    for settings, line in _delays_of(env):
        low, high = Ranges().updated(settings.get("scale"), None).scale
        line.randomise(scale=(low * share, high * share))
    return share


def _delays_of(env: Any) -> list[TermDelay]:
    env = getattr(env, "unwrapped", env)
    if env not in DELAYS_BY_ENV:
        raise TruelagError("This environment has no delayed term. Add one with delay_action or delay_observation.")
    return DELAYS_BY_ENV[env]
