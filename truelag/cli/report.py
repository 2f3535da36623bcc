"""Implement `truelag report`: write the HTML report."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import ForceOther, Json, Loader, Sources, reads_sources
from truelag.cli.overwrite import REPORT_MARK, check_replaceable


@reads_sources
def report(
    sources: Sources,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE.html", help="The page to write.")],
    load: Loader,
    force: ForceOther = False,
    as_json: Json = False,
) -> None:
    """Write one offline HTML page about recordings."""
    from truelag.analysis.report.page import render
    from truelag.cli.progress import analysis_progress
    from truelag.cli.terminal import print_json, print_status
    from truelag.core.files import replace_file

    check_replaceable(output, "report", REPORT_MARK, force=force, read=[*sources, load.given.get("join")])
    runs = [load(source) for source in sources]
    with analysis_progress():
        page, analyses = render(runs)
    replace_file(output, page)
    if as_json:
        print_json({"report": str(output), "sources": {name: one.to_json() for name, one in zip(sources, analyses)}})
    print_status(f"Wrote {output}")
