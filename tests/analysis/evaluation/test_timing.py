import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truelag import Profile, TruelagError
from truelag.analysis.evaluation.scenario import Scenario, usual_commands
from truelag.analysis.evaluation.timing import Schedule, Start, Timing, channels_of
from truelag.injectors import DelayLine

DELAYS = st.lists(st.one_of(st.integers(0, 90).map(lambda ms: ms / 1000), st.just(np.nan)), min_size=4, max_size=4)


@settings(max_examples=40)
@given(DELAYS, DELAYS, st.sampled_from([0.02, 0.025, 0.023]), st.integers(0, 3))
def test_the_schedule_is_what_two_delay_lines_give(observation, action, period_s, quarter):
    dt, profile = 0.005, Profile.from_delays({"observation": observation, "action": action}, period=0.125)
    timing = Timing.constant(dt, period_s, 1.2).replaying(dict(profile), Start(0, quarter / 4))
    options = {"start": quarter * 0.125}
    sensors = DelayLine(profile["observation"], 1, dt, **options)
    motors = DelayLine(profile["action"], 1, dt, send_every=period_s / dt, **options)
    ages = [step - motors.step(sensors.step(np.array([step])))[0] for step in range(240)]
    assert Schedule.of(timing).ages_s(timing) == pytest.approx(np.array(ages) * dt)


def test_a_stall_holds_both_directions_for_its_length():
    timing = Timing.constant(0.002, 0.02, 2).with_stall(1.0, 0.3)
    sampled, called, applied = Schedule.of(timing)
    assert set(applied[(called >= 500) & (called <= 650)]) == {650}
    assert set(sampled[(called >= 500) & (called < 650)]) == {499}
    calm = (called < 500) | (called >= 650)
    assert (sampled[calm] == applied[calm]).all()


def test_a_lone_channel_carries_actions_and_several_need_their_names():
    assert list(channels_of(Profile.from_delays({"rtt": [0.01]}, 1), "lab.json")) == ["action"]
    with pytest.raises(TruelagError, match=r"lab\.json: It is not clear which of the channels a, b"):
        channels_of(Profile.from_delays({"a": [0.01], "b": [0.01]}, 1), "lab.json")


def test_scenarios_differ_by_seed_and_not_by_robot():
    ranges = usual_commands([None, np.array([[-0.5, 0.8], [-1, 1], [-0.2, 0.2]])])
    assert ranges == ((0, 0.8), (-0.3, 0.3), (-0.2, 0.2))
    small, large, other = (Scenario.draw(seed, joints, 0.5, ranges) for seed, joints in ((1, 12), (1, 29), (2, 12)))
    for name in ("commands", "pushes", "push_times_s", "base_velocity"):
        assert (getattr(small, name) == getattr(large, name)).all()
        assert (getattr(small, name) != getattr(other, name)).all()
    assert small.commands.mean(0) == pytest.approx([0.4, 0, 0])
    assert 0.25 <= np.hypot(*small.pushes.T).min() <= np.hypot(*small.pushes.T).max() <= 0.5
