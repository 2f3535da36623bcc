"""One HTML page that needs nothing else: no network, no scripts."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

import jinja2

from truelag.analysis import balance
from truelag.analysis.figures import KIND_NAMES, stream_figures
from truelag.analysis.findings import Analysis, analyse
from truelag.analysis.report import plots
from truelag.analysis.stats import Stats
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import count_of, format_duration, format_share
from truelag.core.version import __version__

_MEANINGS = {
    "rtt": "Program to program and back, less the time that the reflector held each packet: what a controller feels.",
    "rtt_wire": "The same packets from kernel to kernel and back: the network alone.",
    "send_lateness": "How long after its planned time each probe left. This is the probe's own error, not the link's.",
}


def render(runs: Sequence[Run], trials: Sequence[balance.Trial] = ()) -> tuple[str, list[Analysis]]:
    """The page, and each run's figures."""
    analyses = [analyse(run) for run in runs]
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
    page = templates.get_template("page.html").render(
        sources=[_source(*one) for one in zip(names, runs, analyses)],
        trials=trials,
        episode=format_duration(balance.EPISODE_S),
        version=__version__,
    )
    return page, analyses


def _source(name: str, run: Run, analysis: Analysis) -> dict[str, Any]:
    streams = [_stream(stream, analysis.streams[stream.name]) for stream in run.values()]
    main = next((stream for stream in run.values() if stream.kind != "lateness"), None)
    stats = analysis.streams[main.name] if main is not None else None
    return {
        "name": name,
        "facts": _facts(run, main),
        "headline": _headline(stats) if stats and stats["count"] else None,
        "tiles": _tiles(stats) if stats and stats["count"] else [],
        "findings": analysis.findings,
        "streams": streams,
    }


def _stream(stream: Stream, stats: Stats) -> dict[str, Any]:
    return {
        "name": stream.name,
        "origin": stream.origin,
        "meaning": _MEANINGS.get(stream.name) if "target" in stream.details else None,
        "figures": stream_figures(stats),
        "plots": plots.draw(stream, stats),
    }


def _facts(run: Run, main: Stream | None) -> dict[str, Any]:
    info, details = run.info, main.details if main is not None else {}
    facts = {
        "Recorded": info.get("created"),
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


def _headline(stats: Stats) -> str:
    if stats["min_s"] < 0:
        return "Some delays are negative, so the clocks behind these figures cannot be trusted."
    what = {"round_trip": "A round trip", "compute": "A computation"}.get(stats["kind"], "A message")
    p50, p99, worst = (format_duration(stats[key]) for key in ("p50_s", "p99_s", "max_s"))
    tail = f"One in a hundred took {p99} or more, and the slowest" if stats["count"] >= 100 else "The slowest"
    text = f"{what} usually took {p50}. {tail} took {worst}."
    if stats["age"]:
        text += f" At worst, the receiver's newest data was {format_duration(stats['age']['max_s'])} old."
    return text


def _tiles(stats: Stats) -> list[tuple[str, str, str]]:
    """Label, figure and a remark."""
    stalls, kind = stats["stalls"], KIND_NAMES.get(stats["kind"], "delay")
    tiles = [
        ("Median", format_duration(stats["p50_s"]), f"{kind}, {stats['origin']}"),
        ("99th percentile", format_duration(stats["p99_s"]), f"of {count_of(stats['count'], 'message')}"),
        ("Slowest", format_duration(stats["max_s"]), f"fastest {format_duration(stats['min_s'])}"),
    ]
    if stats["lost"] is not None:
        tiles.append(("Lost", format_share(stats["loss_share"]), count_of(stats["lost"], "message")))
    if stalls:
        tiles.append(("Stalls", f"{stalls['count']:,}", f"waits over {format_duration(stalls['threshold_s'])}"))
    return tiles
