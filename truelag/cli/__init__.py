"""Assemble the `truelag` command. Each subcommand imports what it needs when it runs, so that help appears at once."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Callable
from typing import Annotated, Any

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
    evaluate,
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
    timecode,
    watch,
)
from truelag.cli.usage import Command, CommandGroup
from truelag.core.version import __version__
from truelag.system.standard_streams import run_command

_COMMANDS_BY_JOB: dict[str, tuple[Callable[..., None], ...]] = {
    "Start": (demo.demo, doctor.doctor),
    "Measure one thing": (
        probe.probe,
        reflect.reflect,
        timecode.timecode,
        clock.clock,
        response.response,
        excite.excite,
        offset.offset,
    ),
    "Measure a whole lab": (init.init, measure.measure, watch.watch, bundle.bundle, agent.agent, keys.keys),
    "Read a recording": (stats.stats, report.report, chain.chain),
    "Train on it": (profile.profile, evaluate.evaluate, sweep.sweep, emulate.emulate, export.export, drift.drift),
    "Test a loop": (record.record, include.include, reference.reference, budget.budget, check.check, compare.compare),
}
_PARSER_SETTINGS: dict[Callable[..., None], dict[str, Any]] = {
    record.record: {"context_settings": {"allow_interspersed_args": False}},
    compare.compare: {"cls": compare.MultiValueCommand},
}

app = typer.Typer(
    cls=CommandGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _job, _commands in _COMMANDS_BY_JOB.items():
    for _command in _commands:
        _settings: dict[str, Any] = {"cls": Command, **_PARSER_SETTINGS.get(_command, {})}
        app.command(rich_help_panel=_job, **_settings)(_command)


def _print_version(is_given: bool) -> None:
    if is_given:
        print(f"truelag {__version__}")
        raise typer.Exit


@app.callback()
def _truelag(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Measure the timing a robot really has, and replay it into simulation. Start with `truelag demo`."""


def main() -> None:
    """Run the command line. Any error gives the exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal without µ must not cost anyone their results
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")  # pyarrow would take 1 GB of a limited address space
    atexit.register(gc.freeze)  # or Python spends 0.1 s on collecting the modules' objects
    run_command(lambda: app(prog_name="truelag"))
