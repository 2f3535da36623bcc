"""Give the kernels the shared rules, as Warp functions whose C code is traced from `rules`.

Every option is an argument at run time, so one compiled module serves all lines.
"""

import functools
from types import SimpleNamespace
from typing import Any, Callable, Optional

import warp as wp

from truelag.injectors._engine import rules
from truelag.injectors._engine.fused.tracing import DOUBLE, FLOAT, INT, Code, Symbol, Table
from truelag.injectors._engine.interpolating_buffer import InterpolatingBuffer
from truelag.injectors._engine.random_draws import EpisodeDraws

Ints: Any = wp.array(dtype=wp.int64)
Floats: Any = wp.array(dtype=wp.float32)
Doubles: Any = wp.array(dtype=wp.float64)

_C_TYPES = {wp.int64: INT, wp.float32: FLOAT, wp.float64: DOUBLE}


@wp.struct
class Replay:
    """Hold the arguments of the rules, and each environment's episode."""

    env_keys: Ints  # this and the next five have one entry for each environment
    resets: Ints
    recordings: Ints
    offsets: Ints
    scales: Floats
    offsets_s: Floats
    layouts: Ints  # the fields of each recording's `TraceLayout` in turn
    shifts: Ints
    lags: Ints  # of each row of the trace table, as recorded
    delays: Floats  # the same in steps, to be randomised
    ranges: Doubles  # the ends of the scale and of the offset; then 1 if they apply, or 0 to replay as recorded
    is_drawn: wp.int64
    max_lag: wp.int64
    messages: wp.int64  # the fields of `SendSchedule`
    steps: wp.int64
    thresholds: Ints  # the fields of `Starts`
    focus_recordings: Ints
    focus_positions: Ints
    focus_limit: wp.int64
    steps_per_second: wp.float64  # the fields of `Limits`
    lost_above: wp.float64
    longest: wp.float64


def _to_c(rule: Callable[[Any, Any, Symbol, Symbol], Optional[Symbol]]) -> str:
    """Return the C code of a rule, as the body of a Warp function of `replay`, `env` and `step`."""
    code, fields = Code(), {}
    for name, kind in Replay.cls.__annotations__.items():  # type: ignore[attr-defined]
        make, dtype = (Symbol, kind) if isinstance(kind, type) else (Table, kind.dtype)
        fields[name] = make(code, f"replay.{name}", _C_TYPES[dtype])
    result = rule(code, SimpleNamespace(**fields), Symbol(code, "env", INT), Symbol(code, "step", INT))
    if result is not None:
        code.returns(result)
    return str(code)


def _fields(replay: Any, kind: Any) -> Any:
    """Return a named tuple of this kind, filled from the fields of `replay` that have the same names."""
    return kind(*(getattr(replay, name) for name in kind._fields))


def _layout(replay: Any, recording: Symbol) -> rules.TraceLayout:
    count = len(rules.TraceLayout._fields)
    return rules.TraceLayout(*(replay.layouts[recording * count + field] for field in range(count)))


def _start_episode(code: Any, replay: Any, env: Symbol, step: Symbol) -> None:
    """Draw a new episode for an environment, which begins in this step."""
    ranges = [(replay.ranges[low], replay.ranges[low + 1]) for low in (0, 2)]
    draws = EpisodeDraws(replay.env_keys[env], replay.resets[env])
    episode = rules.draw_episode(code, draws, _fields(replay, rules.Starts), ranges, replay.scales)
    replay.recordings[env], replay.scales[env], replay.offsets_s[env] = episode.recording, episode.scale, episode.offset
    layout = _layout(replay, episode.recording)
    replay.offsets[env] = rules.start_offset(layout, episode.position, replay.is_drawn, step)


def _lag(units_per_step: int, code: Any, replay: Any, env: Symbol, step: Symbol) -> Any:
    """Return the lag of the message that an environment sends in this step, or -1 if it is lost."""
    layout = _layout(replay, replay.recordings[env])
    tick = (replay.offsets[env] + rules.distance(layout, step)) // layout.tick
    row, limits = rules.trace_row(code, layout, replay.shifts, tick), _fields(replay, rules.Limits)
    drawn = replay.scales[env], replay.offsets_s[env]
    randomised = code.cast(rules.randomised_lag(code, limits, units_per_step, replay.delays[row], *drawn), replay.lags)
    return code.where(replay.ranges[4] > 0, randomised.clip(None, replay.max_lag), replay.lags[row])


@wp.func_native(_to_c(_start_episode))
def start_episode(replay: Replay, env: int, step: wp.int64): ...


@wp.func_native(_to_c(functools.partial(_lag, 1)))
def lag_in_steps(replay: Replay, env: int, step: wp.int64) -> wp.int64: ...


@wp.func_native(_to_c(functools.partial(_lag, InterpolatingBuffer.UNITS_PER_STEP)))
def lag_in_units(replay: Replay, env: int, step: wp.int64) -> wp.int64: ...


@wp.func_native(_to_c(lambda code, replay, env, step: rules.is_due(replay.messages, replay.steps, step)))
def is_due(replay: Replay, env: int, step: wp.int64) -> wp.bool: ...


@wp.func_native(_to_c(lambda code, replay, env, step: rules.message_index(replay.messages, replay.steps, step)))
def message_index(replay: Replay, env: int, step: wp.int64) -> wp.int64: ...
