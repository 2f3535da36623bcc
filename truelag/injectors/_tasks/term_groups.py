"""Delay the observation terms of a manager-based environment, on one line for all those with the same settings.

Most of a line's cost does not depend on how much it carries, and the terms of one message are of one instant.
"""

from __future__ import annotations

import sys
import traceback
from typing import Any, Callable

from truelag.injectors._tasks.terms import ObservationDelay, Settings
from truelag.injectors.delay_line import DelayLine


class SharedTerm:
    """Carry one observation term on the line of its group.

    `compute()` returns the term's present value, a tensor of this `dtype` with a row for each environment.
    """

    def __init__(self, env: Any, settings: Settings, compute: Callable[[], Any], dtype: Any) -> None:
        self.compute = compute
        groups, key = _groups_of(env), (repr(sorted(settings.items())), dtype)
        matching = [group for group in groups if group.key == key and not group.has_started]
        if not matching:
            groups.append(_TermGroup(env, settings, key))
        self._group = (matching or groups)[-1]
        self._group.terms.append(self)

    def arrived(self) -> Any:
        """Return the delayed value. It is a view of the group's message, so copy it before changing it."""
        return self._group.arrived(self)

    def reset(self, env_ids: Any = None) -> None:
        """Reset the line. Call this on every term: the first acts for its group."""
        if self._group.terms[0] is self:
            self._group.reset(env_ids)


def is_sample_due(env: Any) -> bool:
    """Return whether `sample_physics_step` would compute any term."""
    return bool(_due_groups(env))


def bring_up_to_date(env: Any, line: DelayLine) -> None:
    """Send the terms of a line now, if they are due and the environment is computing its observations.

    At any other time, as in a reward, the state is not yet the one that the policy will observe.
    """
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
    for group in _groups_of(env):
        if group.delay.line is line and group.is_due and "compute_group" in callers:
            group.send()


def sample_physics_step(env: Any) -> None:
    """Send the state at the start of this physics step, for the terms with `physics_step`.

    Call it in every physics step, once the environment has counted that step, while the scene shows its starting state.
    The first in a policy step does nothing, since the policy's observation has sent that state already.
    """
    groups = _due_groups(env)
    env._sim_step_counter -= 1
    try:
        for group in groups:
            group.send()
    finally:
        env._sim_step_counter += 1


class _TermGroup:
    """Delay several terms on one line. The first to be read after a step or a reset computes them all."""

    def __init__(self, env: Any, settings: Settings, key: object) -> None:
        self.key, self.physics_step = key, bool(settings.get("physics_step"))
        self.terms: list[SharedTerm] = []
        self.delay = ObservationDelay(env, settings)
        self._shapes: list[Any] = []  # of the terms' values
        self._message: Any = None  # the newest that has arrived, or None after a reset
        self._parts: dict[SharedTerm, Any] = {}  # of that message, once a term has been read
        self._is_sending = False  # a term may itself ask for the line's age

    @property
    def has_started(self) -> bool:
        """Return whether the line has stepped, after which no term can join."""
        return bool(self._shapes)

    @property
    def is_due(self) -> bool:
        """Return whether there has been a step or a reset since the terms were sent."""
        return (self.delay.has_stepped or self._message is None) and not self._is_sending

    def send(self) -> None:
        """Compute every term, and pass them through the line as one message."""
        import torch

        self._is_sending = True
        try:
            values = [term.compute() for term in self.terms]
        finally:
            self._is_sending = False
        self._shapes, self._parts = [value.shape for value in values], {}
        self._message = self.delay(torch.cat([value.reshape(len(value), -1) for value in values], 1))

    def arrived(self, term: SharedTerm) -> Any:
        if self.is_due:
            self.send()
        if not self._parts:
            parts = self._message.split([shape[1:].numel() for shape in self._shapes], 1)
            self._parts = {one: part.reshape(shape) for one, part, shape in zip(self.terms, parts, self._shapes)}
        return self._parts[term]

    def reset(self, env_ids: Any) -> None:
        self.delay.line.reset(env_ids)
        self._message = None


def _groups_of(env: Any) -> list[_TermGroup]:
    """Return an environment's groups. They refer to it, so they are kept on it and not in a table of weak keys."""
    groups: list[_TermGroup] = vars(env).setdefault("_truelag_groups", [])
    return groups


def _due_groups(env: Any) -> list[_TermGroup]:
    start = env._sim_step_counter - 1
    return [group for group in _groups_of(env) if group.physics_step and group.delay.last_step < start]
