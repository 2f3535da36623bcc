"""Check over the first steps what one state cannot show: that a tensor is constant, and a history stays in place."""

from __future__ import annotations

from collections import deque

import torch

from truelag.injectors._engine.validation import warn
from truelag.injectors._legged.attributes import Path, State, label, rows
from truelag.injectors._legged.columns import in_doubt
from truelag.injectors._legged.history import Place
from truelag.injectors._legged.physics import cannot_sample
from truelag.injectors._legged.sources import CLOCK, MID_EPISODE, Sources

_STEPS = 32  # and no more, because each check waits for a GPU


class Watch:
    """Watch the unknown tensors that are mixed with known ones, and so have been taken for constants.

    That matters in the host's columns if those were `found`, and in the delayed `columns` if those are `sampled`.
    """

    def __init__(self, sources: Sources, columns: list[int], width: int, *, found: bool, sampled: bool) -> None:
        self._errors = {}
        for name in sources.unknown:
            following = sources.following({name})
            if sampled and following.intersection(columns):
                self._errors[name] = cannot_sample([name])
            elif found and following & sources.host:
                self._errors[name] = in_doubt(sources, following & sources.host, width)
        self._num_envs, self._steps = sources.num_envs, 0
        self._recent: deque[dict[Path, torch.Tensor]] = deque(maxlen=3)
        self._warned: set[str] = set()

    def step(self, state: State, places: list[Place], holding: list[torch.Tensor]) -> None:
        """Check one policy step. `holding` says for each place which environments have their newest frame in it."""
        self._steps += 1
        if self._steps > _STEPS:
            return
        clock = state.get(CLOCK, torch.tensor(MID_EPISODE))
        self._check_constants(state, clock > 1)
        for place, holds in zip(places, holding):
            name = label(place.path)
            if not place.refilled and name not in self._warned and (~holds & (clock >= MID_EPISODE)).any():
                self._warned.add(name)
                warn(
                    f"self.{name} is not delayed at every step, because its newest frame is not always in one place. "
                    "Shift it by one frame at each step, in place of moving an index."
                )

    def _check_constants(self, state: State, running: torch.Tensor) -> None:
        """Raise an error if a tensor changes twice running within an episode. A constant may be drawn anew at times."""
        attributes = {name.split(".")[0] for name in self._errors}
        tensors = rows({name: state[name] for name in attributes}, self._num_envs)
        self._recent.append({path: tensor.clone() for path, tensor in tensors.items() if label(path) in self._errors})
        for path in self._recent[-1]:
            values = [step[path].reshape(self._num_envs, -1) for step in self._recent if path in step]
            if (
                len(values) == self._recent.maxlen
                and (torch.stack(values).ne(values[1]).any(2)[::2].all(0) & running).any()
            ):
                raise self._errors[label(path)]
