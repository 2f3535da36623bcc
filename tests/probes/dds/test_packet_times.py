"""Test the times of captured packets on a simulated host whose wall clock is stepped."""

import random

import pytest

from truelag.core.units import MS, SECOND, UNITS, US
from truelag.probes.dds.packet_times import PacketTimes
from truelag.timesync.host_clock import HostClock

pytestmark = pytest.mark.linux  # as the capture is. Other wall clocks are coarser than the simulated one

EPOCH_NS, READ_EVERY_NS = 1_700_000_000 * SECOND, 25 * MS


def errors_ns(step_ns, seed, stall_ns=0):
    """Return the error of each packet's time, for a packet every millisecond and a step at a random moment."""
    rng, now_ns = random.Random(seed), 0
    step_at_ns = rng.randrange(200 * MS, 300 * MS)

    def wall(true_ns):
        return EPOCH_NS + true_ns + step_ns * (true_ns >= step_at_ns)

    times = PacketTimes(HostClock(lambda: now_ns, lambda: wall(now_ns)), 4 * READ_EVERY_NS)
    waiting, errors = list(range(MS, 500 * MS + stall_ns, MS)), []
    while waiting:
        now_ns += READ_EVERY_NS + stall_ns * (now_ns == 6 * READ_EVERY_NS)
        ready_ns = now_ns - rng.randrange(READ_EVERY_NS)
        while waiting and waiting[0] <= ready_ns:
            errors.append(abs(times.convert(wall(true_ns := waiting.pop(0))) - EPOCH_NS - true_ns))
        times.mark_read(EPOCH_NS + now_ns)
    return errors


@pytest.mark.parametrize("step_ns", [0, 200 * MS, -200 * MS, 37 * SECOND, -UNITS["d"]])
def test_a_step_moves_no_packet(step_ns):
    assert max(max(errors_ns(step_ns, seed)) for seed in range(20)) == 0


@pytest.mark.parametrize("step_ns", [37 * SECOND, -37 * SECOND])
def test_a_step_while_the_reader_is_stalled_moves_no_packet(step_ns):
    assert max(max(errors_ns(step_ns, seed, 2 * SECOND)) for seed in range(5)) == 0


@pytest.mark.parametrize("step_ns", [100 * US, -100 * US, 5 * MS, -5 * MS])
def test_a_step_shorter_than_a_read_moves_only_the_packets_near_it_and_by_no_more(step_ns):
    for seed in range(20):
        errors = errors_ns(step_ns, seed)
        assert max(errors) <= abs(step_ns)
        assert sum(map(bool, errors)) <= 2 * READ_EVERY_NS // MS
