"""Long recordings at 1 kHz, written a minute at a time, and a way to make short ones count as long."""

import contextlib
from unittest import mock

import numpy as np

from truelag.core import stream
from truelag.core.columns import lazy, quantiles
from truelag.core.recording import RunWriter
from truelag.core.stream import make_records
from truelag.core.units import MISSING, MS, SECOND, US

MINUTE = 60_000  # messages
_GIVEN_UP_NS = 400 * MS
_EPOCH_NS = 1_700_000_000 * SECOND
_PROBE = ("t1_ns", "t2_ns", "t3_ns", "t4_ns", "reflector_seq")
_CLOCKS = ("lead_here_ns", "lead_there_ns", "error_here_ns", "error_there_ns")


def link_minute(number, count=MINUTE):
    """A Wi-Fi link's log of arrivals: jitter, a scan every 30 s, other stalls, loss, overtaking and duplicates.

    As in a probe's, a message that is given up on has a row with no delay, and a second row if it does arrive.
    """
    random = np.random.default_rng(number)
    seq = number * count + np.arange(count)
    sent = _EPOCH_NS + seq * MS + random.integers(0, 60 * US, count)
    arrived = sent + 2 * MS + random.gamma(1.5, 700 * US, count).astype(np.int64)
    scans = [(at, 120) for at in range(7_000, count - 1_000, 30_000)]
    for at, held in [*scans, *zip(random.integers(0, count * 0.9, 3), random.integers(30, 700, 3))]:
        arrived[at : at + held] += held * MS - (sent[at : at + held] - sent[at])
    arrived = np.maximum.accumulate(arrived) + (random.random(count) < 0.002) * 5 * MS
    lost = random.random(count) < 0.002
    lost[random.integers(count * 0.9) + np.arange(random.integers(1, 60))] = True
    came = np.flatnonzero(~lost)
    given_up, copies = np.flatnonzero(lost | (arrived - sent > _GIVEN_UP_NS)), random.choice(came, 5)
    rows = np.concatenate((came, copies, given_up))
    written = np.concatenate((arrived[came], arrived[copies] + 3 * MS, sent[given_up] + _GIVEN_UP_NS))
    delays = np.where(np.arange(len(rows)) < len(came) + len(copies), written - sent[rows], MISSING)
    return make_records(seq=seq[rows], sent_ns=sent[rows], delay_ns=delays)[np.argsort(written, kind="stable")]


def probe_minute(number, count=MINUTE):
    """The same with all the columns of a link probe's `rtt`. Every loss is on the way back."""
    log = link_minute(number, count)
    sent, delays = log["sent_ns"], log["delay_ns"]
    stamps = (sent + delays // 2, sent + delays // 2, sent + delays, log["seq"], *[np.zeros_like(sent)] * len(_CLOCKS))
    known = [sent, *(np.where(delays == MISSING, MISSING, values) for values in stamps)]
    return make_records(seq=log["seq"], sent_ns=sent, delay_ns=delays, **dict(zip((*_PROBE, *_CLOCKS), known)))


def loop_minute(number, count=MINUTE):
    """How late a loop's cycles were."""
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
    """Gives the name of its one stream."""
    name, minute, description = SHAPES[shape]
    with RunWriter(folder, force=True, hosts={}, clocks={}) as run:
        run.add_stream(name, minute(0, count).dtype.names, origin="measured", **description)
        for number in range(minutes):
            run.append({name: minute(number, count).tobytes()})
    return name


def write_csv(path, minutes):
    """A row for each arrival, with stamps in epoch nanoseconds."""
    with open(path, "w") as file:
        file.write("seq,sent_ns,received_ns\n")
        for log in map(link_minute, range(minutes)):
            rows = log[log["delay_ns"] != MISSING].tolist()
            file.writelines(f"{seq},{sent},{sent + delay}\n" for seq, sent, delay in rows)


@contextlib.contextmanager
def small_blocks(size):
    """Within it, a few blocks of this size are too many to sort or to keep in memory."""
    with (
        mock.patch.multiple(lazy, BLOCK=size, STRIDE=size // 4),
        mock.patch.multiple(quantiles, MAX_SORTED=size, _DRAWN=size, _PIVOTS=size // 2),
        mock.patch.object(stream, "_LONG", size),
    ):
        yield
