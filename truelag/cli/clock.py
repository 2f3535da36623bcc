from typing import Annotated

import typer

from truelag.cli.options import Json, Loader, reads_sources


@reads_sources
def clock(
    load: Loader,
    source: Annotated[
        str | None, typer.Argument(metavar="[SOURCE]", help="A daemon's log, a capture, phase data or a run.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say how well this host's clock, or a log's, is synchronised."""
    from truelag.analysis.clocks.quality import assess_live, assess_run
    from truelag.cli.terminal import print_quality
    from truelag.timesync.daemons.status import survey

    print_quality(assess_live(survey()) if source is None else assess_run(load(source, kind="phase")), as_json)
