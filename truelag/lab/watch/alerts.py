"""Raise and clear alerts. Each change is reported once, and raised alerts survive a restart."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from truelag.core.errors import TruelagError
from truelag.lab.watch.store import AlertEvent, AlertJson, Store, utc_timestamp

BUDGET, DRIFT, DOWN, SILENT = "budget", "drift", "down", "silent"


class Alert(NamedTuple):
    """Describe one raised alert. Its kind and subject identify it."""

    kind: str
    subject: str
    """`STREAM METRIC` for a budget, `CHANNEL METRIC` for drift, `host NAME` or `probe NAME` for down, and the name of
    a stream, probe or chain for silent."""
    message: str
    since: str  # in ISO 8601

    @classmethod
    def from_json(cls, entry: AlertJson) -> Alert:
        return cls(str(entry["kind"]), str(entry["subject"]), str(entry["message"]), str(entry["since"]))

    def to_json(self) -> AlertJson:
        return {"kind": self.kind, "subject": self.subject, "message": self.message, "since": self.since}


def host_subject(host: str) -> str:
    return f"host {host}"


def probe_subject(probe: str) -> str:
    return f"probe {probe}"


def metric_subject(stream: str, metric: str) -> str:
    """Return the subject of a budget alert on a stream, or of a drift alert on a channel."""
    return f"{stream} {metric}"


def split_metric_subject(subject: str) -> tuple[str, str]:
    """Return the stream or channel, and the metric, that `metric_subject` joined."""
    stream, _, metric = subject.rpartition(" ")
    return stream, metric


class Alerts:
    """Hold the raised alerts, and write each change to the store and to the user."""

    def __init__(self, store: Store, say: Callable[[str], None]) -> None:
        self._store, self._say = store, say
        self.active: dict[tuple[str, str], Alert] = {}
        """The raised alerts by kind and subject. The metrics thread reads it, so it is replaced and never mutated."""

    def resume(self) -> None:
        """Load the alerts that an earlier watch left raised, and report them."""
        try:
            alerts = [Alert.from_json(entry) for entry in self._store.read_state()["alerts"]]
        except (KeyError, TypeError) as error:
            raise TruelagError(f"{self._store.state_path}: it is damaged. Give -o another folder.") from error
        self.active = {(alert.kind, alert.subject): alert for alert in alerts}
        for alert in alerts:
            self._say(f"Still raised, since {alert.since}: {alert.message}")

    def update(self, kind: str, failing: Mapping[str, str], is_undecided: Callable[[str], bool]) -> list[Alert]:
        """Raise and clear alerts of one kind, and return the newly raised ones.

        `failing` maps each failing subject to its message. The alert of any other subject clears, unless `is_undecided`
        is true of that subject.
        """
        raised = [
            Alert(kind, subject, message, utc_timestamp())
            for subject, message in failing.items()
            if (kind, subject) not in self.active
        ]
        cleared = [
            alert
            for alert in self.active.values()
            if alert.kind == kind and alert.subject not in failing and not is_undecided(alert.subject)
        ]
        if raised or cleared:
            alerts = [alert for alert in (*self.active.values(), *raised) if alert not in cleared]
            self.active = {(alert.kind, alert.subject): alert for alert in alerts}
            self._store.write_state({"alerts": [alert.to_json() for alert in alerts]})
        for alert in raised:
            self._announce({"event": "raised", **alert.to_json()}, f"ALERT {kind}: {alert.message}")
        for alert in cleared:
            self._announce({"event": "cleared", **alert.to_json()}, f"cleared {kind}: {alert.subject}")
        return raised

    def _announce(self, event: AlertEvent, text: str) -> None:
        self._store.log("alerts", event)
        self._say(f"{utc_timestamp()} {text}")
