"""Test send schedules and waiters."""

import contextlib
import time

import numpy as np
import pytest
from support import udp_socket

from truelag.system.pacing import Waiter, make_waiter, schedule


def test_a_period_that_is_no_whole_nanosecond_does_not_drift():
    times = list(schedule(30, 3600 * 10**9, poisson=False))
    assert (len(times), times[-30]) == (108_000, 3599 * 10**9)


def test_poisson_gaps_are_exponential():
    gaps = np.diff(list(schedule(1000, 100 * 10**9, poisson=True))) / 1e6
    assert (gaps.mean(), gaps.std(), (gaps > 1).mean()) == pytest.approx((1, 1, np.exp(-1)), rel=0.05)


@pytest.mark.parametrize("make", [make_waiter, Waiter])
def test_a_waiter_wakes_for_a_packet_and_otherwise_never_early(make):
    now = time.perf_counter_ns
    with contextlib.closing(make(now)) as waiter, udp_socket() as sock, udp_socket() as forgotten:
        for each in (sock, forgotten):
            waiter.watch(each)
            each.sendto(b"x", each.getsockname())
        waiter.forget(forgotten)
        assert waiter.wait(now() + 10**11) == waiter.wait(0) == [sock]
        sock.recv(1)
        deadline = now() + 20_000_000
        assert waiter.wait(deadline) == waiter.wait(deadline) == []
        assert now() >= deadline
