"""List every check, with what it applies to and the codes that it can give.

A new finding is a function, a line in one of these lists, and a line in `core/finding_catalogue.py`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, ParamSpec

from truelag.analysis.clocks.stream_findings import clock_warnings
from truelag.analysis.findings import (
    chains,
    delivery,
    directions,
    lab,
    loops,
    loss,
    measurement,
    periodic,
    probe_hosts,
    regimes,
    requests,
)
from truelag.analysis.loops.recorded import RecordedLoop
from truelag.analysis.loops.summary import planned_clock_warnings
from truelag.analysis.stats.lab import RecordedLab
from truelag.analysis.stats.schema import ChainStats, LabStats, LoopStats, StreamStats
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.stream_info import Role

_Subject = ParamSpec("_Subject")

DELAY = "delay"
"""The entry in `StreamCheck.kinds` for every stream of delays, whether or not it states its kind."""

MESSAGE_ROLES = frozenset(Role) - {Role.LOOP}
"""The roles of the streams that time messages, and not a loop's cycles."""


class Scope(enum.Enum):
    """Say which streams a check runs on where several time the same messages, as `rtt` and `rtt_wire` do."""

    ALL = enum.auto()
    PRIMARY = enum.auto()  # the main stream. Also a secondary one, if the main one is not shown beside it
    SECONDARY = enum.auto()


@dataclass(frozen=True)
class StreamCheck:
    """Describe a check of one stream. By default it applies to the primary streams of messages' delays."""

    function: Callable[[Stream, StreamStats], Iterable[Finding]]
    codes: Collection[str]
    roles: Collection[Role] = MESSAGE_ROLES
    kinds: Collection[str] = (DELAY,)  # `DELAY`, or any of `NON_DELAY_KINDS`
    scope: Scope = Scope.PRIMARY
    needs_fine_stamps: bool = False  # rounded timestamps, or those of several sources, would give it a false pattern

    def applies_to(self, stream: Stream, *, alone: bool) -> bool:
        """Return whether to check a stream. `alone` says that no other stream of the same messages is shown."""
        if self.needs_fine_stamps and not stream.info.shows_stalls:
            return False
        is_secondary = stream.info.same_messages_as is not None
        in_scope = {Scope.ALL: True, Scope.PRIMARY: alone or not is_secondary, Scope.SECONDARY: is_secondary}
        kind = DELAY if stream.is_delay else stream.kind
        return stream.info.role in self.roles and kind in self.kinds and in_scope[self.scope]


@dataclass(frozen=True)
class Check(Generic[_Subject]):
    """Describe a check of something that spans several streams: a loop, a link, a lab or a chain."""

    function: Callable[_Subject, Iterable[Finding]]
    codes: Collection[str]
    applies_to: Callable[_Subject, bool] | None = None  # None applies to all


def run_checks(checks: Iterable[Check[_Subject]], /, *args: _Subject.args, **kw: _Subject.kwargs) -> Iterator[Finding]:
    """Yield the findings of those checks that apply to the subject, which the other arguments give."""
    for check in checks:
        if check.applies_to is None or check.applies_to(*args, **kw):
            yield from check.function(*args, **kw)


_CLOCK_FAULTS = ("sim-time", "tai-utc", "clock-offset", "clock-step", "clock-drift")

VALIDITY: tuple[Check[[Stream]], ...] = (
    Check(clock_warnings, _CLOCK_FAULTS, lambda stream: not stream.loop),
    Check(planned_clock_warnings, ["planned-clock"], lambda stream: bool(stream.loop)),
)
"""The checks that the gates run before they judge a stream. They give every code whose effect is `INVALID`."""

