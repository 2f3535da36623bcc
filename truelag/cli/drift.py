"""Implement `truelag drift`: compare a recording with a profile."""

from typing import Annotated

import typer

from truelag.cli.gate import GateOutputs, Junit, Markdown, Report
from truelag.cli.options import Json, Loader, Source, reads_sources


@reads_sources
def drift(
    profile: Annotated[str, typer.Argument(metavar="PROFILE", help="The profile that the policy was trained on.")],
    source: Source,
    load: Loader,
    channel: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=STREAM",
            help="Compare this channel with this stream. Repeatable. By default, with the one it was made from.",
        ),
    ] = None,
    margin: Annotated[
        str, typer.Option(metavar="PERCENT", help="How much worse a metric may be and still pass.")
    ] = "25%",
    junit: Junit = None,
    markdown: Markdown = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Judge whether today's timing still matches a profile."""
    from truelag.analysis.gates import drifting
    from truelag.core.profile import Profile
    from truelag.core.units import parse_share

    outputs = GateOutputs(junit, markdown, report, as_json)
    outputs.check_paths()
    trained, run = Profile.load(profile), load(source)
    outputs.finish(drifting.drift(trained, profile, run, channel or (), parse_share(margin, "--margin")), run)
