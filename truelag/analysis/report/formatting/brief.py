"""Format a run's main streams as one row each, for output that must fit on a screen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from truelag.analysis.report.formatting.lab import Rows
from truelag.analysis.report.formatting.streams import Cells, format_clock_error, table_bounds
from truelag.analysis.stats.schema import StreamStats
from truelag.core.findings import Finding
from truelag.core.stream_info import RTT, StreamInfo
from truelag.core.units import format_duration, format_share

_MAX_ROWS = 8


def brief_rows(streams: Mapping[str, StreamStats], findings: Sequence[Finding]) -> Rows:
    """Return a row for each main stream, without empty columns. Of many streams, those with warnings are kept."""
    warned = list(dict.fromkeys(one.stream for one in findings if one.is_warning and one.stream in streams))
    names = [name for name, stats in streams.items() if _is_main(StreamInfo.parse(name, stats["details"]), stats)]
    kept = list(dict.fromkeys([*(name for name in warned if name in names), *names]))[:_MAX_ROWS]
    rows = [{"stream": name, **_cells(name, streams[name])} for name in names if name in kept]
    if len(names) > len(kept):
        rows.append({**dict.fromkeys(rows[0], ""), "stream": f"{len(names) - len(kept):,} more"})
    return [{title: cell for title, cell in row.items() if any(one[title] for one in rows)} for row in rows]


def _is_main(info: StreamInfo, stats: StreamStats) -> bool:
    if info.is_captured:  # a graph has many topics, and the parts of each one's delay would push them out
        return info.same_messages_as is None
    if info.leg:
        return info.leg.direction == RTT or not info.leg.is_wire
    return not info.is_send_lateness and bool(stats["count"] or not info.loop)


def _cells(name: str, stats: StreamStats) -> Cells:
    info, share, misses = StreamInfo.parse(name, stats["details"]), stats["loss_share"], stats["misses"]
    are_messages = not info.loop and stats["kind"] not in ("period", "age")
    return {
        "count": f"{stats['count']:,}",
        "p50": format_duration(stats["p50_s"]),
        "p99": format_duration(stats["p99_s"]),
        "max": format_duration(stats["max_s"]),
        "lost": "" if not are_messages else "unknown" if share is None else format_share(share),
        "stalls": f"{stats['stalls']['count']:,}" if stats["stalls"] else "",
        "misses": f"{misses['count']:,}" if misses else "",
        **{
            label: "" if bound_s == 0 else format_clock_error(bound_s) for label, bound_s in table_bounds(stats).items()
        },
        **({"clock error": "above floor"} if info.is_above_floor else {}),
    }
