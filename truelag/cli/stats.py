from typing import Annotated

import typer

from truelag.cli.options import Json, Loader, reads_sources


@reads_sources
def stats(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A run folder, ping's output or a table.")],
    load: Loader,
    as_json: Json = False,
) -> None:
    """Print a recording's figures and findings."""
    from truelag.analysis.findings import analyse
    from truelag.cli.terminal import print_analysis

    print_analysis(analyse(load(source)), as_json)
