"""Render the report: one self-contained HTML page, with no scripts and no network access."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from truelag.analysis.clocks.quality import Quality, assess
from truelag.analysis.evaluation import cartpole
from truelag.analysis.findings.analyse import Analysis, analyse
from truelag.analysis.gates.result import Result
from truelag.analysis.loops.summary import worst_cycle_rows
from truelag.analysis.report import gate_plots, lab_map, waterfall
from truelag.analysis.report.formatting.lab import (
    CONTROL_RULE,
    Rows,
    control_cells,
    interface_rows,
    lab_tables,
    missed_cycle_cells,
)
from truelag.analysis.report.overview import Overview, main_stream, summarise
from truelag.analysis.report.sections import Section, clock_sections, stream_sections
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.schema import ControlRates, LabStats
from truelag.core.findings import Finding, warnings_first
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import format_duration, format_share
from truelag.core.version import __version__


class _Table(NamedTuple):
    title: str
    rows: Rows
    caption: str


class _Source(NamedTuple):
    """Hold all that the template shows of one run."""

    name: str
    sections: list[Section]
    overview: Overview
    chains: list[waterfall.Waterfall]
    map: lab_map.LabMap | None
    findings: list[Finding]
    tables: list[_Table]
    worst_cycles: dict[str, Rows]  # by loop
    facts: dict[str, object]


def render(
    runs: Sequence[Run], trials: Sequence[cartpole.Trial] = (), gate: Result | None = None
) -> tuple[str, list[Analysis]]:
    """Return the page's HTML, and each run's analysis. A gate's result is shown first."""
    qualities = [assess(run.clock_log) if run.clock_log else None for run in runs]
    analyses = []
    for run, quality in zip(runs, qualities):
        with step(0.8 / len(runs)):
            analyses.append(Analysis({}, warnings_first(quality.findings), {}) if quality and not run else analyse(run))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("truelag.analysis.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["share"] = format_share
    names = [run.name for run in runs]
    names = names if len(set(names)) == len(names) else [run.source for run in runs]
    sources = []
    for source in zip(names, runs, analyses, qualities):
        with step(0.2 / len(runs), "drawing"):
            sources.append(_build_source(*source))
    page = templates.get_template("page.html").render(
        sources=sources,
        trials=trials,
        gate=gate,
        gate_plots=gate_plots.draw(gate) if gate else [],
        episode=format_duration(cartpole.EPISODE_S),
        version=__version__,
    )
    return page, analyses


def _build_source(name: str, run: Run, analysis: Analysis, quality: Quality | None) -> _Source:
    sections = [*stream_sections(run, analysis), *(clock_sections(quality) if quality else [])]
    overview = summarise(run, analysis, quality)
    return _Source(
        name=name,
        sections=sections,
        overview=overview,
        chains=[waterfall.lay_out(label, chain, analysis.streams) for label, chain in (analysis.chains or {}).items()],
        map=lab_map.lay_out(analysis.lab, analysis.findings) if analysis.lab else None,
        findings=analysis.findings,
        tables=_tables(analysis.lab, overview.control_rates or {}),
        worst_cycles={label: rows for label, loop in analysis.loops.items() if (rows := worst_cycle_rows(loop))},
        facts=_facts(run, main_stream(run, analysis)),
    )


def _tables(lab: LabStats | None, control_rates: Mapping[str, ControlRates]) -> list[_Table]:
    """Return a lab's tables and the table of control rates, without those that have no rows."""
    tables = {**lab_tables(lab), "Interfaces": interface_rows(lab)} if lab else {}
    tables["Control rates"] = [
        {"link": name, **control_cells(control), **missed_cycle_cells(control)}
        for name, control in control_rates.items()
    ]
    captions = {"Control rates": f"Under each rate is the share of cycles that would be missed. {CONTROL_RULE}"}
    return [_Table(title, rows, captions.get(title, "")) for title, rows in tables.items() if rows]


def _facts(run: Run, main: Stream | None) -> dict[str, object]:
    """Return what is known of how a run was recorded, by label."""
    info = None if main is None else main.info
    facts = {
        "Recorded": run.info.get("created"),
        "Lab file": run.info.get("lab", {}).get("file"),
        "From": run.info.get("hosts", {}).get("local", {}).get("name"),
        "To": info and info.target,
        "Packets": f"{main.size_bytes:,} bytes" if main is not None and main.size_bytes else None,
        "Schedule": info and info.schedule,
        "DSCP": info and info.dscp,
        "Command": shlex.join(run.info.get("command", ())),
        "Commit": run.info.get("git_commit"),
        "Format": info and info.format,
    }
    return {label: value for label, value in facts.items() if value}
