"""Serve a watch's statistics and alerts to Prometheus."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import cast

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from truelag.core.files import wrap_os_errors
from truelag.lab.watch.delay_stats import BUCKETS_S, SUMMARY_KEYS
from truelag.lab.watch.window_checks import WindowChecker
from truelag.system.address import Address


@contextlib.contextmanager
def serve_metrics(listen: Address, checker: WindowChecker) -> Iterator[Address]:
    """Serve the metrics over HTTP from a background thread, and yield the address that is listened on."""
    registry = CollectorRegistry()
    registry.register(_Metrics(checker))
    host = listen.preferred()[1][0] if listen.host else "0.0.0.0"
    with wrap_os_errors(
        f"--metrics {listen}", "listen there", "Give a free port on an address of this host, or 'off'."
    ):
        server, _ = start_http_server(listen.port, host, registry)
    with server:
        try:
            yield Address(host, server.server_port)
        finally:
            server.shutdown()


class _Metrics(Collector):
    """Read the checker's current state at each scrape."""

    def __init__(self, checker: WindowChecker) -> None:
        self._checker = checker

    def collect(self) -> Iterator[Metric]:
        checker = self._checker
        yield from self._totals()
        yield from self._latest()
        up = GaugeMetricFamily("truelag_host_up", "Whether the host's station is running.", labels=["host"])
        for host, is_up in checker.hosts_up.items():
            up.add_metric([host], is_up)
        alerts = GaugeMetricFamily("truelag_alert", "1 for each alert that is raised.", labels=["kind", "subject"])
        for key in checker.alerts.active:
            alerts.add_metric(key, 1)
        yield from (up, alerts)
        yield CounterMetricFamily("truelag_windows", "Windows that were judged.", checker.windows)
        yield CounterMetricFamily("truelag_incidents", "Incidents whose raw samples were kept.", checker.incidents)

    def _totals(self) -> Iterator[Metric]:
        """Yield the metrics that accumulate over all windows."""
        delays = HistogramMetricFamily("truelag_delay_seconds", "Of the messages that arrived.", labels=["stream"])
        lost = CounterMetricFamily("truelag_lost", "Messages that did not arrive.", labels=["stream"])
        for stream, totals in self._checker.delay_stats.totals.items():
            delays.add_metric([stream], list(zip([*map(str, BUCKETS_S), "+Inf"], totals.within.tolist())), totals.sum_s)
            lost.add_metric([stream], totals.lost)
        yield from (delays, lost)

    def _latest(self) -> Iterator[Metric]:
        """Yield the metrics of the last window."""
        delays = GaugeMetricFamily("truelag_window_delay_seconds", "In the last window.", labels=["stream", "figure"])
        errors = GaugeMetricFamily("truelag_clock_error_seconds", "The last window's error bound.", labels=["stream"])
        for stream, summary in self._checker.delay_stats.latest.items():
            for label, key in SUMMARY_KEYS.items() if summary["count"] else ():
                delays.add_metric([stream, label], cast(float, summary[key]))
            if summary["error_bound_s"] is not None:
                errors.add_metric([stream], summary["error_bound_s"])
        yield from (delays, errors)
