"""Implement `truelag budget`: propose a budget from good runs."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import ForceFile, Json, Loader, Sources, reads_sources
from truelag.cli.overwrite import check_free

_RECOMMENDED_RUNS = 8


@reads_sources
def budget(
    sources: Sources,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The budget to write.")],
    load: Loader,
    headroom: Annotated[str, typer.Option(metavar="PERCENT", help="How far above the runs to put the limits.")] = "50%",
    force: ForceFile = False,
    as_json: Json = False,
) -> None:
    """Propose a budget from runs that are known to be good."""
    from truelag.analysis.gates.evidence import cautions, main_streams
    from truelag.analysis.gates.proposal import propose
    from truelag.cli.terminal import print_json, print_status
    from truelag.core.files import printable, replace_file
    from truelag.core.units import parse_share

    check_free(output, force=force, read=[*sources, load.given.get("join")])
    runs = [load(source) for source in sources]
    text = propose(runs, parse_share(headroom, "--headroom"))
    replace_file(output, text)
    findings = list(cautions(runs, main_streams(runs[0])))
    if as_json:
        print_json({"budget": str(output), "runs": len(sources), "findings": [one.to_json() for one in findings]})
    else:
        print(*map(printable, text.splitlines()), sep="\n", flush=True)
    for finding in findings:
        print_status(f"Warning: {finding.message}")
    if len(sources) < _RECOMMENDED_RUNS:
        advice = f"A budget from {_RECOMMENDED_RUNS} or more raises fewer false alarms."
        print_status(f"So few runs hardly show how runs differ. {advice}")
    print_status(f"Wrote {output}")
