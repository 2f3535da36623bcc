"""DelayLine as pure functions of one environment, for `jit`, `vmap` and `scan`.

It gives numpy's outputs for the same seed and index. JAX has only 32 bits by default, so a position is kept as a tick
and a part of one, and the receiver is a plainer one than `Hold`: a calendar of send steps, and a copy of the output.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, optional_import
from truelag.injectors.replay import HAIR, Range, Ranges, Replay, between, whole
from truelag.injectors.tape import DRAW_BITS, OFFSET, POSITION, RECORDING, SCALE, Track, draw, identity

with optional_import("jax", "truelag.injectors.jax"):
    import jax
    import jax.numpy as jnp

__all__ = ["DelayLine", "State"]


class State(NamedTuple):
    """Of one environment. It is a pytree, and what is in it is private."""

    step: Any
    identity: Any
    resets: Any
    fresh: Any  # reset, and not stepped since
    ranges: Any  # low and high, of scale and offset
    drawn: Any  # this episode's scale and offset
    recording: Any
    tick: Any
    part: Any
    calendar: Any  # for each coming step, the `sent` of the newest message that arrives in it
    ring: Any
    shown: Any
    sent: Any  # twice the step in which that was sent, plus 1 unless it is the stand-in from a reset


class DelayLine:
    """Holds only constants, so close over it. Its arguments are those of `truelag.injectors.DelayLine`."""

    def __init__(
        self,
        channel: Channel,
        dt: float,
        *,
        send_every: float = 1,
        seed: int = 0,
        start: float | None = None,
        initial: Any = None,
        max_delay: float = 1.0,
        scale: Range | None = None,
        offset: Range | None = None,
        direction: str | None = None,
    ) -> None:
        self._replay = replay = Replay(
            channel, dt, send_every=send_every, start=start, max_delay=max_delay, scale=scale, offset=offset, units=1
        )
        self._seed, self._initial = whole(seed, "seed", 0), initial
        self._rows = replay.longest * replay.pace.messages // replay.pace.steps + 2
        tape, track = replay.tape, Track(*np.array(replay.tape.tracks, dtype=np.int64).T)
        if max(track.tick.max(), (track.length // track.tick).max(), np.prod(replay.pace)) >= 1 << 30:
            raise TruelagError(f"Channel {channel.name!r} is too long or too slow for JAX's 32 bits, at this dt.")
        columns = track.tick, track.length // track.tick, track.segment, track.first_shift
        columns += (*divmod(track.stride, track.tick), *divmod(track.start, track.tick))
        self._tracks, self._shifts, self._bounds, self._lags = (
            jnp.asarray(table, jnp.int32) for table in (np.transpose(columns), tape.shifts, tape.bounds, replay.lags())
        )
        self._delays = jnp.asarray(replay.delays_in_steps())
        replay.warn_of_misuse(None, direction)

    def init(self, example: Any, env: Any = 0) -> State:
        """The state for values like `example`, an array or a pytree. `env` is its index, or a random key."""
        if not jnp.issubdtype(jnp.asarray(env).dtype, jnp.integer) or jnp.ndim(env):
            env = jax.random.bits(env, dtype=jnp.uint32)
        zero, shown = jnp.int32(0), jax.tree.map(lambda one: jnp.zeros(jnp.shape(one), jnp.result_type(one)), example)
        return State(
            step=zero,
            identity=identity(self._seed, jnp.asarray(env).astype(jnp.uint32), np.uint32),
            resets=jnp.uint32(0),
            fresh=jnp.bool_(True),
            ranges=jnp.asarray(self._replay.widest, jnp.float32),
            drawn=jnp.zeros(2, jnp.float32),
            recording=zero,
            tick=zero,
            part=zero,
            calendar=jnp.full(self._replay.longest + 1, -1, jnp.int32),
            ring=jax.tree.map(lambda one: jnp.zeros((self._rows, *one.shape), one.dtype), shown),
            shown=shown,
            sent=zero,
        )

    def step(self, state: State, value: Any) -> tuple[State, Any]:
        """Send `value`, and give the next state and what has arrived."""
        value = _like(state, value)
        first = value if self._initial is None else self._initial
        state = _where(state.fresh, self._begun(state, first), state._replace(ring=None))._replace(ring=state.ring)
        pace, step, lap = self._replay.pace, state.step, len(state.calendar)

        lag, sending = self._lag(state), pace.is_due(step)
        page = jnp.where(sending & (lag >= 0), (step + lag) % lap, lap)
        row = jnp.where(sending, pace.number(step) % self._rows, self._rows)
        calendar = state.calendar.at[page].set(2 * step + 1, mode="drop")
        ring = jax.tree.map(lambda rows, one: rows.at[row].set(one, mode="drop"), state.ring, value)

        arrived = calendar[step % lap]
        newer = arrived > state.sent
        shown = _where(
            newer, jax.tree.map(lambda rows: rows[pace.number(arrived >> 1) % self._rows], ring), state.shown
        )
        newer_state = state._replace(calendar=calendar, ring=ring, shown=shown, fresh=jnp.bool_(False))
        return self._moved(newer_state._replace(sent=jnp.where(newer, arrived, state.sent))), shown

    def reset(self, state: State, done: Any = True) -> State:
        """Where `done`, forget the messages and move to a new position."""
        done = jnp.asarray(done) != 0
        return state._replace(resets=state.resets + done, fresh=state.fresh | done)

    def age(self, state: State) -> Any:
        """Seconds since the latest output was sent. 0 just after a reset."""
        return jnp.where(state.fresh, 0, state.step - 1 - (state.sent >> 1)) * self._replay.dt

    def randomise(self, state: State, *, scale: Any = None, offset: Any = None) -> State:
        """Change either range from the next reset. A traced one cannot be refused, and is cut to the first ranges."""
        widest, ranges = self._replay.widest, state.ranges
        if widest == Ranges():
            raise TruelagError("This line replays its channel as recorded. Give it scale= or offset= at construction.")
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((scale, offset))):
            self._replay.check_within_widest(widest.changed(scale, offset))
        for at, given in enumerate((scale, offset)):
            if given is not None:
                ranges = ranges.at[..., at, :].set(jnp.minimum(jnp.asarray(given, jnp.float32), widest[at][1]))
        return state._replace(ranges=ranges)

    def _begun(self, state: State, first: Any) -> State:
        def drawn(what: int) -> Any:
            return draw(what, state.identity, state.resets, np.uint32)

        recording = (drawn(RECORDING).astype(jnp.int32) >= self._bounds).sum(dtype=jnp.int32)
        units, ticks, *_, tick, part = self._tracks[recording]
        if not self._replay.tape.has_start:
            tick, rest = _share_of(ticks, drawn(POSITION))
            part, _ = _share_of(units, rest)
        draws = jnp.stack([drawn(SCALE), drawn(OFFSET)]).astype(jnp.float32)
        return state._replace(
            drawn=between(state.ranges[:, 0], state.ranges[:, 1], draws),
            recording=recording,
            tick=tick,
            part=part,
            ring=None,
            shown=jax.tree.map(lambda new, old: jnp.full(old.shape, jnp.asarray(new), old.dtype), first, state.shown),
            sent=2 * state.step,
        )

    def _lag(self, state: State) -> Any:
        _, _, segment, first_shift, *_ = self._tracks[state.recording]
        row = state.tick + self._shifts[first_shift + state.tick // segment]
        if self._replay.widest == Ranges():
            return self._lags[row]
        delays, lost = self._replay.randomised(self._delays[row], *state.drawn)
        return jnp.where(lost, -1, jnp.ceil(delays - HAIR).astype(jnp.int32))

    def _moved(self, state: State) -> State:
        units, ticks, _, _, ticks_on, part_on, *_ = self._tracks[state.recording]
        carry, part = jnp.divmod(state.part + part_on, units)
        return state._replace(step=state.step + 1, tick=(state.tick + ticks_on + carry) % ticks, part=part)


def _like(state: State, value: Any) -> Any:
    def layout(tree: Any) -> Any:
        return jax.tree.map(lambda one: f"{jnp.result_type(one)}{list(jnp.shape(one))}", tree)

    if jnp.ndim(state.step):
        raise TruelagError("This is the state of several environments. Use jax.vmap(line.step).")
    if layout(value) != layout(state.shown):
        raise TruelagError(f"This state carries {layout(state.shown)}, but was given {layout(value)}.")
    return value


def _where(condition: Any, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), yes, no)


def _share_of(count: Any, share: Any) -> tuple[Any, Any]:
    """`divmod(count * share, 2**31)`, in halves of 16 bits."""
    a, b = count.astype(jnp.uint32), share.astype(jnp.uint32) << 32 - DRAW_BITS
    across = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16)
    back = (a & 0xFFFF) * (b >> 16) + (across & 0xFFFF)
    return ((a >> 16) * (b >> 16) + (across >> 16) + (back >> 16)).astype(jnp.int32), a * b >> 32 - DRAW_BITS
