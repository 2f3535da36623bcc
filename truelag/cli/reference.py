"""Implement `truelag reference`: time an empty control loop."""

from typing import Annotated

import typer

from truelag.cli.options import All, Duration, Force, Json, RunOutput, duration_ns


def reference(
    output: RunOutput,
    rate: Annotated[float, typer.Option(metavar="HZ", help="The loop's rate.")] = 1000,
    duration: Duration = "30s",
    priority: Annotated[int, typer.Option(metavar="N", help="A SCHED_FIFO priority, or 0 for none.")] = 0,
    cpu: Annotated[int | None, typer.Option(metavar="N", help="Keep the loop on this core.")] = None,
    load: Annotated[int, typer.Option(metavar="N", help="How many busy processes to run beside the loop.")] = 0,
    force: Force = False,
    in_full: All = False,
    as_json: Json = False,
) -> None:
    """Measure how punctual an empty loop can be on this host."""
    from truelag.cli.results import print_run
    from truelag.probes.loop.reference import Reference, record_reference
    from truelag.system.signals import stop_on_signals

    with stop_on_signals() as stop:
        record_reference(Reference(rate, duration_ns(duration), priority, cpu, load), output, force=force, stop=stop)
    print_run(output, as_json, in_full)
