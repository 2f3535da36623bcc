"""Check that an environment's torques follow the action that has arrived, and no other."""

from __future__ import annotations

from typing import Any, Callable

import torch

from truelag.injectors._engine.validation import warn
from truelag.injectors._legged.attributes import label, rows
from truelag.injectors._legged.columns import as_names
from truelag.injectors._legged.dry_run import DryRun, differing_columns, same_random_numbers
from truelag.injectors._legged.sources import LARGE, SIGNS, is_host, shifted

_ARGUMENT = "_arrived_actions"


def check_torques(env: Any, compute: Callable[[Any], Any], actions: torch.Tensor) -> None:
    """Warn if `compute`, the repository's `_compute_torques`, takes an action from anywhere but its argument."""
    run = DryRun(env, lambda: setattr(env, "torques", compute(getattr(env, _ARGUMENT))))
    state = {**vars(env), _ARGUMENT: actions}

    def matters(name: str) -> bool:
        # A torque limit may hide a small change, and an actuator network's saturation a large one.
        amounts = (0, *SIGNS, *(sign * LARGE for sign in SIGNS))
        usual, *others = (run.repeatably(shifted(state, {name}, amount))["torques"] for amount in amounts)
        return any(differing_columns(usual.reshape(1, -1), other.reshape(1, -1)) for other in others)

    try:
        with same_random_numbers(env.device):
            run.learn(state)
        # What the method itself writes, such as a filter's memory, comes from its argument.
        names = {label(path) for path in rows(state, env.num_envs) if path[0] not in {*run.written, _ARGUMENT}}
        early = [name for name in names if "action" in name and is_host(name) and matters(name)]
        follows = matters(_ARGUMENT)
    except Exception as error:  # the repository's code may raise anything
        warn(f"The action may not be delayed: _compute_torques raised {error!r} when truelag tried other actions.")
        return
    if not follows:
        warn(
            "The action is not delayed, because _compute_torques ignores its argument, which is the action that has "
            "arrived. Compute the torques from that argument."
        )
    elif early:
        warn(
            f"Part of the action is not delayed, because _compute_torques reads {as_names(early)}. Use only its "
            "argument, which is the action that has arrived, and keep any earlier arguments in that method."
        )
