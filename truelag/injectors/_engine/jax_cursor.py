"""Keep one environment's position in the recording, and look up its delays, in JAX.

JAX has only 32 bits by default, so a position is kept as a tick and a fraction of one, and a lag as whole steps and
remaining units. Each `state` is a `truelag.injectors.jax.State`.
"""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np

from truelag.core.errors import TruelagError
from truelag.injectors._engine import rules
from truelag.injectors._engine.config import ReplayConfig
from truelag.injectors._engine.random_draws import DRAW_BITS, EpisodeDraws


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


class JaxCursor:
    """Hold the trace table as 32-bit arrays.

    A row of `_layouts` has a recording's units per tick, its length in ticks, its ticks per segment and its first
    shift; then its stride and its start, each as whole ticks and remaining units.
    """

    def __init__(self, config: ReplayConfig) -> None:
        self._config, trace = config, config.trace
        layout = rules.TraceLayout(*np.array(trace.layouts, dtype=np.int64).T)
        if max(layout.tick.max(), (layout.length // layout.tick).max(), np.prod(config.schedule)) >= 1 << 30:
            name = config.channel.name
            raise TruelagError(f"Channel {name!r} is too long or too slow for JAX's 32 bits, at this dt.")
        columns = layout.tick, layout.length // layout.tick, layout.segment, layout.first_shift
        columns += (*divmod(layout.stride, layout.tick), *divmod(layout.start, layout.tick))
        self._layouts, self._shifts = (
            jnp.asarray(np.transpose(columns), jnp.int32),
            jnp.asarray(trace.shifts, jnp.int32),
        )
        self._starts = trace.starts(lambda table: jnp.asarray(table, jnp.uint32))
        if config.is_randomised:
            self._delays = jnp.asarray(config.delays_in_steps())
        else:
            self._lags = [
                jnp.asarray(part, jnp.int32) for part in divmod(config.recorded_lags(), config.units_per_step)
            ]

    def restart(self, state: Any) -> Any:
        """Return a state that, if it is fresh, has a new recording, position, scale and offset."""
        draws = EpisodeDraws(state.identity, state.resets, np.uint32)
        episode = rules.draw_episode(_JAX, draws, self._starts, state.ranges, state.drawn)
        recording = jnp.asarray(episode.recording, jnp.int32)
        units, ticks, *_, tick, part = self._layouts[recording]
        if not self._config.trace.has_start:
            tick, rest = _multiply_high(ticks, episode.position)
            part, _ = _multiply_high(units, rest)
        new = {"drawn": jnp.stack([episode.scale, episode.offset]), "recording": recording, "tick": tick, "part": part}
        return state._replace(**{key: jnp.where(state.fresh, one, getattr(state, key)) for key, one in new.items()})

    def lag(self, state: Any) -> tuple[Any, Any]:
        """Return the lag of a message sent now, as whole steps and remaining units. The steps are -1 if it is lost."""
        config = self._config
        _, _, segment, first_shift, *_ = self._layouts[state.recording]
        layout = config.trace.layouts[0]._replace(segment=segment, first_shift=first_shift)
        row = rules.trace_row(_JAX, layout, self._shifts, state.tick)
        if not config.is_randomised:
            return self._lags[0][row], self._lags[1][row]
        lag = rules.randomised_lag(_JAX, config.limits, config.units_per_step, self._delays[row], *state.drawn)
        longest = np.float32(config.max_lag)
        if int(longest) > config.max_lag:  # float32 has rounded it up, past the room in the buffer
            longest = np.nextafter(longest, np.float32(0))
        steps, units = jnp.divmod(jnp.minimum(lag, longest), config.units_per_step)
        return steps.astype(jnp.int32), units.astype(jnp.int32)

    def advance(self, state: Any) -> Any:
        """Return the state with its step count and its position one step further on."""
        units, ticks, _, _, stride_ticks, stride_part, *_ = self._layouts[state.recording]
        carry, part = jnp.divmod(state.part + stride_part, units)
        return state._replace(step=state.step + 1, tick=(state.tick + stride_ticks + carry) % ticks, part=part)


def _multiply_high(count: Any, share: Any) -> tuple[Any, Any]:
    """Return `divmod(count * share, 2**31)`, multiplying in 16-bit halves so that nothing overflows."""
    a, b = count.astype(jnp.uint32), share.astype(jnp.uint32) << 32 - DRAW_BITS
    cross = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16)
    other_cross = (a & 0xFFFF) * (b >> 16) + (cross & 0xFFFF)
    return ((a >> 16) * (b >> 16) + (cross >> 16) + (other_cross >> 16)).astype(jnp.int32), a * b >> 32 - DRAW_BITS
