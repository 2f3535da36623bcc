"""Monitor this host's clock synchronisation while something else is measured."""

from __future__ import annotations

import contextlib
import datetime
import threading
from typing import Callable, Iterator

from truelag.core.clock_log import SyncInterval
from truelag.core.errors import TruelagError
from truelag.core.units import SECOND
from truelag.system.worker import Parent, Worker
from truelag.timesync.daemons.status import Survey, survey

EVERY_S = 5


class SyncWatch:
    """Read the sync state on entry, and then every `EVERY_S` from a thread.

    Attributes:
        sync_intervals: one entry for each interval in which the state stayed the same.
        error_ns: the latest maximum error of this host's clock, or None if it is not synchronised.
    """

    def __init__(self) -> None:
        self.sync_intervals: list[SyncInterval] = []
        self.error_ns: int | None = None
        self._stop = threading.Event()

    def __enter__(self) -> SyncWatch:
        self._add_reading(survey())
        threading.Thread(target=self._poll, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def _poll(self) -> None:
        while not self._stop.wait(EVERY_S):
            self._add_reading(survey())

    def _add_reading(self, reading: Survey) -> None:
        """Extend the last interval with this reading, or begin a new one if the state has changed."""
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        main = reading.main
        interval: SyncInterval = {
            "from": now,
            "until": now,
            "readings": 1,
            "synchronised": reading.synchronised,
            "daemon": main.daemon,
            "state": main.state,
            "reference": main.reference,
            "max_abs_s": None if main.offset_s is None else abs(main.offset_s),
            "error_s": reading.error_s,
            "findings": sorted(finding.code for finding in reading.findings),
        }
        earlier = self.sync_intervals
        if earlier and _state_of(earlier[-1]) == _state_of(interval):
            *earlier, last = earlier
            interval["from"], interval["readings"] = last["from"], last["readings"] + 1
            interval["max_abs_s"] = _max_known(last["max_abs_s"], interval["max_abs_s"])
            interval["error_s"] = _max_known(last["error_s"], interval["error_s"])
        self.sync_intervals, self.error_ns = (
            [*earlier, interval],
            _error_ns(reading),
        )  # a new list: another thread reads it


def _state_of(interval: SyncInterval) -> tuple[object, ...]:
    """Return the values whose change begins a new interval."""
    return interval["daemon"], interval["state"], interval["reference"], interval["findings"]


def _max_known(*values: float | None) -> float | None:
    """Return the largest value that is not None, or None if there is none."""
    return max((value for value in values if value is not None), default=None)


@contextlib.contextmanager
def publish_clock_error(callback: Callable[[int | None], None]) -> Iterator[None]:
    """Pass this host's maximum clock error in ns, or None if unknown, to `callback` every `EVERY_S`.

    A separate process reads it, so that the caller is not delayed.
    """

    def listen(worker: Worker) -> None:
        with contextlib.suppress(TruelagError, ValueError, OSError):
            for message in worker:
                callback(message["error_ns"])
        callback(None)

    with Worker(_send_clock_errors) as worker:
        threading.Thread(target=listen, args=(worker,), daemon=True).start()
        yield


def _send_clock_errors(parent: Parent) -> None:
    while True:
        parent.send({"error_ns": _error_ns(survey())})
        if parent.stop.wait(EVERY_S):
            return


def _error_ns(reading: Survey) -> int | None:
    """Return the maximum error of this host's clock, or None if it is unknown."""
    return None if reading.error_s is None else round(reading.error_s * SECOND)