STREAM_CHECKS = (
    StreamCheck(measurement.check_origin, ["not-measured"]),
    StreamCheck(measurement.check_clocks, [*_CLOCK_FAULTS, "above-floor", "unbounded"]),
    StreamCheck(delivery.check_stalls, ["stalls"]),
    StreamCheck(
        delivery.check_long_delays, ["long-delays"], [Role.LINK, Role.TOPIC, Role.MOCAP, Role.VIDEO, Role.IMPORTED]
    ),
    StreamCheck(
        periodic.check_periodic_stalls, ["periodic-stall", "possible-scan", "batching"], needs_fine_stamps=True
    ),
    StreamCheck(
        periodic.check_periodic_events, ["periodic-stall", "batching"], kinds=["period"], needs_fine_stamps=True
    ),
    StreamCheck(periodic.check_periodic_wakeups, ["periodic-stall"], [Role.LOOP], ["lateness"], Scope.ALL),
    StreamCheck(regimes.check_regime_changes, ["regime-change"], needs_fine_stamps=True),
    StreamCheck(requests.check_server_keeps_up, ["queueing"], [Role.REQUEST]),
    StreamCheck(delivery.check_long_periods, ["gaps"], [Role.IMPORTED, Role.TOPIC], ["period"]),
    StreamCheck(chains.check_policy_period, ["gaps"], [Role.CHAIN], ["period"]),
    StreamCheck(delivery.check_late_wakeups, ["missed-deadlines"], [Role.LOOP], ["lateness"], Scope.ALL),
    StreamCheck(loops.check_watched_periods, ["missed-deadlines", "hidden-cycles"], [Role.LOOP], ["period"]),
    StreamCheck(loss.check_loss, ["no-replies", "loss-burst", "loss"]),
    StreamCheck(loss.check_unanswered_at_end, ["unanswered-at-end"]),
    StreamCheck(measurement.check_closed_loop, ["restored", "closed-loop"]),
    StreamCheck(measurement.check_tail_evidence, ["short-recording"]),
    StreamCheck(delivery.check_order, ["reordering", "duplicates"]),
    StreamCheck(measurement.check_send_times, ["no-send-times", "pauses"]),
    StreamCheck(measurement.check_timestamps, ["user-timestamps", "missing-timestamps"], scope=Scope.SECONDARY),
    StreamCheck(measurement.check_send_lateness, ["unsent"], kinds=["lateness"], scope=Scope.ALL),
    StreamCheck(measurement.check_cycle_count, ["short-recording"], [Role.LOOP], [DELAY, "lateness"], Scope.ALL),
    StreamCheck(measurement.check_event_count, ["short-recording"], [Role.IMPORTED], ["period"]),
)

LOOP_CHECKS: tuple[Check[[RecordedLoop, LoopStats]], ...] = (
    Check(loops.check_ticks, ["no-cycles", "planned-clock"]),
    Check(loops.check_last_cycle, ["long-last-cycle"], loops.has_valid_timing),
    Check(loops.check_starvation, ["host-overloaded"], loops.has_valid_timing),
    Check(loops.check_overruns, ["overruns"], loops.has_valid_timing),
    Check(loops.check_deadlines, ["missed-deadlines"], loops.has_valid_timing),
    Check(loops.check_spike_causes, ["spike-cause"], loops.has_valid_timing),
    Check(loops.check_rate, ["off-rate"], loops.has_valid_timing),
)

PROBE_CHECKS: tuple[Check[[probe_hosts.Probe]], ...] = (
    Check(probe_hosts.check_host_time, ["host-overloaded", "late-sends"]),
    Check(probe_hosts.check_own_queue, ["queueing"]),
)

LINK_CHECKS: tuple[Check[[directions.Link]], ...] = (Check(directions.check_asymmetry, ["asymmetry"]),)

LAB_CHECKS: tuple[Check[[RecordedLab, LabStats]], ...] = (
    Check(lab.check_queueing, ["queueing"]),
    Check(lab.check_shared_stalls, ["shared-stall"]),
    Check(lab.check_loads, ["load-short"]),
    Check(lab.check_interfaces, ["weak-signal", "interface-errors"]),
)

CHAIN_CHECKS: tuple[Check[[ChainStats, Sequence[Finding]]], ...] = (
    Check(chains.check_tail, ["chain-tail"]),
    Check(chains.check_stage_loss, ["chain-loss"]),
    Check(chains.check_lower_bound, ["lower-bound"]),
)
