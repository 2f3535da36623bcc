"""Draw each episode's random numbers by hashing the seed, the environment's index and its number of resets.

The generator is counter-based and has no state, so every engine gives the same numbers. In each function,
`word` converts a 32-bit constant to a type that suits the arrays: `int` for int64, and `np.uint32` for JAX.
"""

from __future__ import annotations

from typing import Any, Callable

from truelag.injectors._engine.backends import Array

DRAW_BITS = 31
POSITION, RECORDING, SCALE, OFFSET, FOCUS = range(5)  # the quantities that are drawn at each reset
_MASK = 0xFFFF_FFFF


def env_keys(seed: int, env_indices: Array, word: Callable[[int], Any] = int) -> Array:
    """Return a 32-bit random key for each environment, with the shape of `env_indices`."""
    return _hash32(word(_hash32(_hash32(seed >> 32 & _MASK) ^ seed & _MASK)) ^ _hash32(env_indices, word), word)


class EpisodeDraws:
    """Hold the random numbers of some environments' episodes, which depend only on their keys and resets."""

    def __init__(self, keys: Array, resets: Array, word: Callable[[int], Any] = int) -> None:
        self._word = word
        self._first = _hash32(keys ^ _hash32(resets & word(_MASK), word), word)
        self._second = _hash32(self._first, word)

    def of(self, quantity: int) -> Array:
        """Return each environment's integer below 2**31 for one quantity."""
        return (self._first if quantity == POSITION else _hash32(self._second ^ quantity, self._word)) >> 1


def _hash32(bits: Array, word: Callable[[int], Any] = int) -> Array:
    """Return a 32-bit hash. Its products fit in int64 and may wrap in uint32, so every backend agrees."""
    bits = (bits + word(0x9E37_79B9)) & word(_MASK)
    for _ in range(2):
        bits = ((bits >> 16) ^ bits) * 0x045D_9F3B & word(_MASK)
    return (bits >> 16) ^ bits
