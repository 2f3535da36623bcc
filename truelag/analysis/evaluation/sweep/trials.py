"""Call a user's policy once under one timing. This is all that a worker process runs."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from truelag.analysis.evaluation.checkpoint.sources import Sources, digest
from truelag.analysis.evaluation.scenario import Conditions
from truelag.analysis.evaluation.shared_files import SharedFiles
from truelag.analysis.evaluation.sweep.results import BUILT_IN, SCALE, Result, Trial, to_result
from truelag.analysis.evaluation.timing import channels_of
from truelag.analysis.evaluation.trial import describe, run_seed
from truelag.analysis.evaluation.user_code import call_user_code, import_user_module
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.files import read_bytes
from truelag.core.profile import Profile

_DIRECTIONS = ("action", "observation")


class Checkpoint(NamedTuple):
    """Hold an exported policy's files, and the pushes and commands of its episodes."""

    sources: Sources
    conditions: Conditions


class Inspection(NamedTuple):
    """Hold what loading a policy shows."""

    digest: str  # by which to tell that the policy has changed
    assumptions: tuple[str, ...] = ()


class Task(NamedTuple):
    """Hold what all the trials of one policy share."""

    policy: str
    profile: Path
    channel: str  # the one that gets the constant delays
    checkpoint: Checkpoint | None = None

    def shared_files(self) -> SharedFiles:
        """Return what a worker needs to check that it has this machine's files."""
        return SharedFiles.of(f"{self.policy} and {self.profile}", Task._digest_files, self)

    def _digest_files(self) -> str:
        """Return a digest of the files that the task names, as this machine has them. It imports nothing."""
        if self.checkpoint:
            own = digest(self.checkpoint.sources).encode()
        else:
            place = self.policy.rpartition(":")[0]
            code = place if place.endswith(".py") else f"{place.replace('.', '/')}.py"
            own = read_bytes(code) if os.path.isfile(code) else b""
        return hashlib.sha256(read_bytes(self.profile) + own).hexdigest()


class _TrackedProfile(Profile):
    """Note which of a profile's channels the policy reads."""

    read: frozenset[str] = frozenset()

    def __getitem__(self, name: str) -> Channel:
        self.read |= {name}
        return super().__getitem__(name)


def run_trial(task: Task, trial: Trial) -> Result:
    """Return what the policy measured."""
    channel = task.channel
    profile = _TrackedProfile(_timing(task, trial.axis, trial.level).values())
    where = f"{trial.policy}, with seed {trial.seed} and {trial.axis} {trial.level:g}"
    returned: Any
    if task.checkpoint:
        returned = run_seed(*task.checkpoint, profile, trial.seed)
    elif trial.policy == BUILT_IN:
        from truelag.analysis.evaluation import cartpole

        both = channel in _DIRECTIONS and set(_DIRECTIONS) <= set(profile)
        action, observation = (profile[name] for name in _DIRECTIONS) if both else (profile[channel], None)
        returned = cartpole.episodes(action, trial.seed, cartpole.ROBOTS // 10, observation)
    else:
        returned = call_user_code(where, _import_policy(trial.policy), profile, trial.seed)
    result = to_result(returned, where)
    if channel not in profile.read:
        raise TruelagError(
            f"{where}: never read the channel {channel!r} of the profile that it was given, and so met no constant "
            "delay. Use that channel, or name another with --channel."
        )
    return result


def inspect_policy(task: Task) -> Inspection:
    """Load a policy. Its digest covers a function's own file, or a checkpoint's files and conditions."""
    if task.checkpoint:
        sources, conditions = task.checkpoint
        both = f"{digest(sources)} {tuple(conditions)}"
        return Inspection(hashlib.sha256(both.encode()).hexdigest(), tuple(describe(sources).assumptions))
    if task.policy == BUILT_IN:
        return Inspection("")
    path = getattr(sys.modules.get(getattr(_import_policy(task.policy), "__module__", "")), "__file__", None)
    return Inspection(hashlib.sha256(Path(path).read_bytes()).hexdigest() if path else "")


@functools.cache
def _timing(task: Task, axis: str, level: float) -> Profile:
    """Return a trial's profile. A constant delay is on `channel` alone, so that it is all that the policy meets."""
    profile, channel = _load_profile(task.profile), task.channel
    if task.checkpoint:
        profile = Profile(channels_of(profile, str(task.profile)).values())
    if axis == SCALE:
        return profile.scaled(level, stalls=True)
    return Profile.from_delays({name: [level if name == channel else 0] for name in profile}, period=1)


_load_profile = functools.cache(Profile.load)


@functools.cache
def _import_policy(policy: str) -> Callable[[Profile, int], Any]:
    """Import the function that `module:function` or `file.py:function` names."""
    place, _, name = policy.rpartition(":")
    if not (place and name):
        raise TruelagError(
            f"--policy {policy}: there is no such file or folder. Give an exported checkpoint, module:function, "
            f"file.py:function, or {BUILT_IN}."
        )
    imported = import_user_module(place, f"--policy {policy}")
    function = getattr(imported, name, None)
    if not callable(function):
        raise TruelagError(f"--policy {policy}: {place} has no function {name!r}. It should take a profile and a seed.")
    return function  # type: ignore[no-any-return]
