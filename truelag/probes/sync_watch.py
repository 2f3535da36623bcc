"""Keeping an eye on this host's clock while something else is measured."""

from __future__ import annotations

import contextlib
import datetime
import threading
from typing import Any, Callable, Iterator

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND
from truelag.system.worker import Parent, Worker
from truelag.timesync.daemons.status import Survey, survey

EVERY_S = 5
_SAME_SPELL = ("daemon", "state", "reference", "findings")


class SyncWatch:
    """Asks at once, and then from a thread. `spells` has an entry for each time that the state stayed the same."""

    def __init__(self) -> None:
        self.spells: list[dict[str, Any]] = []
        self.error_ns: int | None = None
        self._stop = threading.Event()

    def __enter__(self) -> SyncWatch:
        self._take(survey())
        threading.Thread(target=self._follow, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def _follow(self) -> None:
        while not self._stop.wait(EVERY_S):
            self._take(survey())

    def _take(self, found: Survey) -> None:
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        main = found.main
        spell: dict[str, Any] = {
            "from": now,
            "until": now,
            "readings": 1,
            "synchronised": found.synchronised,
            "daemon": main.daemon,
            "state": main.state,
            "reference": main.reference,
            "max_abs_s": None if main.offset_s is None else abs(main.offset_s),
            "error_s": found.error_s,
            "findings": sorted(finding.code for finding in found.findings),
        }
        earlier = self.spells
        if earlier and all(earlier[-1][key] == spell[key] for key in _SAME_SPELL):
            *earlier, last = earlier
            spell.update({"from": last["from"], "readings": last["readings"] + 1})
            for key in ("max_abs_s", "error_s"):
                spell[key] = max((one[key] for one in (last, spell) if one[key] is not None), default=None)
        self.spells, self.error_ns = [*earlier, spell], _error_ns(found)  # a new list, for another thread reads it


@contextlib.contextmanager
def claims_to(take: Callable[[int | None], None]) -> Iterator[None]:
    """Pass on what can be claimed for this host's clock, asking from a process of its own so as to delay nothing."""

    def listen(worker: Worker) -> None:
        with contextlib.suppress(TruelagError, ValueError, OSError):
            for message in worker:
                take(message["error_ns"])
        take(None)

    with Worker(_tell_claims) as worker:
        threading.Thread(target=listen, args=(worker,), daemon=True).start()
        yield


def _tell_claims(parent: Parent) -> None:
    while True:
        parent.send({"error_ns": _error_ns(survey())})
        if parent.stop.wait(EVERY_S):
            return


def _error_ns(found: Survey) -> int | None:
    return None if found.error_s is None else round(found.error_s * SECOND)
