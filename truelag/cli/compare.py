"""Implement `truelag compare`: compare new runs with base runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from truelag.cli.gate import GateOutputs, Junit, Markdown, Report
from truelag.cli.options import Force, Json, Loader, duration_ns, reads_sources
from truelag.cli.usage import Command
from truelag.core.errors import TruelagError
from truelag.core.files import PathLike

if TYPE_CHECKING:
    from truelag.analysis.gates.interleaved_runs import Recorded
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
    new: Annotated[list[str] | None, typer.Option(metavar="SOURCE...", help="Runs from after the change.")] = None,
    base_command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="The old program, to record instead of --base.")
    ] = None,
    new_command: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="The new program, to record instead of --new.")
    ] = None,
    runs: Annotated[
        int | None, typer.Option(metavar="N", help="Run each command N times. By default, until there is a verdict.")
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="D", help="Start no round that would end later. Without --runs, 5min.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option(metavar="D", help="End each command after this long, as Ctrl-C would.")
    ] = None,
    threads: Annotated[
        bool, typer.Option("--threads", help="Time the commands' periodic threads, if they open no loop.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Keep the commands' runs in this folder.")
    ] = None,
    force: Force = False,
    margin: Annotated[
        list[str] | None,
        typer.Option(metavar="PERCENT|D", help="How much worse a metric may be: 10% by default, a duration, or both."),
    ] = None,
    shared_host: Annotated[
        bool, typer.Option("--shared-host", help="Judge only what the code controls, as on a CI runner.")
    ] = False,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Judge this metric instead of p50, p99 and misses. Repeatable."),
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
    import tempfile

    from truelag.analysis.gates import comparison
    from truelag.analysis.gates.interleaved_runs import Plan, move_earlier_runs, record_interleaved
    from truelag.analysis.gates.margin import Margin
    from truelag.analysis.gates.metric_tests import MIN_RUNS
    from truelag.analysis.gates.result import INCONCLUSIVE
    from truelag.cli.terminal import print_status
    from truelag.system.signals import stop_on_signals

    outputs = GateOutputs(junit, markdown, report, as_json)
    outputs.check_paths()
    margins, metrics = margin or [], [name for text in metric or () for name in text.split(",")]
    Margin.parse(margins)  # so that a bad option costs no recording
    comparison.named_metrics(metrics)

    def compare_runs(*sides: Sequence[PathLike]) -> Result:
        before, after = ([load(str(source)) for source in side] for side in sides)
        return comparison.compare(
            before, after, margin=margins, metrics=metrics, streams=stream, shared_host=shared_host
        )

    if base and new and not (base_command or new_command or output or duration or time_limit or threads):
        if runs is not None:
            print_status("--runs applies only to commands. All the given runs are compared.")
        outputs.finish(compare_runs(base, new))
    if base or new or base_command is None or new_command is None:
        raise TruelagError(
            "Give recorded runs with --base and --new, or two programs with --base-command and --new-command. "
            "Only the latter take -o, --duration, --time-limit and --threads."
        )
    if runs is not None and runs < MIN_RUNS:
        raise TruelagError(f"--runs must be at least {MIN_RUNS}, not {runs}: fewer decide nothing.")
    commands = {"base": base_command, "new": new_command}
    plan, length_ns = Plan(runs, duration_ns(time_limit, "--time-limit")), duration_ns(duration)
    folder, is_kept = output or Path(tempfile.mkdtemp(prefix="truelag-")), True
    try:
        with stop_on_signals() as stop:
            rounds = record_interleaved(
                commands,
                plan,
                folder,
                force=force,
                duration_ns=length_ns,
                threads=threads,
                stop=stop,
                tell=print_status,
            )
            result, recorded = _judge_until_decided(rounds, compare_runs)
        is_unfinished = result.verdict == INCONCLUSIVE and (recorded.is_out_of_time or not runs)
        if is_unfinished:
            print_status(f"The runs are kept in {folder}")
        if force and (moved := move_earlier_runs(folder, len(recorded.base))):
            print_status(moved)
        try:
            outputs.finish(result)
        except typer.Exit:
            is_kept = is_unfinished
            raise
    finally:
        if not output and not (is_kept and any(folder.iterdir())):
            shutil.rmtree(folder)


def _judge_until_decided(
    rounds: Iterator[Recorded], compare_runs: Callable[[Sequence[PathLike], Sequence[PathLike]], Result]
) -> tuple[Result, Recorded]:
    """Record rounds until a look at them decides the comparison or there are no more. Return the last look."""
    from dataclasses import replace

    from truelag.analysis.gates.inference import LOOKS

    for recorded in rounds:
        if recorded.is_look or len(recorded.base) == 1:  # so that a misspelt stream costs one round, not all
            result = compare_runs(recorded.base, recorded.new)
        if recorded.is_look and not result.is_open:
            break
    if recorded.is_out_of_time and result.is_open and result.advice:
        is_too_many = len(recorded.base) + (result.extra["more_runs"] or 0) > LOOKS[-1]
        beyond = f" Over {LOOKS[-1]} rounds also need --runs." if is_too_many else ""
        advice = f"The time limit ended the recording, and --time-limit raises it.{beyond} {result.advice}"
        result = replace(result, advice=advice)
    return result, recorded
