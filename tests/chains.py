"""Build pipelines whose every event is known, as runs of loops. The benchmark uses them too."""

from typing import NamedTuple

import numpy as np

from truelag.analysis.chains.stage_spec import parse_stages, with_policy
from truelag.core.recording import RunWriter
from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.table_schemas import HOST_COLUMNS
from truelag.core.units import MISSING
from truelag.derive.chains.streams import as_run

MS = 1_000_000


class Marks(NamedTuple):
    """Hold the times in ns and the ids of a stage's events."""

    times: np.ndarray
    ids: np.ndarray

    def later(self, ms):
        """Return the events delayed by `ms`, in order of arrival. A delay of NaN is a loss."""
        delays = np.broadcast_to(ms, self.times.shape)
        kept = ~np.isnan(delays)
        times = self.times[kept] + np.rint(delays[kept] * MS).astype(np.int64)
        order = np.argsort(times, kind="stable")
        return Marks(times[order], self.ids[kept][order])

    def taken_at(self, ticks, again=False):
        """Return the newest event at each tick, if it is new or is to be marked `again`."""
        newest = np.searchsorted(self.times, ticks, side="right") - 1
        kept = (newest >= 0) & (again | (np.diff(newest, prepend=-1) > 0))
        return Marks(ticks[kept], self.ids[newest[kept]])

    def with_ids(self, change):
        """Return the events with the function `change` applied to their ids."""
        return Marks(self.times, change(self.ids))


def ticks_of(period_ms, seconds=20, phase_ms=0.0):
    """Return periodic times in ns."""
    return 10**12 + np.rint(np.arange(phase_ms, seconds * 1000, period_ms) * MS).astype(np.int64)


def source(period_ms, seconds=20):
    """Return periodic events with consecutive ids."""
    times = ticks_of(period_ms, seconds)
    return Marks(times, np.arange(len(times)))


def program(name, ticks=(), planned=True, host="pc", wall_ahead_ns=10**18, **stages):
    """Return the run of one loop, with these ticks and the marks of these stages."""
    ticks, streams = np.asarray(ticks, dtype=np.int64), []
    for part, sent, delays in (("period", ticks[:-1], np.diff(ticks)), ("lateness", ticks, 0 * ticks)):
        records = make_records(seq=np.arange(len(sent)), sent_ns=sent, delay_ns=delays)
        details = {"loop": name, "period_s": 0.01, "deadline_s": 0.005, "planned": planned}
        streams.append(Stream(f"{name}/{part}", records, part, "measured", 0.0, details=details))
    tables = {f"{name}:mark:{stage}": make_records(time_ns=one.times, id=one.ids) for stage, one in stages.items()}
    end = np.array([max(one.times.max() for one in stages.values())])
    unknown = dict.fromkeys(HOST_COLUMNS, np.array([MISSING]))
    tables[f"{name}:host"] = make_records(**{**unknown, "time_ns": end, "wall_ns": end + wall_ahead_ns})
    return Run(name, streams, {"hosts": {"local": {"name": host}}}, tables=tables)


def followed(stages, *runs, policy=None):
    """Trace comma-separated stages through the runs, and return the chain's run."""
    return as_run(runs, with_policy(parse_stages(stages.split(",")), policy))


def saved(run, folder):
    """Write a run to a folder, and return the folder."""
    with RunWriter(folder, force=False, hosts=run.info["hosts"], clocks={}) as writer:
        for name, stream in run.items():
            labels = {"kind": stream.kind, "origin": stream.origin, "error_bound_s": 0.0, "details": stream.details}
            writer.add_stream(name, stream.records.dtype.names, **labels)
            writer.append({name: stream.records.tobytes()})
        for name, table in run.tables.items():
            writer.add_table(name, table.dtype.names)
            writer.append({name: table.tobytes()})
    return folder


STAGES = "sensed,observed,decided,applied"


def robot(seconds=20, seed=0, stall_ms=0, loss=0.0, sensor_ms=5.03):
    """Return the runs of a sensor, a 50 Hz policy 3 ms from it, and a 1 kHz loop 2 ms from that.

    The policy computes for 4 ms. One inference in forty stalls, and a share of the actions is lost.
    """
    rng, sensed = np.random.default_rng(seed), source(sensor_ms, seconds)
    slow, fast = ticks_of(20, seconds, 1), ticks_of(1.0003, seconds, 0.4)
    observed = sensed.later(3 + rng.exponential(0.05, len(sensed.ids))).taken_at(slow)
    decided = observed.later(4 + stall_ms * (np.arange(len(observed.ids)) % 40 == 20))
    applied = decided.later(np.where(rng.random(len(decided.ids)) < loss, np.nan, 2)).taken_at(fast, again=True)
    return (
        program("sensor", sensed=sensed),
        program("policy", slow, observed=observed, decided=decided),
        program("motors", fast, applied=applied),
    )
