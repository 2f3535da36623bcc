"""Implement `truelag compare`: compare new runs with base runs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from truelag.cli.gate import GateOutputs, Junit, Margin, Markdown, Report
from truelag.cli.options import Force, Json, Loader, duration_ns, reads_sources
from truelag.cli.usage import Command
from truelag.core.errors import TruelagError
from truelag.core.files import PathLike

if TYPE_CHECKING:
    from truelag.analysis.gates.result import Result

_MULTI_VALUE_FLAGS = ("--base", "--new")


class MultiValueCommand(Command):
    """Parse `--base a b` as `--base a --base b`, so that a shell's pattern can follow the flag."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        repeated = None
        for word in args:
            if word.startswith("-"):
                repeated = flag if (flag := word.partition("=")[0]) in _MULTI_VALUE_FLAGS else None
            elif repeated and expanded[-1] != repeated:
                expanded.append(repeated)
            expanded.append(word)
        return super().parse_args(ctx, expanded)


@reads_sources
def compare(
    load: Loader,
    base: Annotated[list[str] | None, typer.Option(metavar="SOURCE...", help="Runs from before the change.")] = None,
    new: Annotated[list[str] | None, typer.Option(metavar="SOURCE...", help="Runs from after it.")] = None,
    base_command: Annotated[str | None, typer.Option(metavar="COMMAND", help="Or one to record, by turns.")] = None,
    new_command: Annotated[str | None, typer.Option(metavar="COMMAND", help="The one to record against it.")] = None,
    runs: Annotated[int, typer.Option(metavar="N", help="How often to run each command.")] = 8,
    duration: Annotated[str | None, typer.Option(metavar="D", help="End each command then, as Ctrl-C would.")] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Keep the commands' runs in this folder.")
    ] = None,
    force: Force = False,
    margin: Margin = "10%",
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Judge this, not p50, p99 and misses. Repeatable.")
    ] = None,
    stream: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Judge only these streams. Repeatable.")
    ] = None,
    junit: Junit = None,
    markdown: Markdown = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Judge whether new runs are worse than base runs."""
    import shutil
    import sys
    import tempfile

    from truelag.analysis.gates import comparison
    from truelag.analysis.gates.interleaved_runs import record_interleaved
    from truelag.cli.terminal import print_status
    from truelag.core.units import parse_share
    from truelag.system.signals import stop_on_signals

    outputs = GateOutputs(junit, markdown, report, as_json)
    outputs.check_paths()
    share, metrics = parse_share(margin, "--margin"), [name for text in metric or () for name in text.split(",")]
    comparison.check_options(share, metrics)

    def compare_runs(*sides: Sequence[PathLike]) -> Result:
        before, after = ([load(str(source)) for source in side] for side in sides)
        return comparison.compare(before, after, margin=share, metrics=metrics, streams=stream)

    if base and new and not (base_command or new_command or output or duration):
        outputs.finish(compare_runs(base, new))
    if base or new or base_command is None or new_command is None:
        raise TruelagError(
            "Give recorded runs with --base and --new, or two programs with --base-command and --new-command. "
            "Only the latter take -o and --duration."
        )
    if runs < comparison.MIN_RUNS:
        raise TruelagError(f"--runs must be at least {comparison.MIN_RUNS}, not {runs}: fewer decide nothing.")
    commands = {"base": base_command, "new": new_command}
    length_ns, folder = duration_ns(duration), output or Path(tempfile.mkdtemp(prefix="truelag-"))
    try:
        with stop_on_signals() as stop:
            for recorded in record_interleaved(
                commands, runs, folder, force=force, duration_ns=length_ns, stop=stop, tell=print_status
            ):
                if len(recorded["base"]) == 1:
                    compare_runs(*recorded.values())  # so that a misspelt stream costs one round, not all
        outputs.finish(compare_runs(*recorded.values()))
    finally:
        if not output and (isinstance(sys.exc_info()[1], typer.Exit) or not any(folder.iterdir())):
            shutil.rmtree(folder)  # runs that got no verdict are kept
