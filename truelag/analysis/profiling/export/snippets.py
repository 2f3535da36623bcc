"""Write a recommendation as code to paste into each simulator: a replay, and a range for its built-in delay."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from truelag.core.chain import ACTION, OBSERVATION

_TOLERANCE = 1e-6  # of a step
_NEVER = 1_000_000_000  # physics steps; mjlab draws a lag at a reset, and then again after this many
_ROBOT_TERMS = '("base_ang_vel", "projected_gravity", "joint_pos", "joint_vel"):  # each term from the robot'


class Replay(NamedTuple):
    """Describe what an adapter is to replay."""

    path: str
    channels: Mapping[str, str]  # the channels' names, by direction
    options: Mapping[str, Any]  # DelayLine's, the same for every line
    task_arguments: Mapping[str, float] | None  # for `delay_task`, or None if it would choose other channels


class BuiltIn(NamedTuple):
    """Hold a range of delays as the settings of a simulator's own actuator delay."""

    usage: str
    settings: Mapping[str, float | str]


class Simulator(NamedTuple):
    """Describe a simulator that has an adapter."""

    title: str
    replay: Callable[[Replay], list[str]]
    usual_dt: float | None = None  # a common physics step, for one that has a built-in delay
    built_in: Callable[[float, float, float], BuiltIn] | None = None  # from the range's ends and the physics step


def format_arguments(options: Mapping[str, Any]) -> str:
    """Return keyword arguments as they are written in a call."""
    return ", ".join(f"{key}={_literal(value)}" for key, value in options.items())


