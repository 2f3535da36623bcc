"""Check counter unwrapping on counters whose true values are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truelag.core import counters
from truelag.core.counters import CounterRange, unwrap
from truelag.core.units import MISSING

SIZES = st.sampled_from(counters.COMMON_SIZES)


@given(st.integers(2, 2**62), st.data())
def test_shortest_steps_recover_any_counter_that_moves_by_under_half_its_size(size, data):
    reach = min((size - 1) // 2, 2**40)
    truth = np.cumsum([data.draw(st.integers(0, size - 1)), *data.draw(st.lists(st.integers(-reach, reach)))])
    steps = counters.shortest_steps(np.diff(truth % size), size)
    assert counters.rebuild(truth[0], steps).tolist() == truth.tolist()


@given(SIZES, st.lists(st.tuples(st.integers(0, 2**36), st.floats(-0.45, 0.45)), min_size=1))
def test_elapsed_time_recovers_the_wraps_that_an_outage_hides(size, outages):
    truth, errors = map(np.array, zip(*outages))
    steps = counters.shortest_steps(truth, size)
    assert (steps + size * counters.hidden_wraps(steps, truth + errors * size, size)).tolist() == truth.tolist()


@given(SIZES, st.booleans(), st.lists(st.integers(-(2**40), 2**40)))
def test_a_range_is_recognised_and_wraps_as_an_integer_type_does(size, signed, numbers):
    kind = np.dtype(f"{'i' if signed else 'u'}{size.bit_length() // 8}")
    numbers = np.array([*numbers, np.iinfo(kind).min, np.iinfo(kind).max])
    truncated = numbers.astype(kind).astype(np.int64)
    assert CounterRange.smallest_holding(truncated).wrap(numbers).tolist() == truncated.tolist()
    assert CounterRange.smallest_holding(np.append(truncated, 2**32)) is None


@given(SIZES, st.lists(st.integers(1, 10), min_size=2, max_size=300), st.data())
def test_a_log_that_wraps_with_loss_and_a_late_message_has_no_restart(size, steps, data):
    truth = size - 1 + np.append(0, np.cumsum(steps))
    assert counters.infer_size(truth % size) == size
    late = data.draw(st.integers(1, len(truth) - 2))
    truth[[late, late + 1]] = truth[[late + 1, late]]
    numbers, restarts = unwrap(truth % size, np.ones_like(truth))
    assert (numbers.tolist(), restarts) == (truth.tolist(), 0)


def test_a_late_message_from_before_a_wrap_keeps_its_number():
    truth = np.array([253, 254, 256, 255, 257, 258])
    assert unwrap(truth % 256, truth)[0].tolist() == truth.tolist()


@given(st.lists(st.integers(3, 200), min_size=1, max_size=6), st.booleans())
def test_the_numbers_continue_across_every_restart(lengths, in_send_order):
    logged = np.concatenate([np.arange(length) for length in lengths])
    numbers, restarts = unwrap(logged, np.ones_like(logged), in_send_order=in_send_order)
    assert (numbers.tolist(), restarts) == (list(range(len(logged))), len(lengths) - 1)


def test_late_replies_after_their_time_outs_are_no_restart():
    seq = np.array([0, 1, 2, 3, 1, 2, 3, 4])
    numbers, restarts = unwrap(seq, np.array([5, MISSING, MISSING, MISSING, 5, 5, 5, 5]))
    assert (numbers.tolist(), restarts) == (seq.tolist(), 0)


@given(st.lists(st.tuples(st.integers(1, 500), st.none() | st.integers(-(2**32), 2**32)), min_size=1))
def test_a_restart_takes_the_step_that_the_elapsed_time_predicts(steps):
    truth = np.array([step for step, _ in steps])
    logged = np.array([step if jump is None else jump for step, jump in steps])
    restarts = np.array([jump is not None for _, jump in steps])
    numbers = counters.rebuild(7, logged, restarts, counters.steps_for_elapsed(truth * 1000 + 300, 1000))
    assert numbers.tolist() == [7, *(7 + np.cumsum(truth))]


@pytest.mark.parametrize(("previous", "number", "wrapped"), [(65_535, 0, True), (60_001, 0, True), (60_000, 0, False)])
def test_a_ping_wrap_is_a_fall_from_near_the_top(previous, number, wrapped):
    assert counters.is_ping_wrap(previous, number) is wrapped
