"""Convert a program's times on simulated clocks of Windows, whose truth is known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from truelag.core.units import MS, SECOND, US
from truelag.system.clocks import ProgramClock

STEP_NS = 15_625_000


class Windows:
    """Simulate a coarse clock of whole milliseconds and a fine one, each behind the true time by its lead."""

    def __init__(self, coarse_lead_ns, fine_lead_ns=0, drift=0.0):
        self.time, self.coarse_lead_ns, self.fine_lead_ns, self.drift = (
            10**15 + 100,
            coarse_lead_ns,
            fine_lead_ns,
            drift,
        )

    def now(self):
        self.time += 100
        return self.time

    def exact_coarse(self):
        return self.time - self.coarse_lead_ns - round((self.time - 10**15) * self.drift)

    def coarse(self):
        self.time += 20 * US
        return self.exact_coarse() // STEP_NS * STEP_NS // MS * MS

    def fine(self):
        return self.now() - self.fine_lead_ns


LEADS = st.integers(-40 * MS, 40 * MS) | st.integers(-(10**14), 10**14)


@given(LEADS, st.integers(0, 200 * MS))
def test_a_time_on_the_coarse_clock_is_placed_within_its_unit(lead_ns, late_ns):
    host = Windows(lead_ns)
    clock = ProgramClock(host.now, host.coarse, host.fine)
    planned_ns = host.coarse()
    host.time += late_ns
    for cycle in range(20):
        assert clock.convert(planned_ns + cycle * 2_500_000) - lead_ns - planned_ns == pytest.approx(
            cycle * 2_500_000, abs=1.1 * MS
        )
        host.time += 2_500_000


@given(LEADS, st.sampled_from([0, 10**15 - SECOND]), st.integers(0, 15))
def test_a_time_on_the_fine_clock_is_placed_exactly(lead_ns, fine_lead_ns, late_ms):
    host = Windows(lead_ns, fine_lead_ns)
    clock = ProgramClock(host.now, host.coarse, host.fine)
    host.time += 1  # off a whole millisecond
    planned_ns, true_ns = host.fine(), host.time
    host.time += late_ms * MS
    assert clock.convert(planned_ns) == pytest.approx(true_ns, abs=US)


@pytest.mark.parametrize("drift", [-100e-6, 100e-6])
def test_drift_between_the_clocks_does_not_add_up(drift):
    host = Windows(300 * MS, drift=drift)
    clock = ProgramClock(host.now, host.coarse, host.fine)
    for _ in range(3600):
        error_ns = clock.convert(host.exact_coarse()) - host.time
        host.time += SECOND + MS
    assert abs(error_ns) < 2 * MS  # of 360 ms
