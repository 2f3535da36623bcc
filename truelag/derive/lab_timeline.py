"""A lab's one timeline, which is its coordinator's clock. The beats tie each host's clocks to it.

Only the times at which things happened are moved. No delay depends on this, and the raw stamps stay as they are.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

import numpy as np
from numpy.typing import NDArray

from truelag.core.lab_run import LabInfo
from truelag.core.run import Run
from truelag.core.stream import Ints, make_records
from truelag.core.table_schemas import CLOCK_COLUMNS
from truelag.core.units import SECOND
from truelag.timesync.fitting.two_way import fit

_TIMES = ("sent_ns", "time_ns", "began_ns", "ended_ns")

Mapping = Callable[[Ints], Ints]


class _HostTime:
    def __init__(self, beats: NDArray[np.void] | None) -> None:
        self._beats, self.error_s = beats, None
        if beats is not None and len(beats) and set(CLOCK_COLUMNS) <= set(beats.dtype.names or ()):
            sent, there, back = (np.ascontiguousarray(beats[name]) for name in ("t1_ns", "t2_ns", "t4_ns"))
            clock = fit(sent, there, there, back, steered=False)
            self._common = np.clip(there - clock.offset(sent), sent, back)
            estimate, (low, high) = clock.offset(self._common), clock.bounds(self._common)
            self.error_s = int(np.maximum(high - estimate, estimate - low).max()) / SECOND

    def with_common_time(self, beats: NDArray[np.void]) -> NDArray[np.void]:
        if self.error_s is None:
            return beats
        return make_records(common_ns=self._common, **{name: beats[name] for name in CLOCK_COLUMNS})

    def mapping(self, column: str, shift_ns: int = 0) -> Mapping:
        """From the clock that was read into this column of the beats, or one that is behind it by `shift_ns`."""
        if self._beats is None or self.error_s is None:
            return lambda times: times
        known = self._beats[column]
        lead = self._common - known

        def to_common(times: Ints) -> Ints:
            change = np.interp(times + shift_ns - known[0], known - known[0], lead - lead[0])
            common: Ints = times + shift_ns + lead[0] + np.rint(change).astype(np.int64)
            return common

        return to_common


def on_common_time(run: Run, lab: LabInfo) -> Run:
    """Each host also gains `timeline_error_s`, the farthest that its times can be from the coordinator's.

    Its beats gain `common_ns`, by which a time can be taken back to its own clock.
    """
    hosts = {name: _HostTime(run.tables.get(f"{name}:clock")) for name in lab.hosts}
    mappings = {f"{name}:": host.mapping("t2_ns") for name, host in hosts.items()}
    for name, probe in lab.probes.items():
        if probe.target.startswith("loop:"):
            mappings[f"{name}/"] = hosts[probe.host].mapping("monotonic_ns")
        else:  # without anchors, the station's and the probe's clocks were at least set to one wall clock
            own, stations = anchors_of(run, name)[0], lab.hosts[probe.host].get("anchor_ns")
            shift_ns = stations - own if isinstance(stations, int) and own is not None else 0
            mappings[f"{name}/"] = hosts[probe.host].mapping("t2_ns", shift_ns)

    def moved(name: str, records: NDArray[np.void]) -> NDArray[np.void]:
        records = records.copy()
        for prefix in filter(name.startswith, mappings):
            for column in set(_TIMES) & set(records.dtype.names or ()):
                records[column] = mappings[prefix](records[column])
        return records

    streams = [replace(stream, records=moved(name, stream.records)) for name, stream in run.items()]
    tables = {name: moved(name, table) for name, table in run.tables.items()}
    for name, host in hosts.items():
        if (key := f"{name}:clock") in tables:
            tables[key] = host.with_common_time(tables[key])
    facts = {name: {**host, "timeline_error_s": hosts[name].error_s} for name, host in lab.hosts.items()}
    return Run(run.source, streams, {**run.info, "hosts": facts}, run.notes, tables=tables)


def anchors_of(run: Run, probe: str) -> tuple[int | None, int | None]:
    """How far the probe's stamps, here and there, are ahead of each host's raw clock."""
    try:
        here, there = (run.info["clocks"][probe][end].get("anchor_ns") for end in ("local", "remote"))
    except (KeyError, TypeError, AttributeError):
        return None, None
    return here if isinstance(here, int) else None, there if isinstance(there, int) else None
