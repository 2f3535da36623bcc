"""One HTML page that needs nothing else: no network, no scripts."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

import jinja2

from truelag.analysis.clocks.quality import Quality, assess
from truelag.analysis.clocks.stream_findings import clock_warnings
from truelag.analysis.evaluation import cartpole
from truelag.analysis.findings.analyse import Analysis, analyse
from truelag.analysis.gates.result import Result
from truelag.analysis.report import clock_plots, gate_plots, lab_map, plots, waterfall
from truelag.analysis.report.formatting import lab as lab_text
from truelag.analysis.report.formatting.chains import WHOLE_WAYS
from truelag.analysis.report.formatting.clocks import clock_figures, traffic_figures, verdict
from truelag.analysis.report.formatting.streams import KIND_NAMES, bounded, cycle_figures, stream_figures
from truelag.analysis.stats.control_rates import control_rates
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.summary import Stats
from truelag.core.findings import warnings_first
from truelag.core.run import Run
from truelag.core.stream import Stream, iter_releasing
from truelag.core.units import count_of, format_duration, format_share
from truelag.core.version import __version__

_MAX_CLOCKS = 20
_MAX_LINKS_IN_FULL = 4
_MEANINGS = {
    "rtt": "Program to program and back, less the time that the reflector held each packet: what a controller feels.",
    "rtt_wire": "The same packets from kernel to kernel and back: the network alone.",
    "forward": "From the probing program to the far one. The ± is all that the two clocks leave uncertain.",
    "back": "From the far program back to the probing one.",
    "forward_wire": "The way out, from kernel to kernel.",
    "back_wire": "The way back, from kernel to kernel.",
    "send_lateness": "How long after its planned time each probe left. This is the probe's own error, not the link's.",
}
_COVERED = {
    "stamp_to_receipt": "From the stamp in each message's header until the recorder had it.",
    "stamp_to_publish": "From the stamp in each message's header until it was published: the driver's or node's time.",
    "publish_to_receipt": "From publishing until the recorder had it: the middleware and the network.",
    "above_floor": "How much longer each message took than the fastest ones, by the sender's own counter.",
    "exposure_to_arrival": "From the middle of the cameras' exposure until the frame reached this host's kernel.",
    "exposure_to_transmit": "From the middle of the cameras' exposure until Motive sent the frame.",
    "processing_to_arrival": "From when Motive had the cameras' data until the frame reached this host's kernel.",
    "processing_to_transmit": "From when Motive had the cameras' data until it sent the frame.",
    "server_report": "As the server reports it. The network is not in it, and exposure may not be.",
    "request_to_reply": "From sending a request until its whole reply was here.",
    "transfer": "The round trip less the server's queue and inference: ZeroMQ and the network, both ways.",
    "queue": "How long each request waited in the server for those before it.",
    "inference": "How long the server's own function took.",
    "receipt_to_receipt": "From each message's receipt to the next one's.",
}
_CHAIN_MEANINGS = {
    "end_to_end": "From the first stage until the last one first had each message. Skipped ones are left out.",
    "age": "How old the message was that the last stage acted on, each time that it acted.",
    "stage": "From the stage before to this one, which makes the tail.",
}
_LOOP_MEANINGS = {
    "period": "From each tick to the next.",
    "lateness": "How long after its planned time each cycle began.",
    "compute": "How long this span took, each time.",
}


def render(
    runs: Sequence[Run], trials: Sequence[cartpole.Trial] = (), gate: Result | None = None
) -> tuple[str, list[Analysis]]:
    """The page, and each run's figures. A gate's result goes first."""
    qualities = [assess(run.clock_log) if run.clock_log else None for run in runs]
    analyses = []
    for run, quality in zip(runs, qualities):
        with step(0.8 / len(runs)):
            analyses.append(Analysis({}, warnings_first(quality.findings), {}) if quality and not run else analyse(run))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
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
            sources.append(_source(*source))
    page = templates.get_template("page.html").render(
        sources=sources,
        trials=trials,
        gate=gate,
        gate_plots=gate_plots.draw(gate) if gate else [],
        episode=format_duration(cartpole.EPISODE_S),
        version=__version__,
    )
    return page, analyses


def _source(name: str, run: Run, analysis: Analysis, quality: Quality | None) -> dict[str, Any]:
    drawn, streams = list(_shown(run, analysis)), []
    for stream in iter_releasing(drawn, run.values()):
        with step(1 / len(drawn), stream.name):
            streams.append(_stream(stream, analysis.streams[stream.name]))
    main = _main(run)
    stats = analysis.streams[main.name] if main is not None else None
    headline, tiles = None, []
    controls = {}
    if analysis.lab:
        main, headline = None, lab_text.lab_headline(analysis.lab)
        controls = {name: link["control"] for name, link in lab_text.links_of(analysis.lab).items()}
    elif analysis.chains:
        main = None
    elif main is not None and stats and stats["count"]:
        headline, tiles = _headline(main, analysis), _tiles(stats)
        controls = {main.name: control_rates([main])} if main.kind == "round_trip" else {}
    elif ticking := {name: loop for name, loop in analysis.loops.items() if loop["cycles"] > 1}:
        headline = " ".join(_loop_headline(name, loop, analysis) for name, loop in ticking.items())
        tiles = _loop_tiles(max(ticking, key=lambda name: ticking[name]["misses"]["share"]), analysis)
    elif woken := next(
        (one for one in analysis.streams.values() if one["origin"] == "imported" and one["count"]), None
    ):
        worst = format_duration(woken["max_s"])
        headline, tiles = (
            f"The worst of {count_of(woken['count'], 'cycle')} began {worst} late.",
            _tiles(woken, "cycle"),
        )
    elif quality and not run:
        headline, tiles = verdict(quality), _clock_tiles(quality)
    chains = analysis.chains or {}
    return {
        "name": name,
        "chains": [waterfall.lay_out(label, chain, analysis.streams) for label, chain in chains.items()],
        "facts": _facts(run, main),
        "headline": headline,
        "tiles": tiles,
        "findings": analysis.findings,
        "map": lab_map.lay_out(analysis.lab, analysis.findings) if analysis.lab else None,
        "tables": _tables(analysis.lab, controls),
        "worst_cycles": {name: rows for name, loop in analysis.loops.items() if (rows := cycle_figures(loop))},
        "streams": [*streams, *(_clocks(quality) if quality else [])],
    }


def _main(run: Run) -> Stream | None:
    """The stream that the headline speaks of. Among topics, that is the busiest."""
    delays = [stream for stream in run.values() if stream.is_delay and not stream.loop]
    return max(delays, key=lambda stream: len(stream) if "topic" in stream.details else 0, default=None)


def _shown(run: Run, analysis: Analysis) -> list[Stream]:
    """A lab has seven streams for each link. Its page keeps to the round trips, and to each way if links are few.

    Of a chain, it shows the whole way and the stage that makes the tail.
    """
    blamed = {chain["tail"]["stream"] for chain in (analysis.chains or {}).values() if chain["tail"]}
    wholes = [one for one in run.values() if one.details.get("role") in WHOLE_WAYS or one.name in blamed]
    streams = [*wholes, *(one for one in run.values() if "chain" not in one.details and (len(one) or not one.loop))]
    if not analysis.lab:
        return streams
    few = len(lab_text.links_of(analysis.lab)) <= _MAX_LINKS_IN_FULL
    ways = ("/rtt", "/forward", "/back") if few else ("/rtt",)
    others = {name for name, stats in analysis.streams.items() if not lab_text.is_of_a_link(name, stats)}
    return [stream for stream in streams if stream.name in others or stream.name.endswith(ways)]


def _tables(lab: Stats | None, controls: dict[str, Stats]) -> list[tuple[str, lab_text.Rows, str]]:
    """Title, rows and a caption."""
    tables = {**lab_text.lab_tables(lab), "Interfaces": lab_text.interface_figures(lab)} if lab else {}
    tables["Control rates"] = [
        {"link": name, **lab_text.control_figures(control), **lab_text.missed_figures(control)}
        for name, control in controls.items()
    ]
    captions = {
        "Control rates": f"Under each rate is the share of cycles that would be missed. {lab_text.CONTROL_RULE}"
    }
    return [(title, rows, captions.get(title, "")) for title, rows in tables.items() if rows]


def _clocks(quality: Quality) -> list[dict[str, Any]]:
    """A section for each clock, and one for a capture's messages."""
    between_hosts = "The far host's wall clock minus the probing one's, as estimated from the probes."
    sections = [
        {
            "name": name,
            "origin": "clock",
            "meaning": between_hosts if quality.log.format == "run" else None,
            "figures": clock_figures(figures),
            "plots": clock_plots.draw(quality.log.track(name), figures),
        }
        for name, figures in list(quality.clocks.items())[:_MAX_CLOCKS]
    ]
    if messages := quality.log.details.get("messages"):
        columns = traffic_figures(messages)
        figures = {kind: "; ".join(filter(None, (cells.get(kind) for cells in columns.values()))) for kind in messages}
        meaning = f"For each kind of message: {'; '.join(columns)}."
        sections.append({"name": "messages", "origin": "capture", "meaning": meaning, "figures": figures, "plots": []})
    return sections


