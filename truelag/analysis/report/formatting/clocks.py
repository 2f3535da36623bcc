"""A clock's figures as people read them, the same in the terminal and in the report."""

from __future__ import annotations

from typing import Any

from truelag.analysis.clocks.quality import Figures, Quality
from truelag.core.clock_log import OBSERVED
from truelag.core.units import format_duration

Rows = dict[str, str]

_SPANS = {
    "offset_s": "latest offset",
    "error_s": "error at most",
    "rms_s": "offset RMS",
    "p99_abs_s": "offset p99",
    "max_abs_s": "offset max",
    "mean_s": "offset mean",
    "path_delay_s": "path delay",
    "time_to_lock_s": "time to lock",
    "duration_s": "duration",
    "longest_gap_s": "longest gap",
}
STABILITY_NAMES = {"oadev": "Allan deviation", "tdev": "TDEV", "mtie": "MTIE"}


def _offset(summary: Figures) -> str:
    offset, low, high = (summary[f"offset{end}_s"] for end in ("", "_low", "_high"))
    return f"{format_duration(offset)} ± {format_duration(max(high - offset, offset - low))}"


def verdict(quality: Quality) -> str:
    figures = quality.clocks[quality.main]
    if quality.log.format == "run":
        if "offset_s" in quality.log.details:
            return f"At the end, the remote clock minus this host's was {_offset(quality.log.details)}."
        pairs = (f"{name}, {_offset(track.details)}" for name, track in quality.log.tracks.items())
        return f"At the end, each clock's offset was: {'; '.join(pairs)}."
    if quality.log.format == "table":
        looks = "show that two clocks disagree" if quality.synchronised is False else "show no sign of wrong clocks"
        return f"The stamps {looks}. They cannot show the offset itself: `truelag probe` does."
    if quality.synchronised is None:
        known = "the reference for other clocks" if figures["state"] != OBSERVED else None
        return f"This clock is {known}." if known else "This source does not show whether a clock is locked."
    if not quality.synchronised:
        return "Not synchronised."
    if figures["count"] > 1:
        spread = f"{format_duration(figures['rms_s'])} RMS and {format_duration(figures['max_abs_s'])} at worst"
        return f"Synchronised: by the daemon's own measure, {spread} while locked."
    error = figures["error_s"]
    return f"Synchronised, says {quality.main}" + ("." if error is None else f", to within {format_duration(error)}.")


def clock_figures(figures: Figures) -> Rows:
    everything = figures["all"]
    rows = {"state": figures["state"]}
    single = everything["count"] <= 1
    if not single:
        locked = "" if figures["state"] == OBSERVED else f"{figures['count']:,} locked, of "
        rows["samples"] = f"{locked}{everything['count']:,}"
    for key, label in _SPANS.items():
        if figures[key] is not None and (not single or key in ("offset_s", "error_s", "path_delay_s")):
            rows[label] = format_duration(figures[key])
    if not everything["count"]:
        rows["latest offset"] = "unknown"
    elif not single and not figures["count"]:
        rows["unlocked RMS, max"] = (
            f"{format_duration(everything['rms_s'])}, {format_duration(everything['max_abs_s'])}"
        )
    if figures["rate_hz"]:
        rows["rate"] = f"{figures['rate_hz']:.3g} Hz"
    if figures["frequency_ppm"] is not None:
        rows["frequency"] = f"{figures['frequency_ppm']:+.3f} ppm"
    if figures["lock_losses"]:
        rows["lock lost"] = f"{figures['lock_losses']:,}×"
    if figures["grandmaster"]:
        rows["follows"] = figures["grandmaster"]
        if not single:
            rows["changes of master"] = f"{figures['grandmaster_changes']:,}"
    if "steers" in figures["details"]:
        rows["steers the clock"] = "yes" if figures["details"]["steers"] else "no"
    for key, name in STABILITY_NAMES.items() if figures["stability"] else ():
        for point in (figures["stability"][key][0], figures["stability"][key][-1]):
            value = f"{point['value']:.2g}" if key == "oadev" else format_duration(point["value"])
            rows[f"{name}, {format_duration(point['tau_s'])}"] = value
    return rows


def spell_figures(spells: list[dict[str, Any]]) -> dict[str, Rows]:
    """For each column's title, its cells by the time from which a run's own host was in that state."""
    return {
        "daemon": {str(one.get("from")): str(one.get("daemon")) for one in spells},
        "state": {str(one.get("from")): str(one.get("state")) for one in spells},
    }


def traffic_figures(messages: dict[str, dict[str, Any]]) -> dict[str, Rows]:
    """For each column's title, its cells by the kind of message."""
    timed = {kind: one for kind, one in messages.items() if one["rate_hz"]}
    return {
        "count": {
            kind: f"{one['count']:,}" + (f", {one['missed']:,} missed" if one["missed"] else "")
            for kind, one in messages.items()
        },
        "rate": {kind: f"{one['rate_hz']:.3g} Hz" for kind, one in timed.items()},
        "longest gap": {kind: format_duration(one["longest_gap_s"]) for kind, one in timed.items()},
    }
