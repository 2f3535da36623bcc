"""Where a lab's hosts and links go on its map. The page draws them, so that their names stay text."""

from __future__ import annotations

import cmath
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from truelag.analysis.report.formatting.lab import carried
from truelag.analysis.stats.summary import Stats
from truelag.core.findings import Finding
from truelag.core.units import format_duration

_WIDTH, _LETTER, _SMALL_LETTER = 1000, 8.2, 6.8
_APART = 46  # between links that join the same hosts
_MAX_LABELLED, _LONGEST_NAME = 12, 22


def lay_out(lab: Stats, findings: Sequence[Finding]) -> dict[str, Any]:
    """Hosts stand on an ellipse. Points are complex numbers."""
    count = len(lab["hosts"])
    by_pair = defaultdict(list)
    for name, probe in lab["probes"].items():
        if probe["to"] not in (None, probe["from"]):
            by_pair[tuple(sorted((probe["from"], probe["to"])))].append(name)
    abreast = max(map(len, by_pair.values()), default=1)
    height = min(60 + _APART * abreast, 600) if count < 3 else 380 if count < 7 else 620
    turns = (math.pi + 2 * math.pi * at / count for at in range(count))
    places = {
        name: complex(_WIDTH / 2 + (_WIDTH / 2 - 110) * math.cos(turn), height / 2 + (height / 2 - 40) * math.sin(turn))
        for name, turn in zip(lab["hosts"], turns)
    }
    warnings = (one for one in findings if one.severity == "warning" and one.code != "short-recording")
    warned = {(finding.stream or "").partition("/")[0] for finding in warnings}
    links = []
    for (one, other), names in by_pair.items():
        for at, name in enumerate(names):
            aside = 1j * cmath.rect(_APART * (at - (len(names) - 1) / 2), cmath.phase(places[other] - places[one]))
            probe = lab["probes"][name]
            links.append(_link(name, probe, places[probe["from"]], places[probe["to"]], aside, name in warned))
    hosts = [_host(name, host, places[name]) for name, host in lab["hosts"].items()]
    return {"width": _WIDTH, "height": height, "hosts": hosts, "links": links, "labelled": len(links) <= _MAX_LABELLED}


def _box(centre: complex, width: float, height: float) -> dict[str, float]:
    return {"x": centre.real - width / 2, "y": centre.imag - height / 2, "width": width, "height": height}


def _host(name: str, host: Stats, place: complex) -> dict[str, Any]:
    shown = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
    absent = host["state"] in ("missing", "lost")
    box = _box(place, max(len(shown) * _LETTER + 20, 84), 44)
    remark = host["state"] if absent else {"none": "runs nothing"}.get(host["reach"], host["reach"])
    return {"name": shown, "remark": remark, "absent": absent, "box": box, "x": place.real, "y": place.imag}


def _link(name: str, probe: Stats, start: complex, end: complex, aside: complex, warned: bool) -> dict[str, Any]:
    pull = (start + end) / 2 + 2 * aside

    def along(share: float) -> complex:
        return (1 - share) ** 2 * start + 2 * share * (1 - share) * pull + share**2 * end

    medians = [ways["rtt"]["p50_s"] for ways in (probe["phases"] or {}).values() if ways["rtt"]["count"]]
    is_feed = probe["state"] == "measured" and not probe["phases"]  # which has no round trip
    label = name if is_feed else f"{name}: no figures"
    if medians:
        label = f"{name}: {format_duration(medians[0])}, {carried(probe['control'])}"
    arrow, middle = along(0.74), along(0.42 if abs(aside) < 1 else 0.5)  # off the centre, where straight links cross
    heading = math.degrees(cmath.phase(along(0.75) - arrow))
    return {
        "path": "M {} Q {} {}".format(*(f"{point.real:.1f} {point.imag:.1f}" for point in (start, pull, end))),
        "arrow": f"translate({arrow.real:.1f} {arrow.imag:.1f}) rotate({heading:.1f})",
        "label": label,
        "box": _box(middle, len(label) * _SMALL_LETTER + 6, 18),
        "x": middle.real,
        "y": middle.imag,
        "style": "absent" if not (medians or is_feed) else "warned" if warned else "fine",
    }
