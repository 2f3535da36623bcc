"""Implement `truelag excite`: write a test signal for a joint."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import ForceFile, duration_ns
from truelag.cli.overwrite import check_free
from truelag.core.errors import TruelagError
from truelag.core.units import SECOND


def excite(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.csv", help="The file to write.")],
    amplitude: Annotated[float, typer.Option(metavar="X", help="The largest step, in the joint's own unit.")],
    rate: Annotated[float, typer.Option(metavar="HZ", help="Rows a second: the rate of your commands.")] = 200,
    duration: Annotated[str, typer.Option(metavar="D", help="How long the steps last, from 10s to 2min.")] = "30s",
    force: ForceFile = False,
) -> None:
    """Write small steps for a joint to follow, for `response`.

    Nothing is moved.
    """
    from truelag.analysis.motion.excitation import steps_csv
    from truelag.cli.terminal import print_status
    from truelag.core.files import replace_file

    duration_s = duration_ns(duration) / SECOND
    for flag, value, low, high in (
        ("--amplitude", amplitude, 1e-6, 1e6),
        ("--rate", rate, 20, 10_000),
        ("--duration, in seconds,", duration_s, 10, 120),
    ):
        if not low <= value <= high:
            raise TruelagError(f"{flag} must be from {low:g} to {high:g}, not {value:g}.")
    check_free(output, force=force)
    replace_file(output, steps_csv(amplitude, rate, duration_s))
    print_status(
        f"Wrote {output}. Add its offsets to one joint's target, with the robot hung up and the joint free to move."
    )
