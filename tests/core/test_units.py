import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truelag import TruelagError
from truelag.core.running_quantiles import RunningQuantiles
from truelag.core.units import format_amount, format_duration, format_share, parse_amount, parse_duration


@pytest.mark.parametrize(
    ("text", "ns"),
    [("5ms", 5e6), ("2min", 120e9), (" 1.5 S ", 1.5e9), ("250us", 250e3), ("250µs", 250e3), (".5h", 1800e9)],
)
def test_durations(text, ns):
    assert parse_duration(text, "--period") == ns


@pytest.mark.parametrize("text", ["", "5", "5m", "-1s", "fast", "1e400s", "99999999d"])
def test_a_bad_duration_names_the_flag(text):
    with pytest.raises(TruelagError, match=r"--period.*like 5ms"):
        parse_duration(text, "--period")


@given(st.integers(1, 10**14))
def test_a_printed_duration_reads_back_to_three_digits(ns):
    assert parse_duration(format_duration(ns / 1e9).replace(",", ""), "") == pytest.approx(ns, rel=0.005)


@given(st.integers(1, 10**14), st.sampled_from(["B", "bit/s"]))
def test_a_printed_amount_reads_back_to_three_digits(amount, unit):
    assert parse_amount(format_amount(amount, unit), unit, "") == pytest.approx(amount, rel=0.005)


@pytest.mark.parametrize("text", ["40", "40MB/s", "40mbit/s", "-1Mbit/s", "40MiB"])
def test_a_rate_in_another_unit_is_refused(text):
    with pytest.raises(TruelagError, match=r"--max-load.*like 500kbit/s"):
        parse_amount(text, "bit/s", "--max-load")


def test_rounding_moves_to_the_next_unit_and_never_hides_a_loss():
    assert format_duration(0.00099999) == "1 ms"
    assert [format_share(share) for share in (0, 1e-9, 0.99999, 1)] == ["0%", "<0.001%", ">99.9%", "100%"]


@given(st.lists(st.integers(0, 10**11), min_size=1))
def test_running_percentiles_are_right_to_their_stated_error(values):
    histogram = RunningQuantiles()
    for value in values:
        histogram.add(value)
    summary, ranked = histogram.summary(), np.sort(values) / 1e9
    assert summary["max_s"] == ranked[-1]
    assert summary["p50_s"] == pytest.approx(ranked[(len(values) - 1) // 2], rel=0.004)