def _literal(value: object) -> str:
    """Return a value as Python code, on one line. A text cannot end its quotes or control a terminal."""
    text = repr(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in value else text


def _timing(replay: Replay) -> str:
    return f"timing = dict({format_arguments(replay.options)})"


def _task_lines(replay: Replay, module: str, cfg: str) -> list[str] | None:
    """Return the one call that delays a task in mjlab or Isaac Lab, if that replays these channels."""
    if replay.task_arguments is None:
        return None
    arguments = filter(None, (cfg, _literal(replay.path), format_arguments(replay.task_arguments)))
    return [f"from truelag.injectors.{module} import delay_task", f"delay_task({', '.join(arguments)})"]


def _term_lines(replay: Replay, module: str, action: str, terms: str) -> list[str]:
    """Return the lines that delay single terms. `action` is the action term, and `terms` a dict of the observations."""
    calls = {name: f"{_literal(replay.path)}, {_literal(channel)}" for name, channel in replay.channels.items()}
    lines = [f"from truelag.injectors.{module} import {', '.join(f'delay_{name}' for name in sorted(calls))}"]
    lines.append(_timing(replay))
    if ACTION in calls:
        lines.append(f"{action} = delay_action({action}, {calls[ACTION]}, **timing)")
    if OBSERVATION in calls:
        delayed = f"delay_observation(terms[name], {calls[OBSERVATION]}, physics_step=True, **timing)"
        lines += [f"terms = {terms}", f"for name in {_ROBOT_TERMS}", f"    terms[name] = {delayed}"]
    return lines


def _mjlab(replay: Replay) -> list[str]:
    names = ('cfg.actions["joint_pos"]', 'cfg.observations["actor"].terms')
    return _task_lines(replay, "mjlab", "cfg") or _term_lines(replay, "mjlab", *names)


def _isaaclab(replay: Replay) -> list[str]:
    names = ("self.actions.joint_pos", "vars(self.observations.policy)")
    lines = _task_lines(replay, "isaaclab", "self") or _term_lines(replay, "isaaclab", *names)
    return ["# At the end of the configuration's __post_init__", *lines]


def _loading(replay: Replay, module: str, names: str) -> tuple[list[str], dict[str, str]]:
    """Return the opening lines for an adapter that takes channels, and the code for each direction's channel."""
    lines = [
        "from truelag import Profile",
        f"from truelag.injectors.{module} import {names}",
        f"profile = Profile.load({_literal(replay.path)})",
        _timing(replay),
    ]
    return lines, {name: f"profile[{_literal(channel)}]" for name, channel in replay.channels.items()}


def _mujoco(replay: Replay) -> list[str]:
    lines, channels = _loading(replay, "mujoco", "Sensor, Stepper")
    sensor = f"{channels[OBSERVATION]}, " if OBSERVATION in channels else ""
    action = f"action={channels[ACTION]}, " if ACTION in channels else ""
    return [
        *lines,
        f'sensors = {{"state": Sensor({sensor}read=lambda data: [*data.qpos, *data.qvel])}}',
        f"stepper = Stepper(model, data, policy, period=0.02, sensors=sensors, {action}**timing)",
    ]


def _wrapper(module: str, replay: Replay) -> list[str]:
    lines, channels = _loading(replay, module, "ReplayTiming")
    given = ", ".join(f"{name}={channel}" for name, channel in channels.items())
    return [*lines, f"env = ReplayTiming(env, {given}, interpolate=True, **timing)"]


def _jax(replay: Replay) -> list[str]:
    lines, channels = _loading(replay, "jax", "DelayLine")
    every = {OBSERVATION: "", ACTION: "send_every=decimation, interpolate=True, "}  # states are not blended
    made = [
        f"{name}_line = DelayLine({channel}, physics_dt, {every[name]}**timing)" for name, channel in channels.items()
    ]
    return [*lines, *made]


def _legged_gym(replay: Replay) -> list[str]:
    fields = {"profile": replay.path, **replay.channels, **replay.options}
    fields.update({"physics_step": True} if OBSERVATION in replay.channels else {})
    return [
        "from truelag.injectors.legged_gym import ReplayTimingMixin  # list it first among the environment's bases",
        "class timing:  # in the configuration",
        *(f"    {key} = {_literal(value)}" for key, value in fields.items()),
    ]


def _steps(low_s: float, high_s: float, dt: float) -> tuple[int, int]:
    """Return the narrowest range of whole steps that covers a range of seconds."""
    return math.floor(low_s / dt + _TOLERANCE), math.ceil(high_s / dt - _TOLERANCE)


def _isaaclab_range(low_s: float, high_s: float, dt: float) -> BuiltIn:
    settings = dict(zip(("min_delay", "max_delay"), _steps(low_s, high_s, dt)))
    return BuiltIn(f"DelayedPDActuatorCfg(..., {format_arguments(settings)})", settings)


def _mjlab_range(low_s: float, high_s: float, dt: float) -> BuiltIn:
    """Return settings that keep one lag for each episode. By default mjlab draws another in every step."""
    low, high = _steps(low_s, high_s, dt)
    settings = {
        "delay_min_lag": low,
        "delay_max_lag": high,
        "delay_update_period": _NEVER,
        "delay_per_env_phase": False,
    }
    return BuiltIn(f"BuiltinPositionActuatorCfg(..., {format_arguments(settings)})", settings)


def _mujoco_range(low_s: float, high_s: float, dt: float) -> BuiltIn:
    """Return an actuator with room for the longest delay, and the line that draws one for an episode."""
    settings: dict[str, float | str] = {"delay": high_s, "nsample": _steps(low_s, high_s, dt)[1] + 2, "interp": "zoh"}
    attributes = " ".join(f'{key}="{value}"' for key, value in settings.items())
    draw = f"model.actuator_delay[:] = np.random.uniform({low_s}, {high_s})  # at each reset"
    return BuiltIn(f"<position ... {attributes}/>\n{draw}", settings)


SIMULATORS = {
    "isaaclab": Simulator("Isaac Lab", _isaaclab, 0.005, _isaaclab_range),
    "mjlab": Simulator("mjlab", _mjlab, 0.005, _mjlab_range),
    "mujoco": Simulator("MuJoCo", _mujoco, 0.002, _mujoco_range),
    "legged_gym": Simulator("legged_gym", _legged_gym),
    "gymnasium": Simulator("Gymnasium", partial(_wrapper, "gymnasium")),
    "playground": Simulator("MuJoCo Playground", partial(_wrapper, "playground")),
    "jax": Simulator("JAX", _jax),
}
