"""Replay timing into legged_gym, and into Humanoid-Gym and unitree_rl_gym, which derive from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

from truelag.core.errors import TruelagError
from truelag.injectors._engine.validation import warn
from truelag.injectors._timing import Timing, age_column

if TYPE_CHECKING:
    from truelag.injectors._legged.observations import DelayedObservations
    from truelag.injectors._legged.physics import PhysicsSampler

__all__ = ["ReplayTimingMixin"]

_DELAY_WORDS = frozenset(("delay", "lag", "latency"))


class ReplayTimingMixin:
    """Delay a legged_gym environment's actions at the physics step, and its observations before noise and history.

    Put the mixin first among the environment's bases, and give the configuration a class `timing` with:

        profile: a profile, or its path.
        action, observation: the name of a channel, for either or both.
        physics_step: whether to sample observations at each physics step, and not at each policy step.
        columns: the columns of `obs_buf` to delay. By default, those that are found to come from the robot.
        also_delay, never_delay: the names of other tensors that are, or are not, to get the delayed columns.
        any options of `DelayLine`.
    """

    cfg: Any
    device: Any
    num_envs: int
    obs_buf: Any
    _delayed_observations: DelayedObservations | None = None
    _physics_sampler: PhysicsSampler | None = None
    _torques_checked = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        before = cls.__mro__[: cls.__mro__.index(ReplayTimingMixin)]
        for base in before:
            if not issubclass(base, ReplayTimingMixin) and "_compute_torques" in vars(base):
                raise TruelagError(f"{cls.__name__} must list ReplayTimingMixin before {base.__name__}.")

    def _init_buffers(self) -> None:
        super()._init_buffers()  # type: ignore[misc]
        entry: Any = getattr(self.cfg, "timing", None)
        if not isinstance(entry, Mapping):
            entry = {name: getattr(entry, name) for name in dir(entry) if not name.startswith("_")}
        entry = dict(entry)
        also_delay, never_delay = _pop_names(entry, "also_delay"), _pop_names(entry, "never_delay")
        timing = Timing.read(entry, seed=max(getattr(self.cfg, "seed", 0), 0), may_wait=True)
        # Isaac Gym's own copy of dt is a float32, by which 5 ms would be slightly more than one step.
        dt, steps = self.cfg.sim.dt, self.cfg.control.decimation
        self.lines = timing.lines(self.num_envs, dt * steps, steps, physics_dt=dt)
        if timing.observation:
            from truelag.injectors._legged.observations import DelayedObservations

            compute = super().compute_observations  # type: ignore[misc]
            self._delayed_observations = DelayedObservations(self, compute, timing, also_delay, never_delay)
            self._physics_sampler = self._delayed_observations.sampler
        self._applied = self._sampled = self._observed = 0  # calls in the current policy step
        _warn_of_own_delay(getattr(self.cfg, "domain_rand", None))

    def age(self, name: str) -> Any:
        """Return the age in seconds of the "action" or "observation", shape (num_envs, 1), for a privileged critic."""
        return age_column(self.lines, name, self.device)

    def step(self, actions: Any) -> Any:
        self._applied = self._sampled = self._observed = 0
        if self._physics_sampler:
            self._physics_sampler.receive()  # after a reset from outside a step, the episode starts from this state
        result = super().step(actions)  # type: ignore[misc]
        steps = self.cfg.control.decimation
        passed = {
            "action": self._applied == steps,
            "observation": self._observed and (self._sampled == steps or not self._physics_sampler),
        }
        if not all(passed[name] for name in self.lines):
            raise TruelagError(
                f"{type(self).__name__} bypasses ReplayTimingMixin in _compute_torques, post_physics_step or "
                "compute_observations. Put the mixin in a class of its own above yours: "
                "class Delayed(ReplayTimingMixin, Yours)."
            )
        return result

    def _compute_torques(self, actions: Any) -> Any:
        self._sample_physics_step()
        self._applied += 1
        compute = super()._compute_torques  # type: ignore[misc]
        if "action" not in self.lines:
            return compute(actions)
        arrived = self.lines["action"].step(actions)
        if not self._torques_checked:
            from truelag.injectors._legged.actions import check_torques

            self._torques_checked = True
            check_torques(self, compute, arrived)
        return compute(arrived)

    def post_physics_step(self) -> Any:
        self._sample_physics_step()  # before pushes and resets write the root state
        return super().post_physics_step()  # type: ignore[misc]

    def compute_observations(self) -> None:
        if self._delayed_observations:
            self._delayed_observations.compute(advance=not self._observed)
        else:
            super().compute_observations()  # type: ignore[misc]
        self._observed += 1

    def reset_idx(self, env_ids: Any) -> None:
        super().reset_idx(env_ids)  # type: ignore[misc]
        if len(env_ids):
            self.lines.reset(env_ids)

    def _sample_physics_step(self) -> None:
        """Send the state if a physics step has passed. There is no hook after one, so the next hook does this."""
        if self._physics_sampler and self._sampled < self._applied:
            self._sampled += 1
            self._physics_sampler.send()


def _pop_names(entry: dict[str, Any], option: str) -> list[str]:
    """Remove an option that lists tensors from `cfg.timing`, and return their names."""
    names = entry.pop(option, [])
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise TruelagError(f'cfg.timing.{option} must be a list of names, such as ["history"], not {names!r}.')
    return list(names)


def _warn_of_own_delay(domain_rand: Any) -> None:
    """Warn if the repository delays actions or observations too."""
    settings = {name: getattr(domain_rand, name) for name in dir(domain_rand) if not name.startswith("_")}
    switches = {
        name: value
        for name, value in settings.items()
        if name == "action_delay" or (isinstance(value, bool) and _DELAY_WORDS.intersection(name.split("_")))
    }
    # Beside add_lag, randomize_lag_timesteps is not a switch of its own.
    qualifiers = tuple(name.replace("add_", "randomize_", 1) for name in switches if name.startswith("add_"))
    switches = {name: value for name, value in switches.items() if not name.startswith(qualifiers)}
    remedies = [
        f"set domain_rand.{name} = {False if value is True else 0}" for name, value in switches.items() if value
    ]
    if "dynamic_randomization" in settings and "action_delay" not in settings:  # Humanoid-Gym before it had a switch
        remedies.append("remove the random blend with the last action from the environment's step")
    if remedies:
        warn(f"The repository's own delay is on, and adds to cfg.timing's. To turn it off, {' and '.join(remedies)}.")
