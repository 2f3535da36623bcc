"""Find when a subscriber could take each captured sample of one DDS writer, and which samples it never got."""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np

from truelag.core import table_schemas as tables
from truelag.core.sequence import first_copies
from truelag.core.stream import Bools, Ints
from truelag.core.units import SECOND
from truelag.derive.arrivals import Arrivals
from truelag.derive.dds.holes import NEVER, Evidence, Holes, count_missed, find_holes
from truelag.derive.dds.writer_clocks import clock_correction, corrected, may_be_own_clock
from truelag.derive.feeds import RecordedFeed, table_of

_PREFIX = 24  # the digits of a GUID that are its program's
_LEASE_NS = 10 * SECOND  # Cyclone's default, and half of Fast DDS's
_FLOOR_NS, _FLOOR_ROWS = 2 * SECOND, 10  # the least delay is sought this far beyond the moment that a reader joins


class Writer(NamedTuple):
    """Hold what was captured of one DDS writer. The arrays after `arrivals` have the same rows, in order of number."""

    guid: str  # in hexadecimal, as in the names of its tables
    about: Mapping[str, Any]  # its entry in the feed's `writers`
    is_local: bool | None  # the capturing host sent its samples. None if it may have
    arrivals: Arrivals  # as captured
    delivered: Arrivals  # as a subscriber could take them, with the error of a wrong clock taken out
    stamp_ns: Ints  # the header stamps as they were sent
    holes: Holes
    is_corrected: bool  # its clock is wrong, so its delays count from those of its fastest samples
    resent: int  # the samples that arrived only when they were sent again
    missed: int  # the samples that were captured, and that a reader asked for all the same
    waits_ns: Ints  # how long each sample was withheld behind a lost one

    @property
    def source(self) -> str:
        """Return the writer's IP address."""
        return str(self.about.get("source"))

    @property
    def has_corrected_stamps(self) -> bool:
        """Return whether its header stamps are from a wrong clock, whose error was taken out."""
        return not np.array_equal(self.stamp_ns, self.delivered.stamp_ns)

    @property
    def blind_ns(self) -> Ints:
        """Return the intervals on the timeline, of shape (n, 2), in which the capture does not show its samples."""
        rows = np.flatnonzero(self.holes.unseen)
        return np.column_stack((self.delivered.time_ns[rows - 1], self.delivered.time_ns[rows]))


def captured_writers(feed: RecordedFeed) -> list[Writer]:
    """Return each writer of which a sample was captured."""
    described = dict(feed.details.get("writers", {}))
    captured = {
        guid: Arrivals(*(table[column] for column in tables.SAMPLE_COLUMNS))
        for guid in described
        if len(table := table_of(feed, tables.SAMPLES + guid, tables.SAMPLE_COLUMNS))
    }
    local_hosts, joins = _local_hosts(described, captured), _new_subscribers(feed, captured)
    writers = []
    for guid, arrivals in captured.items():
        about = described[guid]
        is_local = local_hosts[about.get("source")] if about.get("is_local") is None else bool(about["is_local"])
        writers.append(_follow(feed, guid, arrivals, is_local, joins.get(about.get("topic"), [])))
    sources = [writer for writer in writers if writer.has_corrected_stamps]
    return [_with_passed_on_stamps(writer, sources) for writer in writers]


def readers_of(feed: RecordedFeed, topic: str | None) -> list[Mapping[str, Any]]:
    """Return the descriptions of the readers that were announced for a topic."""
    return [one for one in dict(feed.details.get("readers", {})).values() if topic and one.get("topic") == topic]


def _local_hosts(described: Mapping[str, Any], captured: Mapping[str, Arrivals]) -> dict[str | None, bool | None]:
    """Return, by address, whether each host made the capture, for the writers whose packets state no direction.

    A host did not if another did, or if its clock is not the capture's. A Unitree's own controller runs no capture, so
    the host that commands it did, if its clock fits. Any other host may have.
    """
    stated = {about.get("source") for about in described.values() if about.get("is_local")}
    hosts: dict[str | None, list[str]] = {}
    for guid in captured:
        hosts.setdefault(described[guid].get("source"), []).append(guid)
    possible = {host for host, guids in hosts.items() if any(may_be_own_clock(captured[guid]) for guid in guids)}
    robots, controllers = (
        {described[guid].get("source") for guid in captured if str(described[guid].get("layout")).endswith(layout)}
        for layout in ("LowState", "LowCmd")
    )
    if controllers <= possible:
        possible -= robots - controllers
    known = stated or (controllers & possible if len(controllers) == 1 else set())
    return {host: host in known if known or host not in possible else None for host in hosts}


def _new_subscribers(feed: RecordedFeed, captured: Mapping[str, Arrivals]) -> dict[str | None, list[int]]:
    """Return, by topic, the wall times at which new readers appeared.

    An outage that outlasts a lease makes a program announce its old readers again. So those of a program that had been
    sending for that long are not taken as new.
    """
    began_ns: dict[str, int] = {}
    for guid, arrivals in captured.items():
        began_ns[guid[:_PREFIX]] = min(int(arrivals.received_ns[0]), began_ns.get(guid[:_PREFIX], NEVER))
    joins: dict[str | None, list[int]] = {}
    for guid, reader in dict(feed.details.get("readers", {})).items():
        topic, joined_ns = reader.get("topic"), reader.get("joined_ns")
        if topic and joined_ns and joined_ns - began_ns.get(guid[:_PREFIX], joined_ns) < _LEASE_NS:
            joins.setdefault(topic, []).append(int(joined_ns))
    return joins


