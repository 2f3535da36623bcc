"""Provide DelayLine as pure functions of one environment, for `jit`, `vmap` and `scan`.

The outputs equal numpy's for the same seed and index.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, optional_import
from truelag.injectors import _migration
from truelag.injectors._engine.config import Range, ReplayConfig
from truelag.injectors._engine.pickling import PickledJaxLine, added_attributes
from truelag.injectors._engine.random_draws import env_keys
from truelag.injectors._engine.validation import check_int

with optional_import("jax", "truelag.injectors.jax"):
    import jax
    import jax.numpy as jnp

from truelag.injectors._engine.jax_buffers import JaxInterpolatingBuffer, JaxLatestBuffer
from truelag.injectors._engine.jax_cursor import JaxCursor

__all__ = ["DelayLine", "State"]


class State(NamedTuple):
    """Hold the state of one environment, as a pytree whose contents are private.

    Checkpoint libraries store the leaves under these field names, so the names are a stored format. The last four
    belong to the buffer, and `_engine/jax_buffers.py` describes them.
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
    calendar: Any
    ring: Any
    shown: Any
    sent: Any


class DelayLine:
    """Delay one environment's messages. The arguments are those of `truelag.injectors.DelayLine`.

    A line holds only constants, so close over it in traced functions, and pass the `State` around.
    """

    # Every attribute is declared here, so that pickling can tell them from those of a subclass.
    _config: ReplayConfig
    _seed: int
    _initial: Any
    _cursor: JaxCursor
    _buffer: JaxLatestBuffer | JaxInterpolatingBuffer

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
        interpolate: bool = False,
        scale: Range | None = None,
        offset: Range | None = None,
        direction: str | None = None,
    ) -> None:
        buffer_type = JaxInterpolatingBuffer if interpolate else JaxLatestBuffer
        self._config = ReplayConfig(
            channel,
            dt,
            send_every=send_every,
            start=start,
            focus=focus,
            max_delay=max_delay,
            scale=scale,
            offset=offset,
            units_per_step=buffer_type.UNITS_PER_STEP,
        )
        self._config.warn_of_late_messages()
        self._seed, self._initial = check_int(seed, "seed", 0), initial
        self._cursor, self._buffer = JaxCursor(self._config), buffer_type(self._config)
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
            **self._buffer.empty(shown),
        )

    def step(self, state: State, value: Any) -> tuple[State, Any]:
        """Send `value`, and return the next state and the value that has arrived."""
        _check_input(state, value)
        first = value if self._initial is None else self._initial
        if jax.tree_util.all_leaves([first]):  # one initial number may stand for every array of a pytree
            first = jax.tree.map(lambda _: first, state.shown)
        first = jax.tree.map(lambda new, old: jnp.full(old.shape, jnp.asarray(new), old.dtype), first, state.shown)
        state = self._buffer.restart(self._cursor.restart(state), first)
        lag_steps, lag_units = self._cursor.lag(state)
        lag_steps = jnp.where(self._config.schedule.is_due(state.step), lag_steps, -1)
        state = self._buffer.receive(self._buffer.send(state, value, lag_steps, lag_units))
        return self._cursor.advance(state._replace(fresh=jnp.bool_(False))), state.shown

    def reset(self, state: State, done: Any = True) -> State:
        """Return a state that, if `done`, discards its messages and moves to a new position."""
        shape = jnp.shape(state.fresh)
        if isinstance(done, tuple) or jnp.size(done := jnp.asarray(done)) not in (1, jnp.size(state.fresh)):
            raise TruelagError(f"reset takes one flag for each environment, of shape {shape}, and no indices.")
        done = done.reshape(() if done.size == 1 else shape) != 0
        return state._replace(resets=state.resets + done, fresh=state.fresh | done)

    def age(self, state: State) -> Any:
        """Return the seconds since the latest output was sent. 0 just after a reset."""
        return jnp.where(state.fresh, 0, self._buffer.age_in_steps(state)) * self._config.dt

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
            "interpolate": isinstance(self._buffer, JaxInterpolatingBuffer),
            "attributes": added_attributes(self, DelayLine),
        }

    def __setstate__(self, pickled: PickledJaxLine) -> None:
        if _migration.is_old(pickled):
            pickled = _migration.upgrade_jax_line(pickled)
        vars(self).update(pickled["attributes"])
        buffer_type = JaxInterpolatingBuffer if pickled.get("interpolate") else JaxLatestBuffer
        self._config = ReplayConfig.from_pickled(pickled["config"], buffer_type.UNITS_PER_STEP)
        self._seed, self._initial = pickled["seed"], pickled["initial"]
        self._cursor, self._buffer = JaxCursor(self._config), buffer_type(self._config)


def _check_input(state: State, value: Any) -> None:
    """Refuse a batched state, and a value whose structure, shapes or dtypes differ from the state's."""

    def layout(tree: Any) -> Any:
        return jax.tree.map(lambda one: f"{jnp.result_type(one)}{list(jnp.shape(one))}", tree)

    if jnp.ndim(state.step):
        raise TruelagError("This is the state of several environments. Use jax.vmap(line.step).")
    if layout(value) != layout(state.shown):
        raise TruelagError(f"This state carries {layout(state.shown)}, but was given {layout(value)}.")
