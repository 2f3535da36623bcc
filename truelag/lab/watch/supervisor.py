"""Keeping a lab's stations going. One that fails is started again by itself.

An agent measures only for so long, and a reflector that restarted alone would show as loss. So before the shortest
such limit, all stations end together and begin a new round.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from truelag.analysis.report.formatting.lab import Rows
from truelag.analysis.stats.summary import brief
from truelag.core.units import SECOND, format_duration, format_share
from truelag.lab.coordinator import Crew
from truelag.lab.model import Lab
from truelag.lab.recorder import MEASURED, Gatherer
from truelag.lab.watch.window_buffer import Recent
from truelag.lab.watch.window_checks import Judge
from truelag.timesync.host_clock import HostClock

Show = Callable[[Rows, str], None]

_SETTLE_NS = 3 * SECOND  # for late replies. One that is later still counts as lost
_CALL_EVERY_NS = 3 * SECOND
_SHOW_EVERY_NS, _SHOWN_NS = SECOND, 10 * SECOND
_NEVER = 1 << 63


def watch_lab(lab: Lab, judge: Judge, stop: threading.Event, duration_ns: int | None, show: Show | None) -> None:
    clock = HostClock()
    end_ns = _NEVER if duration_ns is None else clock.now() + duration_ns
    while not stop.is_set() and clock.now() < end_ns:
        _Round(lab, judge, clock, show).run(stop, end_ns)


class _Round:
    def __init__(self, lab: Lab, judge: Judge, clock: HostClock, show: Show | None) -> None:
        self._lab, self._judge, self._now, self._show = lab, judge, clock.now, show
        self._recent = Recent(clock.now)
        self._gatherer = Gatherer(lab, lambda: self._recent, self._forget)
        self._gatherer.open()
        self._crew = Crew(lab, self._gatherer, clock)
        self._judged_ns = _NEVER

    def run(self, stop: threading.Event, end_ns: int) -> None:
        judge, gatherer = self._judge, self._gatherer
        with self._crew as crew:
            crew.begin(stop)
            self._judged_ns = called_ns = shown_ns = crew.began_ns
            gatherer.began(crew.began_ns)
            if (gatherer.limit_ns or _NEVER) < judge.window_ns:
                judge.warn_once("window", "An agent's --max-duration is under --window, so only budgets are judged.")
            while not stop.is_set() and (now := self._now()) < min(
                end_ns, crew.began_ns + (gatherer.limit_ns or _NEVER)
            ):
                crew.turn()
                crew.drop_silent()
                judge.look_at(gatherer)
                if crew.heard_until_ns - _SETTLE_NS >= self._judged_ns + judge.window_ns:
                    self._close_window(self._judged_ns + judge.window_ns)
                if now > called_ns + _CALL_EVERY_NS:
                    called_ns = now
                    crew.call_missing()
                if self._show and now > shown_ns + _SHOW_EVERY_NS:
                    shown_ns = now
                    self._show(self._rows(), f"The last {format_duration(_SHOWN_NS / SECOND)}")
            crew.finish(early=True)
            gatherer.flush()
        self._catch_up(self._now())

    def _forget(self, prefixes: list[str]) -> None:
        self._judge.retire(self._recent, prefixes, self._judged_ns, self._now())

    def _catch_up(self, until_ns: int) -> None:
        while self._judged_ns + self._judge.window_ns < until_ns:
            self._close_window(self._judged_ns + self._judge.window_ns)
        self._close_window(max(until_ns, self._judged_ns), last=True)

    def _close_window(self, end_ns: int, *, last: bool = False) -> None:
        self._judge.close_window(self._recent, self._judged_ns, end_ns, last=last)
        self._judged_ns = end_ns

    def _rows(self) -> Rows:
        streams = self._recent.streams(self._now() - _SHOWN_NS, lambda name: name.endswith(("/rtt", "/lateness")))
        latest = {stream.name.partition("/")[0]: brief(stream) for stream in streams if len(stream)}
        subjects = [subject.removeprefix("probe ") for _, subject in self._judge.alerts.active]
        subjects += [self._lab.channels.get(subject.partition(" ")[0], "") for subject in subjects]
        alerted = {subject.partition("/")[0] for subject in subjects}
        rows = []
        for name, probe in self._gatherer.probes.items():
            figures = latest.get(name, {})
            state = "ALERT" if name in alerted else "ok" if probe["state"] == MEASURED else probe["state"]
            rows.append(
                {
                    "probe": name,
                    "from": probe["from"],
                    "to": probe["to"] or probe["target"],
                    **{key: format_duration(figures[f"{key}_s"]) if figures else "" for key in ("p50", "p99", "max")},
                    "lost": format_share(figures["loss_share"]) if figures else "",
                    "state": state,
                }
            )
        return rows
