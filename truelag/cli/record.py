"""Implement `truelag record`: record the control loops of a program."""

from typing import Annotated

import typer

from truelag.cli.options import All, Force, Json, RunOutput, duration_ns


def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program, and its arguments.")],
    output: RunOutput,
    duration: Annotated[
        str | None, typer.Option(metavar="D", help="End the program after this long, as Ctrl-C would.")
    ] = None,
    threads: Annotated[
        bool, typer.Option("--threads", help="Time its periodic threads, for a program that opens no loop.")
    ] = False,
    force: Force = False,
    in_full: All = False,
    as_json: Json = False,
) -> None:
    """Run a program, and record its control loops."""
    from truelag.cli.results import print_run
    from truelag.probes.loop.sources import record_command
    from truelag.probes.process.command import record_threads
    from truelag.system.signals import stop_on_signals

    with stop_on_signals() as stop:
        status = (record_threads if threads else record_command)(
            command, output, force=force, duration_ns=duration_ns(duration), stop=stop, quiet=as_json
        )
    print_run(output, as_json, in_full)
    raise typer.Exit(status)
