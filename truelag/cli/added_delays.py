"""Define the options that add to a profile what its recording did not hold."""

from typing import Annotated

import typer

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, format_duration, parse_duration

Inference = Annotated[
    str | None, typer.Option(metavar="D", help="The policy's inference time, if the profile lacks it.")
]
DeadTime = Annotated[
    str | None, typer.Option(metavar="AMOUNT", help="The actuators' dead time: 5ms, or the JSON of `response`.")
]


def parse_added(inference: str | None, dead_time: str | None) -> dict[str, int]:
    """Return the nanoseconds of --inference and --dead-time, for those that were given."""
    from truelag.analysis.motion.constant_delays import parse_addition
    from truelag.core.training.advice import MAX_ADDED_NS

    added_ns = {} if inference is None else {"inference": parse_duration(inference, "--inference")}
    if dead_time is not None:
        added_ns["dead_time"] = parse_addition(dead_time, "--dead-time")[0]
    for part, amount_ns in added_ns.items():
        if not 0 <= amount_ns <= MAX_ADDED_NS:
            raise TruelagError(
                f"--{part.replace('_', '-')} must be from 0 to {format_duration(MAX_ADDED_NS / SECOND)}, "
                f"not {format_duration(amount_ns / SECOND)}."
            )
    return added_ns
