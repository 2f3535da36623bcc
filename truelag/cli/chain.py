"""Implement `truelag chain`: trace messages through the stages of a pipeline."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.options import Force, Json, Loader, Sources, reads_sources
from truelag.cli.overwrite import REPORT_MARK, check_same_kind
from truelag.core.errors import TruelagError

if TYPE_CHECKING:
    from truelag.core.chain import Chain
    from truelag.core.run import Run


@reads_sources
def chain(
    sources: Sources,
    load: Loader,
    stages: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="Marks, topics or columns in order, with constants like floor=5ms at the ends. Or a lab's chain.",
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="STAGE", help="The stage at which the policy reads its input. By default, the slowest."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="RUN", help="Save the chain's streams as a run.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report, with a waterfall.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Write a trace for Perfetto.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Follow each message from sensor to actuator, and say which stage is to blame."""
    from truelag.analysis.chains.trace import TRACE_SIGNATURE, as_trace
    from truelag.analysis.findings.analyse import analyse
    from truelag.cli.results import print_analysis
    from truelag.cli.terminal import print_status
    from truelag.core.files import replace_file
    from truelag.core.recording import check_output
    from truelag.core.run import save_run

    if output:
        if any(output.resolve() in (path := Path(source).resolve(), path.parent) for source in sources):
            raise TruelagError(f"{output}: that is the recording itself. Give -o another folder.")
        check_output(output, force=force)
    if report and trace and report.resolve() == trace.resolve():
        raise TruelagError(f"{report}: --report and --trace name the same file. Give each its own.")
    if report:
        check_same_kind(report, "report", REPORT_MARK, "--report")
    if trace:
        check_same_kind(trace, "trace", TRACE_SIGNATURE, "--trace")
    run = _follow(sources, load, stages, policy)
    if output:
        save_run(run, output, force=force)
    if trace:
        replace_file(trace, as_trace(list(run.values())))
    if report:
        from truelag.analysis.report.page import render

        page, (analysis,) = render([run])
        replace_file(report, page)
    print_analysis(analysis if report else analyse(run), as_json)
    for path in filter(None, (output, report, trace)):
        print_status(f"Wrote {path}")


def _follow(sources: list[str], load: Loader, stages: str | None, policy: str | None) -> Run:
    """Read the sources, and return the run of the chain through them. A table's stages are its columns."""
    from truelag.cli.joint_sources import load_together
    from truelag.core.time_range import Part
    from truelag.derive.chains.stages import timeline_origins_ns
    from truelag.derive.chains.streams import as_run
    from truelag.derive.parts import select_part
    from truelag.readers.tables.stages import open_for_chain, read_stages
    from truelag.readers.tables.table import Table

    if stages is None and len(sources) > 1 and (robot := _robot_run(load_together(sources, load), policy)):
        return robot
    runs, part = [], Part.parse(load.given.get("start"), load.given.get("end"))
    load_one = load if len(sources) == 1 else Loader({**load.given, "start": None, "end": None})
    for source in sources:
        if isinstance(opened := open_for_chain(source, load.given, load_one.__call__), Table):
            if len(sources) > 1:
                raise TruelagError(f"{opened.path}: a table must hold all of the stages. Give it alone.")
            if stages is None:
                raise TruelagError(
                    f"{opened.path}: set --stages to its columns of times, like A,B,C, in the order that messages "
                    f"take. {opened.describe_columns()}"
                )
            chain = _select_chain([], stages, policy)
            return as_run([read_stages(opened, chain.stages, load.given)], chain)
        runs.append(opened)
    if part and len(runs) > 1:  # they began at different times, and are cut at the same moments of the first
        origins = timeline_origins_ns(runs)
        runs = [select_part(run, part.shifted(origins[0] - origin)) for run, origin in zip(runs, origins)]
    robot = _robot_run(runs, policy) if stages is None else None
    return robot or as_run(runs, _select_chain(runs, stages, policy))


def _robot_run(runs: list[Run], policy: str | None) -> Run | None:
    """Return the streams of a robot's capture, joined to the other runs, or None if there is none or a lab's chain."""
    from truelag.core.lab_run import lab_info
    from truelag.core.run import Run
    from truelag.core.time_range import ORIGIN_KEY, origin_ns
    from truelag.derive.dds.unitree_joining import joined, robots_of

    if any((lab := lab_info(run)) and lab.chains for run in runs):
        return None
    if (run := next(filter(robots_of, joined(runs)), None)) is None:
        return None
    if policy is not None:
        raise TruelagError(f"{run.source}: its robot's policy is known. Leave out --policy, or give --stages.")
    notes = [note for one in runs for note in one.notes]
    streams = [one for one in run.values() if one.info.chain or one.info.topic]
    return Run(run.source, streams, {"sources": [one.name for one in runs], ORIGIN_KEY: origin_ns(run)}, notes)


def _select_chain(runs: list[Run], stages: str | None, policy: str | None) -> Chain:
    """Return the chain that --stages lists or names, or else the lab's only chain, with --policy applied."""
    from truelag.analysis.chains.stage_spec import parse_stages, with_policy
    from truelag.core.chain import group_by_chain
    from truelag.core.lab_run import lab_info
    from truelag.derive.chains.stages import known_stages

    declared = {name: one for run in runs if (lab := lab_info(run)) for name, one in lab.chains.items()}
    if runs and not declared and all(group_by_chain(run.values()) and not run.tables for run in runs):
        raise TruelagError(f"{runs[0].source}: is a chain that was followed already. Give it to `truelag stats`.")
    stages = next(iter(declared)) if stages is None and len(declared) == 1 else stages
    if stages is None:
        choice = f", or to one of its chains ({', '.join(declared)})" if declared else ""
        known = ", ".join(known_stages(runs)) or "nothing, since it has no marks, topics with timestamps, or frames"
        raise TruelagError(
            f"{runs[0].source}: set --stages to a list like A,B,C, in the order that messages take{choice}. "
            f"Choose from: {known}."
        )
    flag = "--stages"
    try:
        chain = declared.get(stages) or parse_stages(stages.split(","))
        flag = "--policy"
        return with_policy(chain, policy)
    except TruelagError as error:
        raise TruelagError(f"{flag}: {error}") from None
