"""Render the report: one self-contained HTML page, which needs no network."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from truelag.analysis.clocks.quality import Quality, assess
from truelag.analysis.evaluation import cartpole
from truelag.analysis.findings.analyse import Analysis, analyse
from truelag.analysis.findings.verdict import MergedFinding, Verdict, merge, rank, verdict_of
from truelag.analysis.gates.result import Result
from truelag.analysis.loops.summary import worst_cycle_rows
from truelag.analysis.report import assets, gate_plots, lab_map, stream_table, waterfall
from truelag.analysis.report.formatting.chains import staged_chains
from truelag.analysis.report.formatting.lab import (
    CONTROL_RULE,
    Rows,
    control_cells,
    interface_rows,
    lab_tables,
    missed_cycle_cells,
)
from truelag.analysis.report.overview import Overview, main_stream, summarise
from truelag.analysis.report.sections import (
    Section,
    clock_sections,
    listed_streams,
    shown_clocks,
    shown_streams,
    stream_section,
)
from truelag.analysis.report.timeline.build import Timeline, clock_timelines, stream_timelines
from truelag.analysis.report.timeline.data import TimelineData
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.schema import ControlRates, LabStats
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.time_range import PART_KEY
from truelag.core.units import format_duration, format_moment

_SCRIPTS = ("buckets", "chart", "lane", "timeline", "table", "page")


class _Table(NamedTuple):
    title: str
    rows: Rows
    caption: str


class _Source(NamedTuple):
    """Hold all that the template shows of one run."""

    name: str
    part: str  # what --start and --end left of it, if either was given
    verdict: Verdict
    findings: list[MergedFinding]  # but the one that the verdict quotes
    sections: list[Section]
    rows: list[stream_table.Row]
    timelines: list[Timeline]
    timelines_json: list[str]
    overview: Overview
    chains: list[waterfall.Waterfall]
    map: lab_map.LabMap | None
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
        with step(0.7 / len(runs)):
            analyses.append(Analysis({}, rank(quality.findings), {}) if quality and not run else analyse(run))
    names = [run.name for run in runs]
    names = names if len(set(names)) == len(names) else [run.source for run in runs]
    sources = []
    for source in zip(names, runs, analyses, qualities):
        with step(0.3 / len(runs), "drawing"):
            sources.append(_build_source(*source, len(runs)))
    templates = assets.templates()
    page = templates.get_template("page.html").render(
        sources=sources,
        trials=trials,
        gate=gate,
        gate_plots=gate_plots.draw(gate) if gate else [],
        episode=format_duration(cartpole.EPISODE_S),
        max_unfiltered=stream_table.MAX_UNFILTERED,
        assets=assets.load(_SCRIPTS),
        data=assets.pack(f"[{','.join(_source_json(source, templates, len(runs) > 1) for source in sources)}]"),
    )
    return page, analyses


def _source_json(source: _Source, templates: jinja2.Environment, is_named: bool) -> str:
    """Return what the scripts need of a source: its timelines, and the HTML of the sections that are not yet shown."""
    template, prefix = templates.get_template("section.html"), f"{source.name}: " * is_named
    sections = [None if one.is_shown else template.render(section=one, prefix=prefix) for one in source.sections]
    return f'{{"sections":{json.dumps(sections)},"timelines":[{",".join(source.timelines_json)}]}}'


def _build_source(name: str, run: Run, analysis: Analysis, quality: Quality | None, source_count: int) -> _Source:
    verdict, merged = verdict_of(analysis.findings, has_delays=bool(run)), merge(analysis.findings)
    shown = shown_streams(run, analysis, merged)
    timelines = [
        *stream_timelines(run, analysis, shown),
        *(clock_timelines(run, shown_clocks(quality)) if quality else ()),
    ]
    data = TimelineData(timelines, source_count)
    sections: list[Section] = []
    streams = listed_streams(run)
    for stream in streams:
        with step(0.8 / len(streams), stream.name):
            data.add(stream, len(sections))
            sections.append(stream_section(stream, analysis, is_shown=stream.name in shown))
    overview = summarise(run, analysis, quality)
    return _Source(
        name=name,
        part=_part(run),
        verdict=verdict,
        findings=[one for one in merged if one != verdict.basis],
        sections=[*sections, *(clock_sections(quality) if quality else [])],
        rows=stream_table.lay_out(run, analysis, sections),
        timelines=timelines,
        timelines_json=data.to_json(),
        overview=overview,
        chains=[
            waterfall.lay_out(label, chain, analysis.streams) for label, chain in staged_chains(analysis.chains).items()
        ],
        map=lab_map.lay_out(analysis.lab, analysis.findings, analysis.streams) if analysis.lab else None,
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


def _part(run: Run) -> str:
    if not (part := run.info.get(PART_KEY)):
        return ""
    return f"from {format_moment(part['start_s'])} to {format_moment(part['end_s']) if part['end_s'] else 'its end'}"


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
