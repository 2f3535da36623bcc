"""Requests on a schedule, whether or not replies come, through any middleware."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Mapping, Tuple

from truelag.core.units import MISSING, MS, SECOND
from truelag.probes.base import Feed
from truelag.system.pacing import TOO_LATE_NS, schedule

Send = Callable[[int], bool]
"""Given a number. False if the request could not even be queued."""
Receive = Callable[[int], Iterable[Tuple[int, Mapping[str, int]]]]
"""Given how long to wait at most. Each reply's number, and the spans that the server says it spent."""

GREETING = 2**62
"""The number of a request that is not measured."""

_COLUMNS = ("seq", "sent_ns", "delay_ns")
_LOOK_NS = 50 * MS
_OVERDUE_NS, _FORGET_NS = 2 * SECOND, 120 * SECOND


class Requests:
    """Gives `rtt` and `send_lateness`. If the server tells of spans, also those, and `transfer` for the rest."""

    def __init__(
        self, feed: Feed, send: Send, receive: Receive, size: int, spans: Iterable[str], **details: Any
    ) -> None:
        self._feed, self._send, self._receive, self._spans = feed, send, receive, list(spans)
        self._streams = ["rtt", *self._spans, *["transfer"] * bool(self._spans)]
        self._awaited: dict[int, int] = {}  # send times, by number
        self._overdue: dict[int, int] = {}  # written as lost, until their replies come
        self._answered_ns = 0
        settings = feed.settings
        details.update(target=settings.place, schedule="poisson" if settings.poisson else "periodic")
        feed.begin()
        for name in (*self._streams, "send_lateness"):
            own = {} if name == "send_lateness" else {"covers": "request_to_reply" if name == "rtt" else name}
            feed.run.add_stream(
                name,
                _COLUMNS,
                kind="lateness" if not own else "compute" if name in self._spans else "round_trip",
                origin=feed.origin if own else "measured",
                error_bound_s=0.0,
                period_s=None if settings.poisson else 1 / settings.rate_hz,
                size_bytes=size,
                blind_to=["duplicates"],
                details={**details, **own, **({"same_messages_as": "rtt"} if own and name != "rtt" else {})},
            )

    def run(self) -> None:
        feed, now, settings = self._feed, self._feed.clock.now, self._feed.settings
        began_ns = now()
        for seq, after_ns in enumerate(schedule(settings.rate_hz, settings.duration_ns, poisson=settings.poisson)):
            while not feed.stop.is_set() and (left_ns := began_ns + after_ns - now()) > 0:
                self._listen(left_ns)
            if feed.stop.is_set():
                break
            late_ns = (sent_ns := now()) - began_ns - after_ns
            is_sent = late_ns < TOO_LATE_NS and self._send(seq)
            feed.add("send_lateness", seq, sent_ns - late_ns, late_ns if late_ns < TOO_LATE_NS else MISSING)
            if is_sent:
                self._awaited[seq] = sent_ns
            elif late_ns < TOO_LATE_NS:
                self._write(seq, sent_ns, {})
            self._listen(0)
        # A server that is behind is waited for as long as it keeps answering.
        self._answered_ns = now()
        while self._awaited or (self._overdue and now() < self._answered_ns + _OVERDUE_NS and not feed.stop.is_set()):
            self._listen(_LOOK_NS)

    def _listen(self, longest_ns: int) -> None:
        now = self._feed.clock.now
        for seq, spans in self._receive(min(max(longest_ns, 0), _LOOK_NS)):
            if sent_ns := self._awaited.pop(seq, None) or self._overdue.pop(seq, None):
                self._answered_ns = now()
                rtt_ns, spans = self._answered_ns - sent_ns, {name: spans.get(name, 0) for name in self._spans}
                self._write(seq, sent_ns, {"rtt": rtt_ns, **spans, "transfer": max(rtt_ns - sum(spans.values()), 0)})
        while self._awaited and now() - self._awaited[(seq := next(iter(self._awaited)))] > _OVERDUE_NS:
            self._overdue[seq] = self._awaited.pop(seq)
            self._write(seq, self._overdue[seq], {})
        while self._overdue and now() - self._overdue[(seq := next(iter(self._overdue)))] > _FORGET_NS:
            del self._overdue[seq]
        self._feed.flush_if_due()

    def _write(self, seq: int, sent_ns: int, delays_ns: Mapping[str, int]) -> None:
        for name in self._streams:
            self._feed.add(name, seq, sent_ns, delays_ns.get(name, MISSING))
