"""A lab's figures as people read them, the same in the terminal and in the report."""

from __future__ import annotations

from truelag.analysis.stats.control_rates import MAX_MISSED
from truelag.analysis.stats.summary import Stats
from truelag.core.units import count_of, format_amount, format_duration, format_share

Rows = list[dict[str, str]]

CONTROL_RULE = (
    f"A link carries a control rate if at most {format_share(MAX_MISSED)} of its round trips are lost, or longer than "
    "one cycle, in every phase. The controller must also ride out the longest wait."
)


def lab_tables(lab: Stats) -> dict[str, Rows]:
    """By title. Those with no rows are left out."""
    tables = {
        "Round trips": _round_trips(lab),
        "One way": _one_way(lab),
        "Control rates": [
            {
                "link": name,
                "from": probe["from"],
                "to": probe["to"] or probe["target"],
                **control_figures(probe["control"]),
            }
            for name, probe in links_of(lab).items()
        ],
        "Load": _loads(lab),
        "Hosts": _hosts(lab),
    }
    return {title: rows for title, rows in tables.items() if rows}


def links_of(lab: Stats) -> dict[str, Stats]:
    return {name: probe for name, probe in lab["probes"].items() if probe["phases"]}


def is_of_a_link(name: str, stats: Stats) -> bool:
    """Whether a lab's tables stand for this stream."""
    return "target" in stats["details"] and ("covers" not in stats["details"] or name.endswith("/rtt"))


def control_figures(control: Stats) -> dict[str, str]:
    return {"carries": carried(control), "longest wait": format_duration(control["longest_wait_s"])}


def carried(control: Stats) -> str:
    rate = control["max_rate_hz"]
    return "too few probes" if rate is None else f"{rate:,} Hz" if rate else "under 10 Hz"


def missed_figures(control: Stats) -> dict[str, str]:
    shares = control["missed_share"].items()
    return {f"{rate} Hz": "" if share is None else format_share(share) for rate, share in shares}


def interface_figures(lab: Stats) -> Rows:
    return [
        {
            "host": host,
            "interface": name,
            "received": format_amount(one["received_bytes"], "B"),
            "sent": format_amount(one["sent_bytes"], "B"),
            "errors": f"{one['errors']:,}",
            "drops": f"{one['drops']:,}",
            "signal, median and least": (
                f"{one['signal_median_dbm']:.0f}, {one['signal_min_dbm']} dBm" if one["signal_min_dbm"] else ""
            ),
        }
        for host, figures in lab["hosts"].items()
        for name, one in figures["interfaces"].items()
        if one["received_bytes"] or one["sent_bytes"]
    ]


def lab_headline(lab: Stats) -> str:
    links = links_of(lab)
    text = f"{count_of(len(links), 'link')} measured, among {count_of(len(lab['hosts']), 'host')}."
    tails = [
        (ways["rtt"]["p99_s"], name, phase)
        for name, link in links.items()
        for phase, ways in link["phases"].items()
        if ways["rtt"]["count"] >= 100
    ]
    if tails:
        p99_s, name, phase = max(tails)
        when = f", in the phase {phase}" if len(lab["phases"]) > 1 else ""
        text += (
            f" The longest tail is on {name}{when}: one round trip in a hundred took {format_duration(p99_s)} or more."
        )
    absent = [f"{name} {host['state']}" for name, host in lab["hosts"].items() if host["state"] in ("missing", "lost")]
    return text + (f" The run is partial: {', '.join(absent)}." if absent else "")


def _round_trips(lab: Stats) -> Rows:
    return [
        {
            "link": name,
            "phase": phase,
            **{key: format_duration(rtt[f"{key}_s"]) for key in ("p50", "p99", "max")},
            "lost": f"{format_share(rtt['loss_share'])} of {rtt['count'] + rtt['lost']:,}",
        }
        for name, link in links_of(lab).items()
        for phase, ways in link["phases"].items()
        if (rtt := ways["rtt"])["loss_share"] is not None
    ]


def _one_way(lab: Stats) -> Rows:
    return [
        {
            "link": name,
            "phase": phase,
            **{
                f"{title} {key}": format_duration(ways[way][f"{key}_s"])
                for title, way in (("out", "forward"), ("back", "back"))
                for key in ("p50", "p99")
            },
            "each ±": format_duration(ways["forward"]["error_bound_s"]),
        }
        for name, link in links_of(lab).items()
        for phase, ways in link["phases"].items()
        if ways["forward"] and ways["forward"]["count"]
    ]


def _loads(lab: Stats) -> Rows:
    return [
        {
            "phase": name,
            "from": load["from"],
            "to": load["to"],
            "shape": f"{load['frame_hz']:g} bursts a second" if load["frame_hz"] else "steady",
            "asked": format_amount(load["bits_per_s"], "bit/s"),
            "arrived": format_amount(load["arrived_bits_per_s"], "bit/s"),
        }
        for name, phase in lab["phases"].items()
        for load in phase["loads"]
    ]


def _hosts(lab: Stats) -> Rows:
    return [
        {
            "host": name,
            "reach": str(host["reach"]),
            "state": host["state"],
            "on the timeline to": f"± {format_duration(error_s)}" if (error_s := host["timeline_error_s"]) else "",
        }
        for name, host in lab["hosts"].items()
    ]
