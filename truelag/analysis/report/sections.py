"""Build the report's sections: one for each stream that is shown, and one for each clock."""

from __future__ import annotations

from typing import NamedTuple

from truelag.analysis.clocks.quality import Quality
from truelag.analysis.findings.analyse import Analysis
from truelag.analysis.report import clock_plots, plots
from truelag.analysis.report.canvas import Plot
from truelag.analysis.report.formatting.chains import END_TO_END_ROLES
from truelag.analysis.report.formatting.clocks import clock_cells, message_columns
from truelag.analysis.report.formatting.lab import is_link_stream, link_control_rates
from truelag.analysis.report.formatting.streams import Cells, stream_cells
from truelag.analysis.report.meanings import meaning_of
from truelag.analysis.stats.progress import step
from truelag.core.run import Run
from truelag.core.stream import Stream, iter_releasing
from truelag.core.stream_info import RTT

_MAX_CLOCKS = 20
_MAX_LINKS_IN_FULL = 4


class Section(NamedTuple):
    """Hold the statistics and the plots of one stream or clock."""

    name: str
    origin: str
    meaning: str | None
    cells: Cells
    plots: list[Plot]


def stream_sections(run: Run, analysis: Analysis) -> list[Section]:
    """Return a section for each of a run's streams that the page shows."""
    shown, sections = _shown_streams(run, analysis), []
    for stream in iter_releasing(shown, run.values()):
        with step(1 / len(shown), stream.name):
            stats = analysis.streams[stream.name]
            cells, drawn = stream_cells(stats), plots.draw(stream, stats)
            sections.append(Section(stream.name, stream.origin, meaning_of(stream), cells, drawn))
    return sections


def clock_sections(quality: Quality) -> list[Section]:
    """Return a section for each clock, and one for a capture's messages."""
    between_hosts = "The far host's wall clock minus the probing one's, as estimated from the probes."
    meaning = between_hosts if quality.log.format == "run" else None
    sections = [
        Section(name, "clock", meaning, clock_cells(stats), clock_plots.draw(quality.log.track(name), stats))
        for name, stats in list(quality.clocks.items())[:_MAX_CLOCKS]
    ]
    if messages := quality.log.details.get("messages"):
        columns = message_columns(messages)
        cells = {kind: "; ".join(filter(None, (one.get(kind) for one in columns.values()))) for kind in messages}
        sections.append(Section("messages", "capture", f"For each kind of message: {'; '.join(columns)}.", cells, []))
    return sections


def _shown_streams(run: Run, analysis: Analysis) -> list[Stream]:
    """Return the streams that get a section, in order.

    Of a chain, those are the streams that span it and the stage that causes its tail. Of the seven streams of a lab's
    link, they are the round trip, and both directions if the links are few.
    """
    tails = {chain["tail"]["stream"] for chain in (analysis.chains or {}).values() if chain["tail"]}
    of_chains = [
        one for one in run.values() if one.info.chain and (one.info.chain.role in END_TO_END_ROLES or one.name in tails)
    ]
    streams = [*of_chains, *(one for one in run.values() if not one.info.chain and (len(one) or not one.loop))]
    if not analysis.lab:
        return streams
    with_directions = len(link_control_rates(analysis.lab)) <= _MAX_LINKS_IN_FULL

    def is_shown(stream: Stream) -> bool:
        if not is_link_stream(stream.name, analysis.streams[stream.name]):
            return True
        leg = stream.info.leg
        return leg is not None and not leg.is_wire and (with_directions or leg.direction == RTT)

    return [stream for stream in streams if is_shown(stream)]
