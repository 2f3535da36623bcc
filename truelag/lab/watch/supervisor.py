"""Keep a lab's stations running, and cut their recording into windows. A station that fails is restarted on its own.

An agent limits how long a measurement may last, and a reflector that restarted alone would show as loss. All stations
therefore end together before the shortest such limit, and begin a new session.
"""

from __future__ import annotations

import threading
from collections.abc import Callable

from truelag.analysis.report.formatting.lab import Rows
from truelag.analysis.stats.schema import BriefStats
from truelag.analysis.stats.summary import brief_stats
from truelag.core.lab_run import probe_name
from truelag.core.stream_info import RTT, StreamInfo
from truelag.core.units import SECOND, format_duration, format_share
from truelag.lab.coordinator import Coordinator
from truelag.lab.model import Lab
from truelag.lab.recorder import MEASURED, LabRecorder
from truelag.lab.watch.delay_stats import SUMMARY_KEYS
from truelag.lab.watch.window_buffer import WindowBuffer
from truelag.lab.watch.window_checks import WindowChecker
from truelag.timesync.host_clock import HostClock

ShowTable = Callable[[Rows, str], None]
"""A function that redraws the live table, given its rows and its title."""

_REPLY_TIMEOUT_NS = 3 * SECOND  # a window stays open this long for late replies. Later ones count as lost
_RESTART_EVERY_NS = 3 * SECOND
_REDRAW_EVERY_NS = SECOND
_TABLE_SPAN_NS = 10 * SECOND
_NEVER_NS = 1 << 63


def watch_lab(
    lab: Lab, checker: WindowChecker, stop: threading.Event, duration_ns: int | None, show: ShowTable | None
) -> None:
    """Run the lab and check each window, until `stop` is set or `duration_ns` has passed."""
    clock = HostClock()
    end_ns = _NEVER_NS if duration_ns is None else clock.now() + duration_ns
    while not stop.is_set() and clock.now() < end_ns:
        _Session(lab, checker, clock, show).run(stop, end_ns)


class _Session:
    """Run all stations from one common start to one common end."""

    def __init__(self, lab: Lab, checker: WindowChecker, clock: HostClock, show: ShowTable | None) -> None:
        self._checker, self._now, self._show = checker, clock.now, show
        self._buffer = WindowBuffer(clock.now)
        self._recorder = LabRecorder(lab, lambda: self._buffer, self._on_restart)
        self._recorder.open()
        self._coordinator = Coordinator(lab, self._recorder, clock)
        self._checked_until_ns = _NEVER_NS

    def run(self, stop: threading.Event, end_ns: int) -> None:
        """Measure until `stop` is set, or until `end_ns` or an agent's limit. Then check the remaining windows."""
        checker, recorder = self._checker, self._recorder
        with self._coordinator as coordinator:
            coordinator.begin(stop)
            began_ns = self._checked_until_ns = restarted_ns = redrawn_ns = coordinator.began_ns
            recorder.began(began_ns)
            if self._agent_limit_ns < checker.window_ns:
                checker.warn_once("window", "An agent's --max-duration is under --window, so only budgets are judged.")
            while not stop.is_set() and (now_ns := self._now()) < min(end_ns, began_ns + self._agent_limit_ns):
                coordinator.poll()
                coordinator.drop_silent_stations()
                checker.check_stations(recorder)
                if coordinator.received_until_ns - _REPLY_TIMEOUT_NS >= self._window_end_ns:
                    self._close_window(self._window_end_ns)
                if now_ns > restarted_ns + _RESTART_EVERY_NS:
                    restarted_ns = now_ns
                    coordinator.start_missing_stations()
                if self._show and now_ns > redrawn_ns + _REDRAW_EVERY_NS:
                    redrawn_ns = now_ns
                    self._show(self._table_rows(), f"The last {format_duration(_TABLE_SPAN_NS / SECOND)}")
            coordinator.finish(early=True)
            recorder.flush()
        self._close_remaining_windows(self._now())

    @property
    def _agent_limit_ns(self) -> int:
        """Return how long the strictest agent so far will measure for."""
        return self._recorder.limit_ns or _NEVER_NS

    @property
    def _window_end_ns(self) -> int:
        """Return the end of the oldest window that has not been checked."""
        return self._checked_until_ns + self._checker.window_ns

    def _on_restart(self, prefixes: list[str]) -> None:
        """Check and discard what a restarted host or probe had recorded under these prefixes."""
        self._checker.retire(self._buffer, prefixes, self._checked_until_ns, self._now())

    def _close_remaining_windows(self, until_ns: int) -> None:
        while self._window_end_ns < until_ns:
            self._close_window(self._window_end_ns)
        self._close_window(max(until_ns, self._checked_until_ns), last=True)

    def _close_window(self, end_ns: int, *, last: bool = False) -> None:
        self._checker.close_window(self._buffer, self._checked_until_ns, end_ns, last=last)
        self._checked_until_ns = end_ns

    def _table_rows(self) -> Rows:
        """Return a row of the live table for each probe."""
        streams = self._buffer.streams(self._now() - _TABLE_SPAN_NS, _stands_for_its_probe)
        summaries = {probe_name(stream.name): brief_stats(stream) for stream in streams if len(stream)}
        alerted = self._checker.alerted_probes()
        return [
            {
                "probe": name,
                "from": probe["from"],
                "to": probe["to"] or probe["target"],
                **_delay_cells(summaries.get(name)),
                "state": "ALERT" if name in alerted else "ok" if probe["state"] == MEASURED else probe["state"],
            }
            for name, probe in self._recorder.probes.items()
        ]


def _stands_for_its_probe(info: StreamInfo) -> bool:
    """Return whether the live table shows this stream: a round trip in user space, or a loop's lateness."""
    if info.loop:
        return info.loop.deadline_s is not None
    return info.leg is not None and info.leg.direction == RTT and not info.leg.is_wire


def _delay_cells(summary: BriefStats | None) -> dict[str, str]:
    """Return a probe's delays and loss as text. The cells are empty if it recorded nothing."""
    if summary is None or summary["loss_share"] is None:
        return dict.fromkeys((*SUMMARY_KEYS, "lost"), "")
    delays = {label: format_duration(summary[key]) for label, key in SUMMARY_KEYS.items()}
    return {**delays, "lost": format_share(summary["loss_share"])}
