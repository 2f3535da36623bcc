"""From the stations' messages to one recording, which also says what became of each host and probe."""

from __future__ import annotations

import copy
import struct
from collections.abc import Callable, Iterator
from typing import Any

from truelag.core import manifest
from truelag.core.findings import Finding, findings_to_json
from truelag.core.limits import MAX_STREAMS
from truelag.core.recording import Recording
from truelag.core.table_schemas import CLOCK_COLUMNS, columns_of
from truelag.core.units import SECOND, format_duration
from truelag.lab.model import Lab
from truelag.system.recording_messages import Message, unpack_batch

WAITING, MEASURED, MISSING, LOST, PASSIVE = "waiting", "measured", "missing", "lost", "passive"

_CLOCK_ROW = struct.Struct(f"<{len(CLOCK_COLUMNS)}q")
_LONGEST_NAME, _MAX_COLUMNS, _LONGEST_COLUMN = 1024, 64, 64


class Gatherer:
    """A probe's streams go under `PROBE/`, and a host's tables under `HOST:`.

    The recording is opened, at the latest, when a probe has something to record. `forget` is told the prefixes of what
    is about to be recorded anew.
    """

    def __init__(
        self, lab: Lab, open_recording: Callable[[], Recording], forget: Callable[[list[str]], None] = lambda _: None
    ) -> None:
        self._lab, self._open, self._forget = lab, open_recording, forget
        self.run: Recording | None = None
        self._backlog: list[Callable[[Recording], None]] = []
        stations = lab.plans()
        self.hosts: dict[str, dict[str, Any]] = {
            name: {
                "addresses": list(host.addresses),
                "reach": host.reach,
                "ros_domain": host.ros_domain,
                "state": WAITING if name in stations else PASSIVE,
            }
            for name, host in lab.hosts.items()
        }
        self.probes: dict[str, dict[str, Any]] = {
            name: {"from": probe.host, "to": probe.to, "target": probe.settings.place, "state": WAITING}
            | ({"publisher": probe.publisher} if probe.publisher else {})
            for name, probe in lab.probes.items()
        }
        self.limit_ns: int | None = None  # the longest that every agent will measure for
        self._phases: list[dict[str, Any]] = []
        self._began_ns: int | None = None
        self._clocks: dict[str, Any] = {}
        self._notes: dict[str, list[Finding]] = {}  # by prefix
        self._row_sizes: dict[str, int] = {}
        self._streams: set[str] = set()  # the rest are tables
        self._changed = True

    @property
    def has_work(self) -> bool:
        """Whether any probe is measuring, or may yet. A link's last period counts, though its last probe is back."""
        alive = (probe for probe in self.probes.values() if probe["state"] in (WAITING, MEASURED))
        return any(probe["to"] or not probe.get("ended") for probe in alive)

    def open(self) -> None:
        self.run = self.run or self._open()

    def take(self, host: str, message: Message, arrived_ns: int) -> None:
        verb, probe, fields, _ = message
        if probe is not None and self.probes[probe]["from"] != host:
            raise ValueError(f"{probe} is another host's probe")
        prefix = f"{host}:" if probe is None else f"{probe}/"
        self._changed |= verb not in ("append", "beat")
        match verb:
            case "append":
                self._append(prefix, unpack_batch(message))
            case "beat":
                row = _CLOCK_ROW.pack(*(int({**fields, "t4_ns": arrived_ns}[column]) for column in CLOCK_COLUMNS))
                self._append(prefix, {"clock": row})
            case "add_stream" | "add_table" | "describe":
                self._declare(verb, prefix, **fields)
            case "hello":
                self._greet(host, manifest.check(fields["about"], manifest.HOST, "about"), fields["limit_ns"])
            case "open" if probe:
                self._begin_anew([prefix])
                self.probes[probe].update(state=MEASURED, why=None, ended=False)
                self.open()
            case "state" if probe:
                manifest.check(fields, {"clocks-": manifest.CLOCKS, "notes-": manifest.NOTES}, verb)
                self._clocks[probe] = fields.get("clocks", self._clocks.get(probe))
                if "feed" in fields:
                    self.probes[probe]["feed"] = dict(fields["feed"])
                if "notes" in fields:
                    self._notes[prefix] = [Finding(**note)._replace(stream=probe) for note in fields["notes"]]
            case "ended" if probe:
                self.probes[probe]["ended"] = True
            case "failed" if probe:
                _give_up(self.probes[probe], str(fields["why"]))
            case "gave_up":
                patience = format_duration(self._lab.patience_ns / SECOND)
                self.lose(host, arrived_ns, f"It was cut off for over {patience}, and stopped by itself.", when=False)
            case "cannot_listen":
                text = f"On {host}: {fields['why']}. Whatever listens there stands in for the lab's own."
                self._notes.setdefault(prefix, []).append(Finding("port-taken", "info", text))

    def lose(self, host: str, last_heard_ns: int, why: str, *, when: bool = True) -> None:
        entry = self.hosts[host]
        _give_up(entry, why)
        if when and entry["state"] == LOST:
            entry["lost_after_s"] = self._seconds(last_heard_ns)
        for probe in self.probes.values():
            if probe["from"] == host and not probe.get("ended"):
                _give_up(probe, None)
        self._changed = True

    def was_cut_off(self, host: str, since_ns: int, length_ns: int) -> None:
        """The longest time is kept."""
        if length_ns / SECOND > self.hosts[host].get("cut_off", {}).get("for_s", 0):
            self.hosts[host]["cut_off"] = {"after_s": self._seconds(since_ns), "for_s": length_ns / SECOND}
            self._changed = True

    def began(self, time_ns: int, *, until_ns: int | None = None) -> None:
        """`until_ns` is for a measurement that was ended early."""
        self._began_ns, self._changed = time_ns, True
        self._phases = [
            {
                "name": phase.name,
                "begin_ns": time_ns + phase.begin_ns,
                "end_ns": min(time_ns + phase.end_ns, until_ns or 1 << 63),
                "loads": [
                    {
                        "from": load.host,
                        "to": load.to,
                        "bits_per_s": load.bits_per_s,
                        "frame_hz": load.frame_hz,
                        "table": f"{load.host}:load:{name}",
                    }
                    for name, load in phase.loads.items()
                ],
            }
            for phase in self._lab.phases
            if time_ns + phase.begin_ns < (until_ns or 1 << 63)
        ]
        if until_ns is not None:
            done, planned = (format_duration(ns / SECOND) for ns in (until_ns - time_ns, self._lab.duration_ns or 0))
            left_out = ", ".join(phase.name for phase in self._lab.phases[len(self._phases) :])
            text = f"The measurement ended after {done} of {planned}" + f", before the phase {left_out}" * bool(
                left_out
            )
            self._notes[""] = [Finding("partial-run", "warning", f"{text}.")]

    def flush(self) -> None:
        """Call it often."""
        if self.run is None:
            return
        self._write(lambda run: run.append({}))
        if self._changed:
            self._changed = False
            notes = findings_to_json([*self.troubles(), *(note for notes in self._notes.values() for note in notes)])
            lab = {"file": self._lab.path, "began_ns": self._began_ns, "probes": self.probes, "phases": self._phases}
            lab["chains"] = {name: chain._asdict() for name, chain in self._lab.chains.items()}
            self.run.state(**copy.deepcopy({"hosts": self.hosts, "lab": lab}), clocks={**self._clocks}, notes=notes)

    def troubles(self) -> Iterator[Finding]:
        for name, host in self.hosts.items():
            if host["state"] == MISSING:
                yield Finding("partial-run", "warning", f"{name} is missing. {host['why']}")
            elif host["state"] == LOST:
                when = f" after {format_duration(host['lost_after_s'])}" if "lost_after_s" in host else ""
                then = "Its probes end there, and those sent to it count as lost."
                yield Finding("partial-run", "warning", f"{name} was lost{when}. {host['why']} {then}")
            elif cut := host.get("cut_off"):
                length, when = format_duration(cut["for_s"]), format_duration(cut["after_s"])
                text = (
                    f"After {when}, nothing came from {name} for {length}. What it measured meanwhile came afterwards."
                )
                yield Finding("host-cut-off", "info", text)
        for name, probe in self.probes.items():
            if probe["state"] in (MISSING, LOST):
                absent = self.absent_ends(probe)
                why = f"It needs {absent[0]}." if absent else probe["why"]
                what = "measured nothing" if probe["state"] == MISSING else "ended early"
                yield Finding("partial-run", "warning", f"The probe {name} {what}. {why}")

    def absent_ends(self, probe: dict[str, Any]) -> list[str]:
        return [host for host in (probe["from"], probe["to"]) if host and self.hosts[host]["state"] in (MISSING, LOST)]

    def _greet(self, host: str, about: dict[str, Any], limit_ns: int | None) -> None:
        own = [name for name, probe in self.probes.items() if probe["from"] == host]
        self._begin_anew([f"{host}:", *(f"{name}/" for name in own)])
        known = {key: self.hosts[host][key] for key in ("addresses", "reach", "ros_domain")}
        self.hosts[host] = {**about, **known, "state": MEASURED}
        for name in own:
            self.probes[name].update(state=WAITING, ended=False)
        self.limit_ns = min(filter(None, (self.limit_ns, limit_ns)), default=None)
        self._declare("add_table", f"{host}:", name="clock", columns=CLOCK_COLUMNS)

    def _begin_anew(self, prefixes: list[str]) -> None:
        if old := [name for name in self._row_sizes if name.startswith(tuple(prefixes))]:
            self._write(lambda _: self._forget(prefixes))
            for name in old:
                del self._row_sizes[name]
                self._streams.discard(name)
        self._notes = {prefix: notes for prefix, notes in self._notes.items() if prefix not in prefixes}

    def _declare(self, verb: str, prefix: str, name: str, columns: Any = None, description: Any = None) -> None:
        name, description = prefix + name, dict(description or {})
        if (name not in self._streams) if verb == "describe" else (name in self._row_sizes):
            raise ValueError(f"{verb} of {name}")
        manifest.check(description, manifest.NEW_STREAM if verb == "add_stream" else manifest.DESCRIPTION, verb)
        if not description.keys() <= {key.rstrip("?-") for key in manifest.DESCRIPTION}:
            raise ValueError(f"the description of {name}")
        if verb == "describe":
            self._write(lambda run: run.describe(name, **description))
            return
        if not _are_columns(columns, ("seq", "delay_ns") if verb == "add_stream" else columns_of(name)):
            raise ValueError(f"the columns of {name}")
        if len(self._row_sizes) >= MAX_STREAMS or len(name.encode()) > _LONGEST_NAME:
            raise ValueError(f"over {MAX_STREAMS:,} streams and tables, or a name of over {_LONGEST_NAME} bytes")
        self._row_sizes[name] = 8 * len(columns)
        if verb == "add_stream":
            self._streams.add(name)
        self._write(lambda run: getattr(run, verb)(name, columns, **description))

    def _append(self, prefix: str, batch: dict[str, bytes]) -> None:
        batch = {prefix + name: records for name, records in batch.items()}
        if any(len(data) % self._row_sizes[name] for name, data in batch.items()):
            raise ValueError("records that are not whole")
        self._write(lambda run: run.append(batch))

    def _write(self, action: Callable[[Recording], None]) -> None:
        self._backlog.append(action)
        if self.run is not None:
            backlog, self._backlog = self._backlog, []
            for waiting in backlog:
                waiting(self.run)

    def _seconds(self, time_ns: int) -> float:
        return max(time_ns - (self._began_ns or time_ns), 0) / SECOND


def _are_columns(columns: Any, needed: tuple[str, ...]) -> bool:
    plain = {one for one in columns if one.isascii() and one.isidentifier() and len(one) <= _LONGEST_COLUMN}
    return isinstance(columns, list | tuple) and 0 < len(plain) == len(columns) <= _MAX_COLUMNS and plain >= {*needed}


def _give_up(entry: dict[str, Any], why: str | None) -> None:
    entry.update(state=LOST if entry["state"] in (MEASURED, LOST) else MISSING, why=why or entry.get("why"))
