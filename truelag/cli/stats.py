"""Implement `truelag stats`: print the statistics and findings of a recording, or describe a profile."""

from truelag.cli.options import Json, Loader, Source, reads_sources
from truelag.cli.tuning import tune_for_analysis
from truelag.core.errors import ProfileGivenError, TruelagError


@reads_sources
def stats(source: Source, load: Loader, as_json: Json = False) -> None:
    """Print a recording's verdict and statistics, or describe a profile."""
    tune_for_analysis()
    from truelag.analysis.findings.analyse import analyse
    from truelag.cli.progress import analysis_progress
    from truelag.cli.results import print_analysis

    try:
        run = load(source)
    except ProfileGivenError as given:
        if flags := ["--" + name.replace("_", "-") for name, value in load.given.items() if value]:
            raise TruelagError(f"{given.name}: is a profile, and not a recording. Leave out {flags[0]}.") from None
        _print_profile(given.name, given.text, as_json)
        return
    with analysis_progress():
        analysis = analyse(run)
    print_analysis(analysis, as_json)


def _print_profile(name: str, text: str, as_json: bool) -> None:
    from truelag.analysis.profiling.build import channel_findings
    from truelag.analysis.report.formatting.streams import channel_cells, stall_cells
    from truelag.analysis.stats.channels import describe_channel
    from truelag.cli.terminal import print_findings, print_json, print_table
    from truelag.core.profile import from_json
    from truelag.core.units import format_share

    profile = from_json(text, name)
    channels = {label: describe_channel(channel) for label, channel in profile.items()}
    findings = channel_findings(profile)
    if as_json:
        notes = [one.to_json() for one in findings]
        print_json({"channels": channels, "provenance": profile.provenance, "findings": notes})
        return
    table = {}
    for label, channel in profile.items():
        described = channels[label].get("mix", [channels[label]])
        for number, ((weight, part), one) in enumerate(zip(channel.parts, described), 1):
            title = f"{label} {number} ({format_share(weight)})" if len(described) > 1 else label
            source = {"source": part.source} if part.source else {}
            table[title] = channel_cells(part) | stall_cells(one["stalls"]) | source
    print_table(table, "channel")
    print_findings(findings)