def _clock_tiles(quality: Quality) -> list[tuple[str, str, str]]:
    figures = clock_figures(quality.clocks[quality.main])
    labels = ("state", "offset RMS", "offset max", "latest offset", "time to lock", "path delay")
    return [(label[0].upper() + label[1:], figures[label], quality.main) for label in labels if label in figures]


def _stream(stream: Stream, stats: Stats) -> dict[str, Any]:
    return {
        "name": stream.name,
        "origin": stream.origin,
        "meaning": _meaning(stream),
        "figures": stream_figures(stats),
        "plots": plots.draw(stream, stats),
    }


def _meaning(stream: Stream) -> str | None:
    if "covers" in stream.details:
        return _COVERED.get(stream.details["covers"])
    if "chain" in stream.details:
        return _CHAIN_MEANINGS.get(stream.details["role"])
    if stream.loop:
        return _LOOP_MEANINGS.get(stream.kind or "")
    return _MEANINGS.get(stream.name.rpartition("/")[2]) if "target" in stream.details else None


def _facts(run: Run, main: Stream | None) -> dict[str, Any]:
    info, details = run.info, main.details if main is not None else {}
    facts = {
        "Recorded": info.get("created"),
        "Lab file": info.get("lab", {}).get("file"),
        "From": info.get("hosts", {}).get("local", {}).get("name"),
        "To": details.get("target"),
        "Packets": f"{main.size_bytes:,} bytes" if main is not None and main.size_bytes else None,
        "Schedule": details.get("schedule"),
        "DSCP": details.get("dscp"),
        "Command": shlex.join(info.get("command", ())),
        "Commit": info.get("git_commit"),
        "Format": details.get("format"),
    }
    return {label: value for label, value in facts.items() if value}


