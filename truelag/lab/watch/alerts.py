"""Alerts. Each is said once when it is raised and once when it clears, and lasts across a restart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from truelag.core.errors import TruelagError
from truelag.lab.watch.store import Store, utc_now

KINDS = BUDGET, DRIFT, DOWN, SILENT = "budget", "drift", "down", "silent"


class Alert(NamedTuple):
    kind: str
    subject: str
    message: str
    since: str


class Alerts:
    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        self._store, self._say = store, say
        self.active: dict[tuple[str, str], Alert] = {}  # replaced, never changed, for another thread reads it

    def resume(self) -> None:
        try:
            alerts = [
                Alert(*(str(entry[key]) for key in Alert._fields)) for entry in self._store.read_state()["alerts"]
            ]
        except (KeyError, TypeError) as error:
            raise TruelagError(f"{self._store.state_path}: it is damaged. Give -o another folder.") from error
        self.active = {(alert.kind, alert.subject): alert for alert in alerts}
        for alert in alerts:
            self._say(f"Still raised, since {alert.since}: {alert.message}")

    def update(self, kind: str, failing: Mapping[str, str], undecided: Callable[[str], bool]) -> list[Alert]:
        """`failing` has a message for each subject. Any other clears, unless it is undecided. Gives the new ones."""
        raised = [Alert(kind, *one, utc_now()) for one in failing.items() if (kind, one[0]) not in self.active]
        cleared = [
            alert
            for alert in self.active.values()
            if alert.kind == kind and alert.subject not in failing and not undecided(alert.subject)
        ]
        if raised or cleared:
            alerts = [alert for alert in (*self.active.values(), *raised) if alert not in cleared]
            self.active = {(alert.kind, alert.subject): alert for alert in alerts}
            self._store.write_state(alerts=[alert._asdict() for alert in alerts])
        for event, changed in (("raised", raised), ("cleared", cleared)):
            for alert in changed:
                self._store.log("alerts", {"event": event, **alert._asdict()})
                said = f"ALERT {kind}: {alert.message}" if event == "raised" else f"cleared {kind}: {alert.subject}"
                self._say(f"{utc_now()} {said}")
        return raised
