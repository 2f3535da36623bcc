"""Implement `truelag check`: check a recording against a budget."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.gate import GateOutputs, Junit, Markdown, Report
from truelag.cli.options import Json, Loader, Source, reads_sources


@reads_sources
def check(
    source: Source,
    budget: Annotated[Path, typer.Option(metavar="FILE", help="The limits, in TOML.")],
    load: Loader,
    junit: Junit = None,
    markdown: Markdown = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Judge a recording against a budget."""
    from truelag.analysis.gates import checking
    from truelag.analysis.gates.budget import load_budget

    outputs = GateOutputs(junit, markdown, report, as_json)
    outputs.check_paths()
    limits, run = load_budget(budget), load(source)
    outputs.finish(checking.check(run, limits), run)