def _headline(stream: Stream, analysis: Analysis) -> str:
    stats = analysis.streams[stream.name]
    if stats["min_s"] < 0:
        return "Some delays are negative, so the clocks behind these figures cannot be trusted."
    if clock_warnings(stream):
        return "The clocks behind these figures disagree, so they are no measure of latency."
    what = {"round_trip": "A round trip", "compute": "A computation"}.get(stats["kind"], "A message")
    what += f" on {stream.name}" if "topic" in stream.details else ""
    p50, p99, worst = (format_duration(stats[key]) for key in ("p50_s", "p99_s", "max_s"))
    tail = f"One in a hundred took {p99} or more, and the slowest" if stats["count"] >= 100 else "The slowest"
    text = f"{what} usually took {p50}. {tail} took {worst}."
    if {"forward", "back"} <= set(analysis.streams):
        out, back = (bounded(analysis.streams[way], "p50_s") for way in ("forward", "back"))
        text += f" The way out usually took {out}, and the way back {back}."
    if stats["age"]:
        text += f" At worst, the receiver's newest data was {format_duration(stats['age']['max_s'])} old."
    return text


def _loop_headline(name: str, loop: Stats, analysis: Analysis) -> str:
    late, missed = analysis.streams[f"{name}/lateness"], loop["misses"]["count"]
    return (
        f"The loop {name} missed {f'{missed:,}' if missed else 'none'} of {count_of(loop['cycles'], 'deadline')}. "
        f"Its worst cycle began {format_duration(max(late['max_s'], 0))} late."
    )


def _loop_tiles(name: str, analysis: Analysis) -> list[tuple[str, str, str]]:
    late, period = (analysis.streams[f"{name}/{part}"] for part in ("lateness", "period"))
    missed, planned = late["misses"], format_duration(analysis.loops[name]["period_s"])
    return [
        ("Median period", format_duration(period["p50_s"]), f"{name}, planned {planned}"),
        ("Lateness p99", format_duration(late["p99_s"]), f"of {count_of(late['count'], 'cycle')}"),
        ("Latest", format_duration(late["max_s"]), f"median {format_duration(late['p50_s'])}"),
        ("Misses", f"{missed['count']:,}", f"over {format_duration(missed['deadline_s'])} late"),
        ("Most in a row", f"{missed['longest_run']:,}", "misses"),
    ]


def _tiles(stats: Stats, noun: str = "message") -> list[tuple[str, str, str]]:
    """Label, figure and a remark."""
    stalls, kind = stats["stalls"], KIND_NAMES.get(stats["kind"], "delay")
    tiles = [
        ("Median", format_duration(stats["p50_s"]), f"{kind}, {stats['origin']}"),
        ("99th percentile", format_duration(stats["p99_s"]), f"of {count_of(stats['count'], noun)}"),
        ("Slowest", format_duration(stats["max_s"]), f"fastest {format_duration(stats['min_s'])}"),
    ]
    if stats["lost"] is not None:
        tiles.append(("Lost", format_share(stats["loss_share"]), count_of(stats["lost"], "message")))
    if stalls:
        tiles.append(("Stalls", f"{stalls['count']:,}", f"waits over {format_duration(stalls['threshold_s'])}"))
    return tiles
