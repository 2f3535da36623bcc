"""Simulate loops and runs whose truth is known."""

import numpy as np
from scipy.signal import lfilter

from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.table_schemas import HOST_COLUMNS
from truelag.core.units import MISSING, MS


def correlated(rng, count, lag_1=0.9):
    """Return standard normal values with this lag-1 correlation."""
    return lfilter([np.sqrt(1 - lag_1**2)], [1, -lag_1], rng.standard_normal(count + 500))[500:]


def lateness_us(rng, count, *, spread=0.05, tail=1.0, sigma=0.5):
    """Return log-normal lateness about 50 µs, with a level of its own for the run. `tail` multiplies p99 alone."""
    normal = correlated(rng, count)
    stretch = np.log(tail) / 2.326 * np.maximum(normal, 0)
    return 50 * np.exp(sigma * normal + stretch + spread * rng.standard_normal())


def loop_run(lateness_us, name="arm", source="run", spans=(), collections=(), host=None, notes=()):
    """Return the run of a 1 kHz loop on an absolute schedule. Spans and collections are (begin, length) in ms.

    `host` gives, for some columns of the host's table, how much each rises between samples, which are 50 ms apart.
    """
    late = np.rint(np.asarray(lateness_us, dtype=float) * 1000).astype(np.int64)
    seq = np.arange(len(late))
    ticks = seq * MS + late

    def stream(part, kind, sent, delays, numbers=None, **details):
        records = make_records(seq=np.arange(len(sent)) if numbers is None else numbers, sent_ns=sent, delay_ns=delays)
        details = {"loop": name, "period_s": 0.001, **details}
        blind = ("lost", "duplicates", "reordered")
        return Stream(f"{name}/{part}", records, kind, "measured", 0.0, blind_to=blind, details=details)

    streams = [
        stream("period", "period", ticks[:-1], np.diff(ticks), seq[1:]),
        stream("lateness", "lateness", seq * MS, late, deadline_s=0.0005),
        *(stream(span, "compute", *_ns(events).T) for span, events in dict(spans).items()),
    ]
    tables = {}
    if len(collections):
        begins, lengths = _ns(collections).T
        tables[f"{name}:collections"] = _table(began_ns=begins, ended_ns=begins + lengths, generation=begins * 0)
    if host is not None:
        times = np.arange(len(late) // 50 + 1) * 50 * MS
        columns = {column: np.full(len(times), MISSING) for column in HOST_COLUMNS}
        columns |= {column: np.cumsum(np.append(0, rises)).astype(np.int64) for column, rises in host.items()}
        tables[f"{name}:host"] = _table(**columns | {"time_ns": times, "wall_ns": times, "cpu_total_ns": times})
    return Run(source, streams, notes=notes, tables=tables)


def stalled(lateness_us, cycle, length_ms):
    """Return the lateness with a stall, and the cycles that then run late until the loop has caught up."""
    backlog = 1000.0 * (length_ms - np.arange(length_ms) * 0.99)
    changed = np.array(lateness_us, dtype=float)
    changed[cycle : cycle + length_ms] = backlog + 50
    return changed


def _ns(events):
    return np.rint(np.asarray(events) * MS).astype(np.int64)


def _table(**columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns)).view(np.ndarray)
