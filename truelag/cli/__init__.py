"""The `truelag` command. Each command imports what it needs when it runs, so that help comes at once."""

from __future__ import annotations

import io
import sys
from typing import Annotated

import typer

from truelag.cli import (
    agent,
    budget,
    bundle,
    chain,
    check,
    clock,
    compare,
    demo,
    doctor,
    drift,
    emulate,
    excite,
    export,
    include,
    init,
    keys,
    measure,
    offset,
    probe,
    profile,
    record,
    reference,
    reflect,
    report,
    response,
    stats,
    sweep,
    watch,
)
from truelag.core.errors import TruelagError
from truelag.core.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    demo.demo,
    doctor.doctor,
    clock.clock,
    reflect.reflect,
    probe.probe,
    init.init,
    measure.measure,
    watch.watch,
    agent.agent,
    keys.keys,
    bundle.bundle,
    stats.stats,
    chain.chain,
    profile.profile,
    report.report,
    response.response,
    excite.excite,
    offset.offset,
    sweep.sweep,
    emulate.emulate,
    export.export,
    include.include,
    reference.reference,
    budget.budget,
    check.check,
    drift.drift,
):
    app.command()(_command)
app.command(context_settings={"allow_interspersed_args": False})(record.record)
app.command(cls=compare.ManyValues)(compare.compare)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"truelag {__version__}")
        raise typer.Exit


@app.callback()
def _truelag(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Measure the timing a robot really has, and replay it into simulation. Start with `truelag demo`."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without µ must not cost anyone their results
    try:
        app(prog_name="truelag")
    except TruelagError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
