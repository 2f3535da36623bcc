"""Provide DelayLine as pure functions of one environment, for `jit`, `vmap` and `scan`.

The outputs equal numpy's for the same seed and index. JAX has only 32 bits by default, so a position is kept as a tick
and a fraction of one. The buffer is simpler than `LatestBuffer`: a ring of messages, a timing wheel of send steps, and
a copy of the output.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, optional_import
from truelag.injectors import _migration
from truelag.injectors._engine import rules
from truelag.injectors._engine.config import Range, ReplayConfig
from truelag.injectors._engine.pickling import PickledJaxLine, added_attributes
from truelag.injectors._engine.random_draws import DRAW_BITS, EpisodeDraws, env_keys
from truelag.injectors._engine.validation import check_int

with optional_import("jax", "truelag.injectors.jax"):
    import jax
    import jax.numpy as jnp

__all__ = ["DelayLine", "State"]


class State(NamedTuple):
    """Hold the state of one environment, as a pytree whose contents are private.

    Checkpoint libraries store the leaves under these field names, so the names are a stored format. S is the shape of
    a message. If a message is a pytree, `ring` and `shown` are too.
    """

    step: Any
    identity: Any  # the environment's random key
    resets: Any
    fresh: Any  # reset, and not stepped since
    ranges: Any  # (2, 2): the low and high ends of the scale and of the offset
    drawn: Any  # (2,): this episode's scale and offset
    recording: Any  # the index of this episode's recording in a mix
    tick: Any  # the position in that recording, in whole ticks
    part: Any  # the rest of the position, in units of `TraceLayout`
    calendar: Any  # (max_lag + 1,): for each coming step, the `sent` of the newest message that arrives in it
    ring: Any  # (rows, *S): the messages in flight
    shown: Any  # S: the output
    sent: Any  # twice the step in which the output was sent, plus 1 unless it is the initial value after a reset


class _Operations:
    """Give the rules their operations on the values of one environment."""

    where, ceil = staticmethod(jnp.where), staticmethod(jnp.ceil)

    def take(self, array: Any, rows: Any) -> Any:
        return array[rows]

    def cast(self, array: Any, like: Any) -> Any:
        return array.astype(like.dtype)

    def count_reached(self, thresholds: Any, values: Any) -> Any:
        return (values >= thresholds).sum(dtype=thresholds.dtype)


_JAX: Any = _Operations()


class DelayLine:
    """Delay one environment's messages. The arguments are those of `truelag.injectors.DelayLine`.

    A line holds only constants, so close over it in traced functions, and pass the `State` around.
    """

    # Every attribute is declared here, so that pickling can tell them from those of a subclass.
    _config: ReplayConfig
    _seed: int
    _initial: Any
    _rows: int
    _layouts: Any  # (recordings, 8): see `_build_tables`
    _shifts: Any
    _starts: rules.Starts
    _lags: Any
    _delays: Any

    def __init__(
        self,
        channel: Channel,
        dt: float,
        *,
        send_every: float = 1,
        seed: int = 0,
        start: float | None = None,
        focus: float = 0,
        initial: Any = None,
        max_delay: float = 1.0,
        scale: Range | None = None,
        offset: Range | None = None,
        direction: str | None = None,
    ) -> None:
        self._config = ReplayConfig(
            channel,
            dt,
            send_every=send_every,
            start=start,
            focus=focus,
            max_delay=max_delay,
            scale=scale,
            offset=offset,
            units_per_step=1,
        )
        self._config.warn_of_late_messages()
        self._seed, self._initial = check_int(seed, "seed", 0), initial
        self._build_tables()
        self._config.warn_of_misuse(None, direction, (self._seed,))

    def init(self, example: Any, env: Any = 0) -> State:
        """Return the initial state for values like `example`, an array or a pytree.

        `env` is the environment's index, or a random key.
        """
        if not jnp.issubdtype(jnp.asarray(env).dtype, jnp.integer) or jnp.ndim(env):
            env = jax.random.bits(env, dtype=jnp.uint32)
        zero, shown = jnp.int32(0), jax.tree.map(lambda one: jnp.zeros(jnp.shape(one), jnp.result_type(one)), example)
        self._config.note_input([one.shape for one in jax.tree.leaves(shown)])
        return State(
            step=zero,
            identity=env_keys(self._seed, jnp.asarray(env).astype(jnp.uint32), np.uint32),
            resets=jnp.uint32(0),
            fresh=jnp.bool_(True),
            ranges=jnp.asarray(self._config.widest, jnp.float32),
            drawn=jnp.zeros(2, jnp.float32),
            recording=zero,
            tick=zero,
            part=zero,
            calendar=jnp.full(self._config.max_lag + 1, -1, jnp.int32),
            ring=jax.tree.map(lambda one: jnp.zeros((self._rows, *one.shape), one.dtype), shown),
            shown=shown,
            sent=zero,
        )

    def step(self, state: State, value: Any) -> tuple[State, Any]:
        """Send `value`, and return the next state and the value that has arrived."""
        _check_input(state, value)
        first = value if self._initial is None else self._initial
        small = state._replace(ring=None)  # a reset leaves the ring as it is, so selecting on it would be wasted
        state = _where(state.fresh, self._start_episode(small, first), small)._replace(ring=state.ring)
        schedule, step, slots = self._config.schedule, state.step, len(state.calendar)

        lag, sending = self._lag(state), schedule.is_due(step)
        # An index past the end drops the write.
        slot = jnp.where(sending & (lag >= 0), (step + lag) % slots, slots)
        row = jnp.where(sending, schedule.message_index(step) % self._rows, self._rows)
        calendar = state.calendar.at[slot].set(2 * step + 1, mode="drop")
        ring = jax.tree.map(lambda rows, one: rows.at[row].set(one, mode="drop"), state.ring, value)

        arrived = calendar[step % slots]
        newer = arrived > state.sent
        shown = _where(
            newer, jax.tree.map(lambda rows: rows[schedule.message_index(arrived >> 1) % self._rows], ring), state.shown
        )
        newer_state = state._replace(calendar=calendar, ring=ring, shown=shown, fresh=jnp.bool_(False))
        return self._advance(newer_state._replace(sent=jnp.where(newer, arrived, state.sent))), shown

    def reset(self, state: State, done: Any = True) -> State:
        """Return a state that, if `done`, discards its messages and moves to a new position."""
        shape = jnp.shape(state.fresh)
        if isinstance(done, tuple) or jnp.size(done := jnp.asarray(done)) not in (1, jnp.size(state.fresh)):
            raise TruelagError(f"reset takes one flag for each environment, of shape {shape}, and no indices.")
        done = done.reshape(() if done.size == 1 else shape) != 0
        return state._replace(resets=state.resets + done, fresh=state.fresh | done)

    def age(self, state: State) -> Any:
        """Return the seconds since the latest output was sent. 0 just after a reset."""
        return jnp.where(state.fresh, 0, state.step - 1 - (state.sent >> 1)) * self._config.dt

    def randomise(self, state: State, *, scale: Any = None, offset: Any = None) -> State:
        """Return a state with either range changed, from its next reset.

        A traced range cannot be refused, and is clipped to the range that was given at construction.
        """
        widest, ranges = self._config.widest, state.ranges
        if not self._config.is_randomised:
            raise TruelagError("This line replays its channel as recorded. Give it scale= or offset= at construction.")
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((scale, offset))):
            self._config.check_within_widest(widest.updated(scale, offset))
        for row, given in enumerate((scale, offset)):
            if given is not None:
                ranges = ranges.at[..., row, :].set(jnp.minimum(jnp.asarray(given, jnp.float32), widest[row][1]))
        return state._replace(ranges=ranges)

    def __getstate__(self) -> PickledJaxLine:
        return {
            "config": self._config.to_pickled(),
            "seed": self._seed,
            "initial": self._initial,
            "attributes": added_attributes(self, DelayLine),
        }

    def __setstate__(self, pickled: PickledJaxLine) -> None:
        if _migration.is_old(pickled):
            pickled = _migration.upgrade_jax_line(pickled)
        vars(self).update(pickled["attributes"])
        self._config = ReplayConfig.from_pickled(pickled["config"], units_per_step=1)
        self._seed, self._initial = pickled["seed"], pickled["initial"]
        self._build_tables()

    def _build_tables(self) -> None:
        """Convert the trace table to 32-bit JAX arrays.

        A row of `_layouts` has a recording's units per tick, its length in ticks, its ticks per segment and its first
        shift; then its stride and its start, each as whole ticks and remaining units.
        """
        config, trace, schedule = self._config, self._config.trace, self._config.schedule
        self._rows = config.max_lag * schedule.messages // schedule.steps + 2
        layout = rules.TraceLayout(*np.array(trace.layouts, dtype=np.int64).T)
        if max(layout.tick.max(), (layout.length // layout.tick).max(), np.prod(schedule)) >= 1 << 30:
            name = config.channel.name
            raise TruelagError(f"Channel {name!r} is too long or too slow for JAX's 32 bits, at this dt.")
        columns = layout.tick, layout.length // layout.tick, layout.segment, layout.first_shift
        columns += (*divmod(layout.stride, layout.tick), *divmod(layout.start, layout.tick))
        tables = np.transpose(columns), trace.shifts, config.recorded_lags()
        self._layouts, self._shifts, self._lags = (jnp.asarray(table, jnp.int32) for table in tables)
        self._delays = jnp.asarray(config.delays_in_steps())
        self._starts = trace.starts(lambda table: jnp.asarray(table, jnp.uint32))

    def _start_episode(self, state: State, first: Any) -> State:
        """Return a state with a new recording, position, scale and offset, whose output is `first`."""
        draws = EpisodeDraws(state.identity, state.resets, np.uint32)
        episode = rules.draw_episode(_JAX, draws, self._starts, state.ranges, state.drawn)
        recording, position = jnp.asarray(episode.recording, jnp.int32), episode.position
        units, ticks, *_, tick, part = self._layouts[recording]
        if not self._config.trace.has_start:
            tick, rest = _multiply_high(ticks, position)
            part, _ = _multiply_high(units, rest)
        return state._replace(
            drawn=jnp.stack([episode.scale, episode.offset]),
            recording=recording,
            tick=tick,
            part=part,
            shown=jax.tree.map(lambda new, old: jnp.full(old.shape, jnp.asarray(new), old.dtype), first, state.shown),
            sent=2 * state.step,
        )

    def _lag(self, state: State) -> Any:
        """Return the lag in steps of a message sent at the current position, or -1 if it is lost."""
        _, _, segment, first_shift, *_ = self._layouts[state.recording]
        layout = self._config.trace.layouts[0]._replace(segment=segment, first_shift=first_shift)
        row = rules.trace_row(_JAX, layout, self._shifts, state.tick)
        if not self._config.is_randomised:
            return self._lags[row]
        return rules.randomised_lag(_JAX, self._config.limits, 1, self._delays[row], *state.drawn).astype(jnp.int32)

    def _advance(self, state: State) -> State:
        """Return the state with its step count and its position one step further on."""
        units, ticks, _, _, stride_ticks, stride_part, *_ = self._layouts[state.recording]
        carry, part = jnp.divmod(state.part + stride_part, units)
        return state._replace(step=state.step + 1, tick=(state.tick + stride_ticks + carry) % ticks, part=part)


def _check_input(state: State, value: Any) -> None:
    """Refuse a batched state, and a value whose structure, shapes or dtypes differ from the state's."""

    def layout(tree: Any) -> Any:
        return jax.tree.map(lambda one: f"{jnp.result_type(one)}{list(jnp.shape(one))}", tree)

    if jnp.ndim(state.step):
        raise TruelagError("This is the state of several environments. Use jax.vmap(line.step).")
    if layout(value) != layout(state.shown):
        raise TruelagError(f"This state carries {layout(state.shown)}, but was given {layout(value)}.")


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return one of two pytrees, by a traced condition."""
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), if_true, if_false)


def _multiply_high(count: Any, share: Any) -> tuple[Any, Any]:
    """Return `divmod(count * share, 2**31)`, multiplying in 16-bit halves so that nothing overflows."""
    a, b = count.astype(jnp.uint32), share.astype(jnp.uint32) << 32 - DRAW_BITS
    cross = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16)
    other_cross = (a & 0xFFFF) * (b >> 16) + (cross & 0xFFFF)
    return ((a >> 16) * (b >> 16) + (cross >> 16) + (other_cross >> 16)).astype(jnp.int32), a * b >> 32 - DRAW_BITS
