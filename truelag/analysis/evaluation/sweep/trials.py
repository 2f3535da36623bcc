"""Call a user's policy once under one timing. This is all that a worker process runs."""

from __future__ import annotations

import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.evaluation.user_code import call_user_code, import_user_module
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.profile import Profile

BUILT_IN = "cartpole"
SCALE, DELAY = "scale", "delay_s"
_DIRECTIONS = ("action", "observation")


class Trial(NamedTuple):
    """Identify one call of a policy."""

    policy: str
    axis: str
    level: float
    seed: int


class _TrackedProfile(Profile):
    """Note which of a profile's channels the policy reads."""

    read: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Channel:
        self.read |= {name}
        return super().__getitem__(name)


def run_trial(trial: Trial, profile_path: Path, channel: str) -> tuple[int, int]:
    """Return the number of episodes that fell, and the number that ran."""
    profile = _TrackedProfile(_timing(profile_path, channel, trial.axis, trial.level).values())
    where = f"{trial.policy}, with seed {trial.seed} and {trial.axis} {trial.level:g}"
    if trial.policy == BUILT_IN:
        from truelag.analysis.evaluation import cartpole

        both = channel in _DIRECTIONS and set(_DIRECTIONS) <= set(profile)
        action, observation = (profile[name] for name in _DIRECTIONS) if both else (profile[channel], None)
        fell: Any = cartpole.episodes(action, trial.seed, cartpole.ROBOTS // 10, observation)
    else:
        fell = call_user_code(where, _import_policy(trial.policy), profile, trial.seed)
    falls = np.asarray(fell.cpu() if hasattr(fell, "cpu") else fell)
    if falls.dtype != bool or not falls.size:
        raise TruelagError(f"{where}: must return whether it fell, as a bool or an array of them, not {fell!r:.80}.")
    if channel not in profile.read:
        raise TruelagError(
            f"{where}: never read the channel {channel!r} of the profile that it was given, and so met no constant "
            "delay. Use that channel, or name another with --channel."
        )
    return int(falls.sum()), falls.size


def source_of(policy: str) -> str:
    """Return a digest of the policy's own file, by which to tell that it has changed."""
    if policy == BUILT_IN:
        return ""
    path = getattr(sys.modules.get(getattr(_import_policy(policy), "__module__", "")), "__file__", None)
    return hashlib.sha256(Path(path).read_bytes()).hexdigest() if path else ""


@functools.cache
def _timing(path: Path, channel: str, axis: str, level: float) -> Profile:
    """Return a trial's profile. A constant delay is on `channel` alone, so that it is all that the policy meets."""
    profile = _load_profile(path)
    if axis == SCALE:
        return profile.scaled(level, stalls=True)
    return Profile.from_delays({name: [level if name == channel else 0] for name in profile}, period=1)


_load_profile = functools.cache(Profile.load)


@functools.cache
def _import_policy(policy: str) -> Callable[[Profile, int], Any]:
    """Import the function that `module:function` or `file.py:function` names."""
    place, _, name = policy.rpartition(":")
    if not (place and name):
        raise TruelagError(f"--policy {policy}: write it as module:function or file.py:function, or {BUILT_IN}.")
    imported = import_user_module(place, f"--policy {policy}")
    function = getattr(imported, name, None)
    if not callable(function):
        raise TruelagError(f"--policy {policy}: {place} has no function {name!r}. It should take a profile and a seed.")
    return function  # type: ignore[no-any-return]