def _follow(feed: RecordedFeed, guid: str, captured: Arrivals, is_local: bool | None, joined_ns: list[int]) -> Writer:
    """Return a writer, given its samples in the order of their capture."""
    about = feed.details["writers"][guid]
    arrivals = captured.rows(first_copies(captured.seq, np.ones(len(captured.seq), dtype=bool)))
    arrivals = _without_history(arrivals, joined_ns, is_durable=bool(about.get("is_durable")))

    is_late = arrivals.time_ns > np.minimum.accumulate(arrivals.time_ns[::-1])[::-1]
    is_reliable = bool(about.get("is_acknowledged") or (about.get("is_reliable") and is_late.any()))
    is_filtered = not is_reliable and any(one.get("is_filtered") for one in readers_of(feed, about.get("topic")))
    evidence = Evidence(
        table_of(feed, tables.NOTICES + guid, tables.NOTICE_COLUMNS),
        table_of(feed, tables.CAPTURE_DROPS, tables.CAPTURE_DROP_COLUMNS),
        joined_ns,
        is_reliable,
        shows_loss=not (is_local or is_filtered or feed.details.get("cut_hiding")),
    )
    holes = find_holes(arrivals, evidence)

    correction_ns = None if is_local or feed.wall_offset else clock_correction(arrivals)
    delivered = arrivals if correction_ns is None else corrected(arrivals, correction_ns)
    waits_ns = np.zeros_like(arrivals.time_ns)
    if is_reliable and not is_local:
        waits_ns = np.maximum.accumulate(np.maximum(arrivals.time_ns, holes.ended_ns)) - arrivals.time_ns
    return Writer(
        guid,
        about,
        is_local,
        captured,
        delivered._replace(received_ns=delivered.received_ns + waits_ns, time_ns=delivered.time_ns + waits_ns),
        arrivals.stamp_ns,
        holes,
        correction_ns is not None,
        int(np.count_nonzero(is_late)) if is_reliable else 0,
        count_missed(arrivals, evidence),
        waits_ns,
    )


def _with_passed_on_stamps(writer: Writer, sources: Sequence[Writer]) -> Writer:
    """Return a writer with its stamps corrected, if most are copies of those of a source with a wrong clock."""
    stamps = writer.stamp_ns
    for source in () if writer.has_corrected_stamps or not writer.arrivals.has_stamps else sources:
        rows = first_copies(source.stamp_ns, source.stamp_ns > 0)
        nearest = rows[np.minimum(source.stamp_ns[rows].searchsorted(stamps), len(rows) - 1)]
        if np.mean(source.stamp_ns[nearest] == stamps) > 0.5:
            corrected_ns = np.where(stamps > 0, stamps + (source.delivered.stamp_ns - source.stamp_ns)[nearest], stamps)
            return writer._replace(delivered=writer.delivered._replace(stamp_ns=corrected_ns))
    return writer


def _without_history(arrivals: Arrivals, joined_ns: Sequence[int], *, is_durable: bool) -> Arrivals:
    """Return the samples without those that were written before the capture or their subscriber was there.

    A durable writer hands its old samples to each new subscriber. Any other may resend one that was first sent before
    the capture began, and the numbers after that one were not lost. `arrivals` are in order of number.
    """
    if not arrivals.has_published:
        return arrivals.rows(slice(int(arrivals.time_ns.argmin()), None))
    began_ns = int(arrivals.received_ns[arrivals.time_ns.argmin()])
    rows = np.arange(len(arrivals.seq), dtype=np.int64)
    if is_durable:
        moments_ns = [began_ns, *(ns for ns in joined_ns if ns > began_ns)]
        is_old = np.logical_or.reduce([_were_written_before(arrivals, ns, arrivals.published_ns) for ns in moments_ns])
    else:
        steps = np.append(np.diff(arrivals.seq), 1)
        next_ns = arrivals.published_ns + np.append(np.diff(arrivals.published_ns), 0) // steps
        old_holes = rows[(steps > 1) & _were_written_before(arrivals, began_ns, next_ns)]
        is_old = rows < max(old_holes.max(initial=-1) + 1, arrivals.time_ns.argmin())
    is_old[-1] &= not is_old.all()
    return arrivals.rows(~is_old)


def _were_written_before(arrivals: Arrivals, moment_ns: int, written_ns: Ints) -> Bools:
    """Return which samples were captured after a moment on the capture's wall clock, with `written_ns` before it.

    `written_ns` is on the writer's clock, which the fastest of the samples after that moment relate to the capture's.
    """
    received, published = arrivals.received_ns, arrivals.published_ns
    is_old = np.zeros(len(received), dtype=bool)
    later = np.flatnonzero(received >= moment_ns)
    if len(later):
        later = later[: np.count_nonzero(received[later] < moment_ns + _FLOOR_NS) + _FLOOR_ROWS]
        is_old[later] = written_ns[later] + (received - published)[later].min() <= moment_ns
    return is_old
