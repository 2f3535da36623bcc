"""Choose the channels and options that delay a whole task, and describe the ages that its policy will meet."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace
from typing import Literal, Mapping, NamedTuple, Sequence

import numpy as np

from truelag.core.chain import ACTION, OBSERVATION
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, TruelagWarning
from truelag.core.files import PathLike, printable
from truelag.core.mix import Mix
from truelag.core.profile import Profile
from truelag.core.stream import Floats
from truelag.core.training.advice import MAX_ADDED_NS, Advice, advise, line_offset
from truelag.core.training.control_loop import control_loop
from truelag.core.units import SECOND, format_duration, to_ns
from truelag.injectors._common import Options, check_options
from truelag.injectors._engine.config import Ranges
from truelag.injectors._engine.validation import check_dt, check_int
from truelag.injectors.delay_line import DelayLine

Stepping = Literal["physics", "policy", "interpolated"]
"""When a line is stepped: in each physics step, or in each policy step without or with `interpolate`."""

_STEPPING = {
    "physics": "at each physics step of {}",
    "policy": "rounded up to policy steps of {}",
    "interpolated": "interpolated between policy steps of {}",
}
_TIMING_OPTIONS = ("seed", "start", "focus", "max_delay", "scale", "offset")  # the others do not change an age
_KEYWORDS = ("include", "exclude", "physics_step", "inference", "dead_time")  # of delay_task
_EPISODES = 512  # with 128, the p99 of real Wi-Fi was up to a quarter off
_EPISODE_S = 20.0  # as in the walking tasks of both simulators
_MAX_STEPS = 5000
_TYPICAL_STEP_S = 0.02


class Ages(NamedTuple):
    """Hold ages in seconds, with a row for each step and a column for each episode."""

    observation: Floats  # at each policy step, since the state that the policy gets was sampled
    action: Floats  # at each physics step, since the policy step of the action that the actuators apply
    loop: Floats  # at each physics step, since the state behind that action was sampled


class TaskPlan(NamedTuple):
    """Hold what delays a task. A direction with no channel is not delayed."""

    channels: dict[str, str]  # the channels' names, by direction
    options: Options  # for every line
    advice: Advice
    source: str  # the profile's path, or words for one that has none

    def describe(
        self,
        physics_dt: float,
        decimation: int,
        *,
        observation: Stepping = "physics",
        action: Stepping = "physics",
        terms: Mapping[str, Sequence[str]] | None = None,
    ) -> str:
        """Return lines to print: what was chosen, the ages that it gives, and what the user should act on.

        `terms` are the names of the delayed terms, by direction.
        """
        ages = self.replay(physics_dt, decimation, observation=observation, action=action)
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        lines = [f"truelag: replaying {self.source} with {options}"]
        for direction, stepping in ((OBSERVATION, observation), (ACTION, action)):
            step_s = physics_dt * (1 if stepping == "physics" else decimation)
            how = _STEPPING[stepping].format(format_duration(step_s))
            lines.append(f"  {direction}: {self._choice(direction, how, (terms or {}).get(direction, ()))}")
        lines += [f"  {line}" for line in (*_age_table(ages, physics_dt, decimation), *self._notes())]
        return "\n".join(map(printable, lines))

    def replay(self, physics_dt: float, decimation: int, *, observation: Stepping, action: Stepping) -> Ages:
        """Return the ages in some episodes, by sending the time through lines like the task's own."""
        dt, decimation = check_dt(physics_dt, "The physics step"), check_int(decimation, "decimation", 1)
        policy_steps = max(round(min(_EPISODE_S / dt, _MAX_STEPS) / decimation), 1)
        times = np.arange(policy_steps * decimation) * dt
        now = np.broadcast_to(times[:, None], (len(times), _EPISODES))
        sampled = self._delayed(OBSERVATION, observation, now, dt, decimation)[::decimation]
        sent = np.stack([now[::decimation], sampled], axis=-1).repeat(decimation, axis=0)
        applied = self._delayed(ACTION, action, sent, dt, decimation)
        return Ages(now[::decimation] - sampled, now - applied[..., 0], now - applied[..., 1])

    def _delayed(self, direction: str, stepping: Stepping, values: Floats, dt: float, decimation: int) -> Floats:
        """Return what has arrived in each physics step, given the value to send in each."""
        if direction not in self.channels:
            return values
        stride = 1 if stepping == "physics" else decimation
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TruelagWarning)  # the task's own lines give them
            line = DelayLine(
                _without_kind(self.advice.loop.channels[direction]),
                _EPISODES,
                dt * stride,
                send_every=decimation // stride if direction == ACTION else 1,
                env_offset=0,
                interpolate=stepping == "interpolated" or bool(self.options.get("interpolate")),
                **{name: self.options[name] for name in _TIMING_OPTIONS if name in self.options},
            )
        return np.stack([line.step(value) for value in values[::stride]]).repeat(stride, axis=0)

    def _choice(self, direction: str, how: str, terms: Sequence[str]) -> str:
        """Return the words for how one direction is delayed."""
        if direction in self.channels:
            return f"channel {self.channels[direction]!r}, {how}{': ' * bool(terms)}{', '.join(terms)}"
        (only,) = self.advice.loop.channels.values()
        reason = "is the whole round trip" if only.kind == "round_trip" else "is the loop's only one"
        return f"not delayed, since channel {only.name!r} {reason}"

    def _notes(self) -> list[str]:
        """Return the advice's notes, with the warnings first."""
        findings = [finding for _, finding in self.advice.notes(_as_arguments)]
        warned = [self.advice.watchdog(), *(one.message for one in findings if one.severity == "warning")]
        others = [one.message for one in findings if one.severity != "warning"]
        return [*(f"warning: {text}" for text in warned if text), *(f"note: {text}" for text in others)]


