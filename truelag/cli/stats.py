"""Implement `truelag stats`: print a recording's statistics and findings."""

from truelag.cli.options import Json, Loader, Source, reads_sources


@reads_sources
def stats(source: Source, load: Loader, as_json: Json = False) -> None:
    """Print a recording's figures and findings."""
    from truelag.analysis.findings.analyse import analyse
    from truelag.cli.progress import analysis_progress
    from truelag.cli.results import print_analysis

    run = load(source)
    with analysis_progress():
        analysis = analyse(run)
    print_analysis(analysis, as_json)
