"""Build one input of the network from its terms: clip, scale, and stack their history."""

from __future__ import annotations

import numpy as np

from truelag.analysis.evaluation.checkpoint.setup import Group
from truelag.analysis.evaluation.checkpoint.terms import Inputs, TermFunction
from truelag.core.stream import Floats


class Observation:
    """Keep the last frames of a group's terms. After a reset, the first frame fills the history.

    With terms a and b and a history of 2, the result is [a0, a1, b0, b1], where 0 is the older. If the group is
    stacked by frame, it is [a0, b0, a1, b1]. `sample` is any valid input, and gives the terms' sizes.
    """

    def __init__(self, group: Group, functions: list[TermFunction], sample: Inputs) -> None:
        self._functions = functions
        sized = [(term, len(function(sample))) for term, function in zip(group.terms, functions)]
        scales, bounds = [], []
        for term, size in sized:
            scale, clip = term.options.numbers("scale", size, 1), term.options.bounds("clip", size)
            scales.append(scale)
            bounds.append(clip if term.scale_first else _scale_bounds(clip, scale))
        self._scale = np.concatenate(scales)
        self._low, self._high = np.concatenate(bounds).T.copy()

        self._frames = np.zeros((max(term.history for term in group.terms), len(self._scale)))
        places = np.arange(self._frames.size).reshape(self._frames.shape)
        columns = np.split(places, np.cumsum([size for _, size in sized])[:-1], axis=1)
        by_term = np.concatenate([own[-term.history :].ravel() for own, term in zip(columns, group.terms)])
        self._order = places.ravel() if group.by_frame else by_term
        self._is_empty = True

        self.size = len(self._order)
        self.layout = ", ".join(
            f"{term.name} {size}" + f" x {term.history}" * (term.history > 1) for term, size in sized
        )

    def reset(self) -> None:
        """Forget the history."""
        self._is_empty = True

    def __call__(self, now: Inputs) -> Floats:
        """Add a frame, and return the network's input, shape (size,)."""
        frame = np.concatenate([function(now) for function in self._functions]) * self._scale
        frames = self._frames
        frames[:-1] = frames[1:]
        np.minimum(np.maximum(frame, self._low), self._high, out=frames[-1])
        if self._is_empty:
            frames[:], self._is_empty = frames[-1], False
        return frames.take(self._order)


def _scale_bounds(bounds: Floats, scale: Floats) -> Floats:
    """Return the limits that, applied after scaling, equal `bounds` applied before it."""
    return np.sort(np.where(scale[:, None] == 0, 0, bounds) * scale[:, None])
