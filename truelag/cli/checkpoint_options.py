"""Define the options with which `evaluate` and `sweep` run an exported checkpoint."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.core.errors import TruelagError

if TYPE_CHECKING:
    from truelag.analysis.evaluation.scenario import Conditions

DEFAULT_PUSH_MPS = 0.5
_MAX_SPEED = 20

Config = Annotated[Path | None, typer.Option(metavar="FILE", help="The policy's YAML, if it is not in its folder.")]
Hook = Annotated[
    Path | None, typer.Option(metavar="FILE.py", help="A Python file with extra terms, or another format.")
]
Push = Annotated[float, typer.Option(metavar="M_PER_S", help="The strongest push. 0 turns pushes off.")]
VelocityCommand = Annotated[
    str | None,
    typer.Option("--command", metavar="X[,Y,TURN]", help="Velocity commands: numbers, or ranges like 0:1."),
]


def parse_conditions(push: float, command: str | None) -> Conditions:
    """Return the conditions that --push and --command ask for. Speeds that --command leaves out are 0."""
    from truelag.analysis.evaluation.scenario import Conditions

    if not 0 <= push <= _MAX_SPEED:
        raise TruelagError(f"--push must be a speed from 0 to {_MAX_SPEED} m/s, not {push:g}.")
    if command is None:
        return Conditions(push)
    ranges = [_parse_range(text) for text in command.split(",")]
    if len(ranges) > 3 or not all(-_MAX_SPEED <= low <= high <= _MAX_SPEED for low, high in ranges):
        raise TruelagError(
            f"--command: {command!r} is not a forward, a sideways and a turning speed, in m/s and rad/s. "
            "Write numbers or ranges, like 0.5 or 0:1,-0.3:0.3,0."
        )
    return Conditions(push, (*ranges, *[(0.0, 0.0)] * (3 - len(ranges))))


def _parse_range(text: str) -> tuple[float, float]:
    """Parse `LOW:HIGH` or one number. Anything else gives NaN."""
    low, colon, high = text.partition(":")
    try:
        return float(low), float(high if colon else low)
    except ValueError:
        return math.nan, math.nan
