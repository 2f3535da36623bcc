"""Choose the columns of `obs_buf` that come from the robot, and check those that a user gives."""

from __future__ import annotations

from itertools import groupby
from typing import Any, Collection, Iterable

import torch

from truelag.core.errors import TruelagError
from truelag.injectors._engine.validation import warn
from truelag.injectors._legged.sources import Sources


def robot_columns(sources: Sources, width: int) -> list[int]:
    """Return the robot's columns in the newest frame, if no column is in doubt. A frame has `width` columns."""
    traced = {column for column, names in enumerate(sources.by_column) if names}
    if doubtful := traced - (sources.robot ^ sources.host) - sources.older:
        raise in_doubt(sources, doubtful, width)
    if not sources.robot:
        raise no_sensors()
    if untraced := set(range(len(sources.by_column))) - traced:
        warn(
            f"Columns {as_code(untraced, width)} of obs_buf follow none of the environment's tensors, and are not "
            f"delayed. Set cfg.timing.columns to say which come from the robot. {_hint(sources, width)}"
        )
    return sorted(sources.robot)


def checked(sources: Sources, given: list[int], width: int) -> list[int]:
    """Return the given columns that are in the newest frame, unless they are those of another layout."""
    newest = {column for column in given if column < len(sources.by_column)} - sources.older
    # A height map has a sensor and a delay of its own, so leaving it out is usual.
    left = sources.robot - sources.host - newest - sources.following({"measured_heights"})
    faults = []
    if extra := newest & sources.host - sources.robot:
        faults.append(f"delays {_described(sources, extra, width)}, which the policy's computer knows at once")
    if left:
        faults.append(f"leaves {_described(sources, left, width)} without delay")
    message = f"cfg.timing.columns {', and '.join(faults)}. {_hint(sources, width)}"
    if extra and left:
        raise TruelagError(message)
    if faults:
        warn(message)
    return sorted(newest)


def in_doubt(sources: Sources, columns: Collection[int], width: int) -> TruelagError:
    """Return the error for columns that may or may not come from the robot."""
    return TruelagError(
        f"It is not clear whether columns {as_code(columns, width)} of obs_buf come from the robot: they are computed "
        f"from {as_names(sources.of(columns))}. Set cfg.timing.columns to those that do. {_hint(sources, width)}"
    )


def given_columns(columns: Any, frames: int, width: int) -> list[int]:
    """Return the indices in `obs_buf` of `cfg.timing.columns`, repeated for each stacked frame of `width` columns."""
    try:
        indices = torch.arange(width)[columns]
    except (IndexError, TypeError, RuntimeError):
        indices = torch.zeros(0)
    if indices.ndim != 1 or not len(indices):
        raise TruelagError(f"cfg.timing.columns must be a list or slice of obs_buf's {width} columns in a frame.")
    return sorted({frame * width + index for frame in range(frames) for index in indices.tolist()})


def no_sensors() -> TruelagError:
    """Return the error for an environment in which no column can be traced to the robot."""
    return TruelagError(
        "No column of obs_buf is computed from self.dof_pos, self.base_ang_vel or another of legged_gym's sensors. "
        "Give cfg.timing the `columns` that come from the robot."
    )


def as_code(columns: Iterable[int], width: int) -> str:
    """Return the Python for these columns within a frame, like `[*range(6), *range(9, 33)]`."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted({column % width for column in columns})), lambda pair: pair[1] - pair[0]):
        run = [column for _, column in pairs]
        start = f"{run[0]}, " if run[0] else ""
        parts += [f"*range({start}{run[-1] + 1})"] if len(run) > 2 else map(str, run)
    return f"[{', '.join(parts)}]"


def as_names(names: Iterable[str]) -> str:
    """Return these attributes as the environment's code names them."""
    return ", ".join(f"self.{name}" for name in sorted(names))


def _described(sources: Sources, columns: Collection[int], width: int) -> str:
    return f"{as_code(columns, width)} ({as_names(sources.of(columns))})"


def _hint(sources: Sources, width: int) -> str:
    certain = sources.robot - sources.host
    return f"The robot's known sensors are in columns = {as_code(certain, width)}." if certain else ""
