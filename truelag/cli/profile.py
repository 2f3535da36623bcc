"""Implement `truelag profile`: build a profile from recordings."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.options import ForceOther, Json, Loader, Sources, reads_sources
from truelag.cli.overwrite import PROFILE_MARK, check_replaceable

if TYPE_CHECKING:
    from truelag.derive.dds.unitree_info import RobotInfo


@reads_sources
def profile(
    sources: Sources,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="PROFILE", help="The profile to write.")],
    load: Loader,
    channel: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=STREAM", help="Make this channel. Repeatable. By default, one for each stream."),
    ] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,NAME[=STREAM]", help="Halve a round trip into two channels, labelled as assumed."),
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=AMOUNT", help="Add a delay to a channel: like 5ms, or the JSON of `response` or `offset`."
        ),
    ] = None,
    force: ForceOther = False,
    as_json: Json = False,
) -> None:
    """Make a profile, to replay recordings in simulation."""
    from truelag.analysis.profiling.build import make_profile
    from truelag.analysis.profiling.holdout import format_statistics
    from truelag.analysis.report.formatting.streams import channel_cells
    from truelag.cli.joint_sources import load_together
    from truelag.cli.progress import analysis_progress
    from truelag.cli.terminal import print_findings, print_json, print_status, print_table
    from truelag.core.units import format_duration

    inputs = [*sources, load.given.get("join"), *(one.partition("=")[2] for one in add or ())]
    check_replaceable(output, "profile", PROFILE_MARK, force=force, read=inputs)
    runs = load_together(sources, load)
    with analysis_progress():
        built = make_profile(runs, channel or (), split or (), add or ())
    built.profile.save(output)
    if as_json:
        print_json({"profile": str(output), **built.to_json()})
    else:
        print_table({name: channel_cells(one) for name, one in built.profile.items()}, "channel")
        for stream, bound_s in built.shown.items():
            if halves := built.held_out[stream]:
                corner = f"held out: {stream}" + (f", ± {format_duration(bound_s)}" if bound_s else "")
                titles = {"replay": "replay of 1st half", "recorded": "recorded 2nd half"}
                print_table({titles[half]: format_statistics(halves[half]) for half in halves}, corner)
        print_findings(one for one in built.findings if one.code != "lower-bound")
        for robot in built.robots:
            _print_evidence(robot, output)
    print_status(f"Wrote {output}")


def _print_evidence(robot: RobotInfo, output: Path) -> None:
    """Print what a robot's channels hold, what they lack, and how to add that."""
    from truelag.analysis.findings.chains import lower_bound_finding
    from truelag.analysis.profiling.robots import link_remedies, marking_lines
    from truelag.analysis.report.formatting.robots import format_measured
    from truelag.cli.terminal import Note, print_notes

    notes = [Note("measured", format_measured(robot))]
    notes += [Note("missing", lower_bound_finding(robot).message)] if robot["missing"] else []
    print_notes([*notes, *(Note("to add", text) for text in link_remedies(robot))])
    if lines := marking_lines(robot):
        print_notes([Note("to add  ", "For the time in the program, put in these two lines, which send nothing:")])
        print(*(f"    {line}" for line in lines), sep="\n")
        text = "Capture again while the first command runs, and then run the second:"
        print_notes([Note(" " * len("measured"), text)])
        print("    truelag record -o marks/ -- python YOUR_SCRIPT.py")
        print(f"    truelag profile NEW_CAPTURE marks/ -o {shlex.quote(str(output))}", flush=True)
        text = "If that Python lacks truelag, put the file from `truelag bundle` on its PYTHONPATH."
        print_notes([Note(" " * len("measured"), text)])
