"""Replace the robot's columns of the newest frame by those that have arrived."""

from __future__ import annotations

from typing import Any, Callable, Collection

import torch

from truelag.core.errors import TruelagError
from truelag.injectors._engine.validation import warn
from truelag.injectors._legged.attributes import State, label
from truelag.injectors._legged.columns import as_code, as_names, checked, given_columns, no_sensors, robot_columns
from truelag.injectors._legged.dry_run import DryRun, same_random_numbers
from truelag.injectors._legged.history import OBS_BUF, Copies, Place, find_obstacle, later_columns
from truelag.injectors._legged.physics import SENSORS, PhysicsSampler
from truelag.injectors._legged.sources import Sources
from truelag.injectors._legged.watch import Watch
from truelag.injectors._timing import Timing, age_column


class DelayedObservations:
    """Delay what `compute`, the repository's `compute_observations`, gives the policy.

    The layout is found at the first call, because the method may read attributes that only a step creates.
    """

    def __init__(
        self,
        env: Any,
        compute: Callable[[], None],
        timing: Timing,
        also_delay: Collection[str],
        never_delay: Collection[str],
    ) -> None:
        self._env, self._compute, self._line = env, compute, env.lines["observation"]
        self._also, self._never = set(also_delay), set(never_delay)
        frames = getattr(getattr(env.cfg, "env", None), "frame_stack", 1)  # set in Humanoid-Gym
        self._width = env.obs_buf.shape[1] // frames
        self._given = None if timing.columns is None else given_columns(timing.columns, frames, self._width)
        if self._given is None and not any(isinstance(getattr(env, name, None), torch.Tensor) for name in SENSORS):
            raise no_sensors()
        self.sampler = PhysicsSampler(env, self._line) if timing.physics_step else None
        self._run: DryRun | None = None  # stays None where only the finished obs_buf can be delayed
        self._places: list[Place] = []  # the first is the delayed columns of obs_buf
        self._watch: Watch

    def compute(self, *, advance: bool) -> None:
        """Compute the observations, and delay them. `advance` says that a policy step has passed."""
        env, state = self._env, vars(self._env)
        if not self._places:
            with same_random_numbers(env.device):
                self._find_layout()
        frame = self._places[0]
        if self._run is None:
            self._compute()
            frame.write(state, self._line.step(frame.read(state), advance=advance))
            return
        quiet = self._run(state)
        present = frame.read(quiet)
        arrived = self._receive(self._run, present, advance=advance)  # first, because the method may read the age
        holding = [place.holds(quiet, present) for place in self._places[1:]]
        if advance:
            self._watch.step(state, self._places[1:], holding)
        self._compute()
        _exchange(frame, state, present, arrived)
        for place, holds in zip(self._places[1:], holding):
            old = present[:, place.origins]
            _exchange(place, state, old, torch.where(holds[:, None], arrived[:, place.origins], old))

    def _receive(self, run: DryRun, present: torch.Tensor, *, advance: bool) -> Any:
        if not self.sampler:
            return self._line.step(present, advance=advance)
        env = self._env
        arrived = self._places[0].read(run({**vars(env), **self.sampler.sensors()}))
        # legged_gym observes a reset robot with its last episode's velocities. With no delay, so does this.
        return torch.where(age_column(env.lines, "observation", env.device) == 0, present, arrived)

    def _find_layout(self) -> None:
        try:
            self._probe()
        except (TruelagError, Warning):
            raise
        except Exception as error:  # the repository's code may raise anything
            self._fall_back(f"raised {error!r} when truelag tried it on other states", "Any history is not checked.")

    def _probe(self) -> None:
        given, run = self._given, DryRun(self._env, self._compute)
        sources = Sources(run, vars(self._env), self._never)
        columns = robot_columns(sources, self._width) if given is None else checked(sources, given, self._width)
        if not columns:
            self._fall_back("puts only earlier frames in cfg.timing.columns")
            return
        if self.sampler:
            self.sampler.choose(sources.sensors_of(columns))
        copies = Copies(run, sources, columns)
        holders = copies.derived | {label(place.path) for place in copies.places}
        if missing := self._also - holders:
            raise TruelagError(
                f"cfg.timing.also_delay has {as_names(missing)}, in which compute_observations puts none of the "
                f"delayed columns. It puts them in {as_names({'obs_buf', *holders})}."
            )
        chosen = {"obs_buf", *sources.memory, *self._also} - self._never
        others = {name for name in holders - chosen - self._never if "priv" not in name and "critic" not in name}
        if obstacle := find_obstacle(run, sources, columns, copies, chosen):
            late = later_columns(run, sources, columns).difference(given or ())
            left = [f"Columns {as_code(late, self._width)} hold their history: add those too."] if late else []
            left += [f"No delay reaches {as_names(others | self._also)}."] if others | self._also else []
            self._fall_back(obstacle, *left)
            return
        _warn_of_undelayed(others - copies.derived, (others | self._also) & copies.derived)
        self._watch = Watch(sources, columns, self._width, found=given is None, sampled=bool(self.sampler))
        self._run = run
        self._places = [self._frame(columns), *(place for place in copies.places if label(place.path) in chosen)]

    def _fall_back(self, obstacle: str, *remarks: str) -> None:
        """Delay the given columns of the finished `obs_buf`, or raise an error if there are none."""
        problem = f"The delay cannot come before noise and history, because compute_observations {obstacle}."
        if self._given is None or self.sampler:
            raise TruelagError(
                f"{problem} To delay the finished obs_buf instead, list the robot's columns in cfg.timing.columns, "
                "and leave out physics_step."
            )
        warn(" ".join((problem, "cfg.timing.columns of the finished obs_buf are delayed instead.", *remarks)))
        self._places = [self._frame(self._given)]

    def _frame(self, columns: list[int]) -> Place:
        device = self._env.device
        return Place(OBS_BUF, torch.tensor(columns, device=device), torch.arange(len(columns), device=device))


def _exchange(place: Place, state: State, old: torch.Tensor, new: torch.Tensor) -> None:
    """Put `new` in place of `old`, and keep any noise that was added. This is exact with no delay, or no noise."""
    held = place.read(state)
    place.write(state, torch.where(new == old, held, held - old + new))


def _warn_of_undelayed(copied: set[str], derived: set[str]) -> None:
    """Warn of tensors outside `obs_buf` that hold copies of the delayed columns, or values derived from them."""
    otherwise = "List the others in cfg.timing.never_delay."
    if copied:
        warn(
            f"The robot's columns are also in {as_names(copied)}, without delay. List those that the policy reads, "
            f"as in cfg.timing.also_delay = {sorted(copied)}. {otherwise}"
        )
    if derived:
        warn(
            f"Values computed from the robot's state are in {as_names(derived)}, without delay. Compute those that the "
            f"policy reads from obs_buf, after super().compute_observations() in the delayed class. {otherwise}"
        )
