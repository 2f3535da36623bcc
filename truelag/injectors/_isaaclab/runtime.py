"""Provide what Isaac Lab's manager-based and direct adapters both need of a running environment."""

from __future__ import annotations

import sys
from typing import Any


def is_exporting() -> bool:
    """Return whether LEAPP is tracing the task, in which case the exported graph must not contain the delay."""
    return "leapp" in sys.modules and bool(sys.modules["leapp"].ExportManager.is_interpret_graph_enabled())


def folds_physics_steps(env: Any) -> bool:
    """Return whether one call takes all the physics steps of a policy step, as on Newton with explicit actuators."""
    return bool(getattr(env, "_physics_handles_decimation", False))


def step_physics_singly(env: Any) -> None:
    """Make Newton take one physics step in each call, as PhysX does. The trajectory stays the same."""
    if folds_physics_steps(env):
        env.sim.physics_manager.set_decimation(1)
        env._physics_handles_decimation = False
