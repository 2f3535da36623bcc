"""A watch's figures, for Prometheus."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from truelag.core.files import wrap_os_errors
from truelag.lab.watch.tally import BUCKETS_S
from truelag.lab.watch.window_checks import Judge
from truelag.system.address import Address


@contextlib.contextmanager
def serving_metrics(listen: Address, judge: Judge) -> Iterator[Address]:
    registry = CollectorRegistry()
    registry.register(_Metrics(judge))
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
    def __init__(self, judge: Judge) -> None:
        self._judge = judge

    def collect(self) -> Iterator[Metric]:
        judge = self._judge
        yield from self._totals()
        yield from self._latest()
        up = GaugeMetricFamily("truelag_host_up", "Whether the host's station is running.", labels=["host"])
        for host, is_up in judge.hosts_up.items():
            up.add_metric([host], is_up)
        alerts = GaugeMetricFamily("truelag_alert", "1 for each alert that is raised.", labels=["kind", "subject"])
        for key in judge.alerts.active:
            alerts.add_metric(key, 1)
        yield from (up, alerts)
        yield CounterMetricFamily("truelag_windows", "Windows that were judged.", judge.windows)
        yield CounterMetricFamily("truelag_incidents", "Incidents whose raw samples were kept.", judge.incidents)

    def _totals(self) -> Iterator[Metric]:
        delays = HistogramMetricFamily("truelag_delay_seconds", "Of the messages that arrived.", labels=["stream"])
        lost = CounterMetricFamily("truelag_lost", "Messages that did not arrive.", labels=["stream"])
        for stream, totals in self._judge.tally.totals.items():
            delays.add_metric([stream], list(zip([*map(str, BUCKETS_S), "+Inf"], totals.within.tolist())), totals.sum_s)
            lost.add_metric([stream], totals.lost)
        yield from (delays, lost)

    def _latest(self) -> Iterator[Metric]:
        delays = GaugeMetricFamily("truelag_window_delay_seconds", "In the last window.", labels=["stream", "figure"])
        errors = GaugeMetricFamily("truelag_clock_error_seconds", "The last window's error bound.", labels=["stream"])
        for stream, figures in self._judge.tally.latest.items():
            for figure in ("p50", "p99", "max") if figures["count"] else ():
                delays.add_metric([stream, figure], figures[f"{figure}_s"])
            if figures["error_bound_s"] is not None:
                errors.add_metric([stream], figures["error_bound_s"])
        yield from (delays, errors)