def plan_task(
    profile: PathLike | Profile,
    options: Mapping[str, object],
    *,
    inference: float | None = None,
    dead_time: float | None = None,
) -> TaskPlan:
    """Return what `truelag export` recommends for a profile. The user's `options` of DelayLine override its own.

    `inference` and `dead_time` are seconds that the profile lacks. They are added to `offset`, also to the user's.
    """
    given = check_options(options, "delay_task", also=_KEYWORDS)
    parts = {"inference": inference, "dead_time": dead_time}
    added_ns = {part: _added_ns(part, seconds) for part, seconds in parts.items() if seconds is not None}
    if isinstance(profile, Profile):
        loaded, source = profile, "a profile"
    elif isinstance(profile, (str, os.PathLike)):
        loaded, source = Profile.load(profile), os.fspath(profile)
    else:
        raise TruelagError(f'delay_task takes a profile or its path, like "lab.json", not {profile!r}.')
    advice = advise(control_loop(loaded), added_ns)
    chosen = {**advice.replay_options, **given}
    if "offset" in given:
        chosen["offset"] = line_offset(advice.loop, added_ns, Ranges().updated(None, given["offset"]).offset)
    if given.get("start") is not None and "focus" not in given:  # both choose where episodes begin
        chosen.pop("focus", None)
    for channel in advice.loop.channels.values():
        check_values(channel, chosen)
    return TaskPlan(advice.loop.names(), chosen, advice, source)


def check_values(channel: Channel, options: Options) -> None:
    """Refuse options that no line would take, before the simulator has started."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TruelagWarning)  # the task's own lines give them
        DelayLine(_without_kind(channel), 1, _TYPICAL_STEP_S, **options)


def _added_ns(part: str, seconds: float) -> int:
    amount_ns = to_ns(seconds, part, min_ns=0)
    if amount_ns > MAX_ADDED_NS:
        raise TruelagError(f"{part} is in seconds, like 0.005, and at most {MAX_ADDED_NS // SECOND}, not {seconds!r}.")
    return amount_ns


def _as_arguments(parts: list[str]) -> str:
    return ", ".join(f"{part}=0.005" for part in parts) + " (in seconds)"


def _without_kind(channel: Channel) -> Channel:
    """Return a copy that is not labelled a round trip, so that its line cannot count as replaying one twice."""
    if isinstance(channel, Mix):
        bare: Channel = replace(channel, mixed=tuple((share, _without_kind(part)) for share, part in channel.parts))
    else:
        bare = channel
    return replace(bare, kind=None).with_siblings(channel.siblings)


def _age_table(ages: Ages, physics_dt: float, decimation: int) -> list[str]:
    """Return the lines of a table of each age's median, 99th percentile and maximum."""
    title = f"age in {_EPISODES} episodes of {format_duration(len(ages.action) * physics_dt)}"
    rows = [[title, "p50", "p99", "longest"]]
    for name, values in zip(("observation, at the policy", "action, at the actuators", "whole loop"), ages):
        ranked = np.sort(values, axis=None)
        picked = (ranked[int(share * (len(ranked) - 1))] for share in (0.5, 0.99, 1))  # ages that really occur
        rows.append([name, *(format_duration(round(float(age_s), 6)) for age_s in picked)])
    lines = [f"{name:<32}{p50:>9}{p99:>9}{longest:>9}" for name, p50, p99, longest in rows]
    if decimation > 1:
        held = format_duration(physics_dt * (decimation - 1))
        lines.append(f"An action is held until the next, so even with no delay its age reaches {held}.")
    return lines
