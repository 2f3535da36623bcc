"""A run as it is opened: with the streams that its stamps give and, if it is a lab's, on one timeline."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.core.clock_log import ClockLog
from truelag.core.findings import Finding
from truelag.core.lab_run import LabInfo, Phase, Probe, lab_info, probe_run
from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.derive.chains import follow_declared
from truelag.derive.feeds import with_feed
from truelag.derive.lab_timeline import anchors_of, on_common_time
from truelag.derive.link import one_way_from, with_one_way
from truelag.derive.link_clock_findings import Sides
from truelag.timesync.offset_interpolation import OffsetFunction, one_clock, walls_of
from truelag.timesync.offsets import Offsets, offsets_of
from truelag.timesync.paths import Path, tighten

_NAMES = ("same_messages_as", "loop", "chain")  # those of a stream's details that name other streams


class _Link(NamedTuple):
    part: Run
    doubts: list[Finding]
    offsets: Offsets


def derive_streams(run: Run) -> Run:
    lab = lab_info(run)
    if lab is None:
        return with_one_way(with_feed(run))
    run = on_common_time(run, lab)
    parts = {name: probe_run(run, name) for name in lab.probes}
    log, notes = ClockLog("run"), []
    log.details["sync"] = []
    links = _with_one_way(run, lab, parts)
    for name, probe in lab.probes.items():
        parts[name] = with_feed(parts[name], _walls(lab, probe, links))
    for name, (part, doubts, _) in links.items():
        parts[name], probe = part, lab.probes[name]
        notes += doubts
        pair = f"{probe.to} from {probe.host}"
        if part.clock_log and not {pair, f"{probe.host} from {probe.to}"} & set(log.tracks):
            (log.tracks[pair],) = part.clock_log.tracks.values()
            log.tracks[pair].details = part["forward"].details["clock"]
            log.notes += [note for note in part.clock_log.notes if note not in log.notes]
    streams = [_placed(stream, name, lab.phases) for name, part in parts.items() for stream in part.values()]
    for name, chain in lab.chains.items():
        followed, troubles = follow_declared(Run(run.source, streams, run.info, tables=run.tables), name, chain)
        streams += [_placed(stream, name, lab.phases) for stream in followed]
        notes += troubles
    return Run(run.source, streams, run.info, (*run.notes, *notes, *log.notes), log if log.tracks else None, run.tables)


def _with_one_way(run: Run, lab: LabInfo, parts: dict[str, Run]) -> dict[str, _Link]:
    """The links that have a clock at their far end. Those that bound it best come first."""
    fitted = {name: offsets for name, part in parts.items() if (offsets := offsets_of(part)) is not None}
    paths = {}
    for name, offsets in fitted.items():
        (here_ns, there_ns), (host, to, *_) = anchors_of(run, name), lab.probes[name]
        if here_ns is not None and there_ns is not None and to not in (host, None):
            paths[name] = Path(name, (host, str(to)), offsets, here_ns, there_ns)
    found = {}
    for name in sorted(fitted, key=lambda name: np.median(fitted[name].high - fitted[name].low)):
        offsets, by, contradicted_by = (
            tighten(paths[name], paths.values()) if name in paths else (fitted[name], None, [])
        )
        probe = lab.probes[name]
        part = one_way_from(parts[name], offsets, Sides(f"{probe.host}'s", f"{probe.to}'s"), by)
        found[name] = _Link(part, [_contradiction(name, other) for other in contradicted_by if name < other], offsets)
    return found


def _walls(lab: LabInfo, probe: Probe, links: dict[str, _Link]) -> OffsetFunction | None:
    """The wall clock of the probe's publisher against its own host's, by the best link between them."""
    if probe.publisher == probe.host:
        return one_clock
    for name, (part, _, offsets) in links.items():
        host, to, *_ = lab.probes[name]
        if probe.publisher and {host, to} == {probe.host, probe.publisher}:
            return walls_of(offsets, part["rtt"].column("sent_ns")[offsets.answered], reverse=host != probe.host)
    return None


def _contradiction(one: str, other: str) -> Finding:
    message = (
        f"{one} and {other} should join the same two hosts, but show different clocks. Each keeps its own bound. "
        "Check that the addresses under each host in the lab file are all that host's."
    )
    return Finding("paths-disagree", "warning", message)


def _placed(stream: Stream, probe: str, phases: list[Phase]) -> Stream:
    """Under its name in the lab, with each message's phase."""
    details = {key: f"{probe}/{value.lstrip('/')}" if key in _NAMES else value for key, value in stream.details.items()}
    records = stream.records
    if phases and stream.has("sent_ns"):
        phase = np.searchsorted([one.begin_ns for one in phases[1:]], records["sent_ns"], side="right")
        loaded = np.array([bool(one.loads) for one in phases], dtype=np.int64)[phase]
        columns = {name: records[name] for name in records.dtype.names or ()}
        records = make_records(**{**columns, "phase": phase, "loaded": loaded})
    return replace(stream, name=f"{probe}/{stream.name.lstrip('/')}", records=records, details=details)
