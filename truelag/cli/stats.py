from truelag.cli.options import Json, Loader, Source, reads_sources


@reads_sources
def stats(source: Source, load: Loader, as_json: Json = False) -> None:
    """Print a recording's figures and findings."""
    from truelag.analysis.findings.analyse import analyse
    from truelag.cli.terminal import analysing, print_analysis

    run = load(source)
    with analysing():
        analysis = analyse(run)
    print_analysis(analysis, as_json)
