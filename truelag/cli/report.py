from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import REPORT_MARK, ForceOther, Json, Loader, Sources, check_replaceable, reads_sources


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
    from truelag.cli.terminal import analysing, print_json, say
    from truelag.core.files import replace_file

    check_replaceable(output, "report", REPORT_MARK, force=force, read=sources)
    runs = [load(source) for source in sources]
    with analysing():
        page, analyses = render(runs)
    replace_file(output, page)
    if as_json:
        print_json({"report": str(output), "sources": {name: one.to_json() for name, one in zip(sources, analyses)}})
    say(f"Wrote {output}")
