"""Check the host's clock, on a raw clock and a wall clock that the test moves."""

import pytest

from truelag.core.units import MS, SECOND, US
from truelag.timesync.host_clock import HostClock

EPOCH = 1_800_000_000 * SECOND


@pytest.fixture(autouse=True)
def _exact_wall_clock(monkeypatch):
    monkeypatch.setattr("truelag.system.clocks.WALL_RESOLUTION_NS", 1)


class Host:
    """Simulate a host whose wall clock is slewed, and whose every raw reading takes `reading_ns`."""

    def __init__(self, slew=0.0):
        self.time, self.stepped, self.slew, self.reading_ns = 5 * SECOND, 0, slew, 50
        self.clock = HostClock(self.raw, self.wall)

    def raw(self):
        self.time += self.reading_ns
        return self.time

    def wall(self):
        return EPOCH + self.time + round(self.time * self.slew) + self.stepped

    def stamp_error(self, wait=10 * MS, age=MS, step=0):
        """Return the error in ns of a timestamp that is converted after `age`, or None if it is refused."""
        self.time += wait
        truth, stamp = self.clock.now(), self.wall()
        self.time, self.stepped = self.time + age, self.stepped + step
        converted = self.clock.from_wall(stamp)
        return converted - truth if converted else None


@pytest.mark.parametrize("slew", [0, 20e-6, -500e-6, 0.083])
def test_slewing_is_taken_out_of_stamps(slew):
    host = Host(slew)
    errors = [host.stamp_error() for _ in range(200)]
    assert max(map(abs, errors[20:])) < US / 2
    assert host.clock.lead_ns == pytest.approx((host.time - 5 * SECOND) * slew, abs=US)


@pytest.mark.parametrize("step", [-3600 * SECOND, -5 * SECOND, -100 * US, 100 * US, 37 * SECOND])
def test_a_step_costs_a_stamp_or_two_and_spoils_none(step):
    host = Host()
    errors = [host.stamp_error(), host.stamp_error(step=step), *(host.stamp_error() for _ in range(5))]
    assert errors[1] is None
    assert errors.count(None) <= 2
    assert max(abs(error or 0) for error in errors) < US / 2
    assert host.clock.lead_ns == pytest.approx(step, abs=US)


@pytest.mark.parametrize("slew", [0, 30e-6])
def test_a_small_step_after_a_long_calm_is_not_taken_for_a_slew(slew):
    host = Host(slew)
    for _ in range(200):
        host.stamp_error()
    host.stamp_error(step=-300 * US)
    host.reading_ns = 1500  # on a busy host, a reading no longer shows every microsecond
    errors = [host.stamp_error(age=0) for _ in range(200)]
    assert max(abs(error) for error in errors) < US / 2
