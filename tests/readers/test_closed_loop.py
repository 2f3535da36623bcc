"""Compare one link with a known stall, logged by a sender that waits for each reply and by one that does not."""

import numpy as np
import pytest
from support import codes

import truelag
from truelag.analysis.findings.analyse import analyse

PERIOD, END = 10, 5000


def delay_at(ms):
    """Return the delay in ms of a message sent at this time. The link stalls from 1 s to 2 s."""
    return 2 + (2000 - ms if 1000 <= ms < 2000 else 0)


def write_log(write, waits, stamped):
    """Write the sender's log, with send times if `stamped`, and return its path."""
    rows, time = [], 0
    while time < END:
        rows.append(f"{time},{delay_at(time)}\n" if stamped else f"{delay_at(time)}\n")
        time += -(-delay_at(time) // PERIOD) * PERIOD if waits else PERIOD
    return write(("sent_ms," if stamped else "") + "rtt_ms\n" + "".join(rows))


@pytest.mark.parametrize("stamped", [False, True])
def test_restoring_gives_what_an_open_loop_would_have_seen(write, stamped):
    run = truelag.load(write_log(write, True, stamped), period=None if stamped else "10ms", closed_loop=True)
    times = np.arange(0, END, PERIOD)
    assert run["rtt"].sent_ns.tolist() == (times * 10**6).tolist()
    assert run["rtt"].delay_ns.tolist() == [delay_at(time) * 10**6 for time in times]
    analysis = analyse(run)
    assert (analysis.streams["rtt"]["count"], analysis.streams["rtt"]["restored"]) == (400, 100)
    assert "closed-loop" not in codes(analysis.findings)


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize(("stamped", "period"), [(True, None), (False, "10ms"), (False, None)])
def test_only_a_log_that_looks_closed_gets_the_warning(write, waits, stamped, period):
    findings = codes(analyse(truelag.load(write_log(write, waits, stamped), period=period)).findings)
    assert ("closed-loop" in findings) == waits
    assert "pauses" not in findings


def test_it_needs_a_period(write):
    with pytest.raises(truelag.TruelagError, match="--period"):
        truelag.load(write_log(write, True, False), closed_loop=True)
