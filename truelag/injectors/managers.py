"""Define the observation and curriculum terms that the mjlab and Isaac Lab adapters both export.

Dumped configurations refer to these functions by module and name, so they must stay in this module.
"""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any

from truelag.core.errors import TruelagError, TruelagWarning, UnknownNameError
from truelag.injectors._common import Lines
from truelag.injectors._engine.config import Range, Ranges
from truelag.injectors._engine.validation import check_int
from truelag.injectors._isaaclab.runtime import is_exporting
from truelag.injectors._tasks.term_groups import bring_up_to_date
from truelag.injectors._tasks.terms import DELAYS_BY_ENV, TermDelay, at_first_step


def age(env: Any, channel: str) -> Any:
    """Return the seconds since this channel's latest output was sent, shape (num_envs, 1), as an observation term."""
    import torch

    lines = {settings["channel"]: line for settings, line in reversed(DELAYS_BY_ENV.get(env, []))}
    if channel not in lines:
        if not hasattr(env, "observation_manager"):  # it wants only the shape, and the lines may be made after it
            vars(env).setdefault("_truelag_early_ages", set()).add(channel)
            return torch.zeros(env.num_envs, 1, device=env.device)
        raise UnknownNameError("age", "channel", channel, lines)
    if not is_exporting():
        bring_up_to_date(env, lines[channel])
    return torch.as_tensor(lines[channel].age, dtype=torch.float32, device=env.device)[:, None]


def randomise(env: Any, *, scale: Range | None = None, offset: Range | None = None) -> None:
    """Change either range of every delayed term, for each environment from its next reset."""
    for _, line in _delays_of(env):
        line.randomise(scale=scale, offset=offset)


def ramp(env: Any, env_ids: Any, steps: int) -> float:
    """Grow the scale of every delay from 0 to its own range over `steps` policy steps, as a curriculum term.

    The offsets stay. Return the share of the ramp that is complete. Training cannot be told from an evaluation, so an
    environment that takes its first step with the ramp incomplete gives a warning.
    """
    share = min(int(env.common_step_counter) / check_int(steps, "steps", 1), 1.0)
    for settings, line in _delays_of(env):
        low, high = Ranges().updated(settings.get("scale"), None).scale
        line.randomise(scale=(low * share, high * share))
    if not env._sim_step_counter and "_truelag_ramp_watched" not in vars(env):
        env._truelag_ramp_watched = True
        at_first_step(env, partial(_catch_up, env, steps, int(env.common_step_counter)))
    return share


def _catch_up(env: Any, steps: int, counter: int) -> None:
    """Bring the ramp from the step `counter` up to a checkpoint's, and warn if it is still incomplete.

    mjlab's `train` and `play` reset the environment first, and only then restore its step counter from the checkpoint.
    The first episodes would have no delay, and in `play` they never end.
    """
    now = int(env.common_step_counter)
    if now != counter:
        ramp(env, None, steps)
        for _, line in _delays_of(env):
            line.reset()
    if now < steps:
        _warn_of_ramp(now, steps)


def _warn_of_ramp(step: int, steps: int) -> None:
    """Warn with no registry of earlier warnings, since an evaluation may follow training in the same process."""
    message = (
        f"ramp scales the delays to {100 * step // steps}% at step {step:,}, and to 100% only at step {steps:,}. That "
        "suits training. To evaluate under the full delay, remove ramp from the configuration's curriculum."
    )
    warnings.warn_explicit(message, TruelagWarning, "truelag's ramp", 0, module=__name__)


def _delays_of(env: Any) -> list[TermDelay]:
    env = getattr(env, "unwrapped", env)
    if env not in DELAYS_BY_ENV:
        if isinstance(getattr(env, "lines", None), Lines):
            raise TruelagError("This task has ReplayTimingMixin. Call its lines.randomise(scale=...) instead.")
        raise TruelagError("This environment has no delayed term. Add one with delay_action or delay_observation.")
    return DELAYS_BY_ENV[env]
