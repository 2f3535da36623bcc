"""Write long recordings at 1 kHz a minute at a time, and make short recordings count as long."""

import contextlib
from unittest import mock

import numpy as np

from truelag.core import stream
from truelag.core.columns import lazy, quantiles
from truelag.core.recording import RunWriter
from truelag.core.stream import make_records
from truelag.core.units import MISSING, MS, SECOND, US

MINUTE = 60_000  # messages
_TIMEOUT_NS = 400 * MS
_EPOCH_NS = 1_700_000_000 * SECOND
_PROBE = ("t1_ns", "t2_ns", "t3_ns", "t4_ns", "reflector_seq")
_CLOCKS = ("lead_here_ns", "lead_there_ns", "error_here_ns", "error_there_ns")


def link_minute(number, count=MINUTE):
    """Return a minute of a Wi-Fi link's log: jitter, a scan every 30 s, other stalls, loss, reordering, duplicates.

    As in a probe's log, a message that times out has a row with no delay, and a second row if it does arrive.
    """
    random = np.random.default_rng(number)
    seq = number * count + np.arange(count)
    sent = _EPOCH_NS + seq * MS + random.integers(0, 60 * US, count)
    arrived = sent + 2 * MS + random.gamma(1.5, 700 * US, count).astype(np.int64)
    scans = [(at, 120) for at in range(7_000, count - 1_000, 30_000)]
    for at, stall_ms in [*scans, *zip(random.integers(0, count * 0.9, 3), random.integers(30, 700, 3))]:
        arrived[at : at + stall_ms] += stall_ms * MS - (sent[at : at + stall_ms] - sent[at])
    arrived = np.maximum.accumulate(arrived) + (random.random(count) < 0.002) * 5 * MS
    lost = random.random(count) < 0.002
    lost[random.integers(count * 0.9) + np.arange(random.integers(1, 60))] = True
    received = np.flatnonzero(~lost)
    timed_out, copies = np.flatnonzero(lost | (arrived - sent > _TIMEOUT_NS)), random.choice(received, 5)
    rows = np.concatenate((received, copies, timed_out))
    written = np.concatenate((arrived[received], arrived[copies] + 3 * MS, sent[timed_out] + _TIMEOUT_NS))
    delays = np.where(np.arange(len(rows)) < len(received) + len(copies), written - sent[rows], MISSING)
    return make_records(seq=seq[rows], sent_ns=sent[rows], delay_ns=delays)[np.argsort(written, kind="stable")]


def probe_minute(number, count=MINUTE):
    """Return a minute of a link's log with all the columns of a probe's `rtt`. Every loss is on the return path."""
    log = link_minute(number, count)
    sent, delays = log["sent_ns"], log["delay_ns"]
    timestamps = (
        sent + delays // 2,
        sent + delays // 2,
        sent + delays,
        log["seq"],
        *[np.zeros_like(sent)] * len(_CLOCKS),
    )
    known = [sent, *(np.where(delays == MISSING, MISSING, values) for values in timestamps)]
    return make_records(seq=log["seq"], sent_ns=sent, delay_ns=delays, **dict(zip((*_PROBE, *_CLOCKS), known)))


def loop_minute(number, count=MINUTE):
    """Return a minute of a loop's lateness."""
    random = np.random.default_rng(number)
    seq = number * count + np.arange(count)
    late = random.lognormal(np.log(50 * US), 0.5, count) + (random.random(count) < 0.001) * random.random(count) * 3e6
    return make_records(seq=seq, sent_ns=seq * MS, delay_ns=late.astype(np.int64))


_LOOP = {"loop": "control", "period_s": 0.001, "deadline_s": 0.0005}
SHAPES = {
    "round-trips": ("rtt", link_minute, {"kind": "round_trip", "error_bound_s": 0.0}),
    "probes": ("rtt", probe_minute, {"kind": "round_trip", "error_bound_s": 0.0, "period_s": 0.001}),
    "one-way": ("link", link_minute, {"kind": "one_way"}),
    "lateness": (
        "control/lateness",
        loop_minute,
        {"kind": "lateness", "error_bound_s": 0.0, "blind_to": ["lost", "duplicates", "reordered"], "details": _LOOP},
    ),
}


def write_run(folder, shape, minutes, count=MINUTE):
    """Write a run with one stream of one of the `SHAPES`, and return that stream's name."""
    name, minute, description = SHAPES[shape]
    with RunWriter(folder, force=True, hosts={}, clocks={}) as run:
        run.add_stream(name, minute(0, count).dtype.names, origin="measured", **description)
        for number in range(minutes):
            run.append({name: minute(number, count).tobytes()})
    return name


def write_csv(path, minutes):
    """Write a CSV file with a row for each arrival, and timestamps in nanoseconds since the epoch."""
    with open(path, "w") as file:
        file.write("seq,sent_ns,received_ns\n")
        for log in map(link_minute, range(minutes)):
            rows = log[log["delay_ns"] != MISSING].tolist()
            file.writelines(f"{seq},{sent},{sent + delay}\n" for seq, sent, delay in rows)


@contextlib.contextmanager
def small_blocks(size):
    """Return a context in which a few blocks of this size are too many to sort or to keep in memory."""
    with (
        mock.patch.multiple(lazy, BLOCK=size, STRIDE=size // 4),
        mock.patch.multiple(quantiles, MAX_SORTED=size, _SAMPLE_SIZE=size, _PIVOTS=size // 2),
        mock.patch.object(stream, "_LONG_RECORDS", size),
    ):
        yield
