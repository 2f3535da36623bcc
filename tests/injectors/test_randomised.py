"""Check scales, offsets, mixes and curricula."""

import json

import numpy as np
import pytest
from hypothesis import given
from lines import CASES, ENVS, channel_of, counter, line_for
from support import ROOT, refusal, udp_socket

from truelag import Profile, TruelagError, TruelagWarning
from truelag.injectors import DelayLine


def settled(line, count, steps=130):
    """Step a line of `count` environments until its first messages have arrived, and return its ages."""
    counter(line, steps, count)
    return line.age


@pytest.mark.filterwarnings("ignore:.*max_delay")
@given(CASES)
def test_a_fixed_scale_is_the_scaled_channel(case):
    scaled = line_for({**case, "channel": case["channel"].scaled(2)}, start=None)
    wanted = counter(scaled, 60, ENVS)
    np.testing.assert_allclose(counter(line_for(case, scale=2, start=None), 60, ENVS), wanted, atol=1e-3)


def test_each_episode_draws_its_own_and_the_lines_of_one_seed_draw_alike():
    def ages(delay, **ranges):
        line = DelayLine(channel_of([delay]), 3000, 0.001, interpolate=True, **ranges)
        first = settled(line, 3000)
        line.reset()
        return first, settled(line, 3000)

    (scaled, again), (other, _), (shifted, _) = (
        ages(0.04, scale=(0.5, 2)),
        ages(0.01, scale=(0.5, 2)),
        ages(0.02, offset=(-0.03, 0.01)),
    )
    np.testing.assert_allclose(np.sort(scaled), np.linspace(0.02, 0.08, 3000), atol=0.002)
    np.testing.assert_allclose(np.sort(shifted), np.linspace(-0.01, 0.03, 3000).clip(0), atol=0.002)
    np.testing.assert_allclose(other * 4, scaled, atol=1e-6)
    assert np.abs(np.corrcoef([scaled, again, shifted]) - np.eye(3)).max() < 0.06


@pytest.mark.parametrize("widest", [None, (0, 2)])
def test_a_curriculum_takes_effect_at_each_reset_and_survives_a_checkpoint(widest):
    line, restored = (DelayLine(channel_of([0.08]), 2, 0.01, scale=widest) for _ in range(2))
    line.randomise(scale=0)
    assert settled(line, 2).tolist() == [0, 0]
    line.randomise(scale=0.5)
    restored.load_state_dict(line.state_dict())
    for one in (line, restored):
        one.reset([1])
        assert settled(one, 2).tolist() == [0, 0.04]
    line.reseed(7)
    assert settled(line, 2).tolist() == [0.04, 0.04]


def test_what_a_scale_takes_past_max_delay_is_lost_with_a_warning():
    with pytest.warns(TruelagWarning, match="At the top of scale= and offset=, 100%"):
        line = DelayLine(channel_of([0.05]), 500, 0.01, scale=(0, 4), max_delay=0.1)
    ages = settled(line, 500)
    assert np.mean(ages == 1.29) == pytest.approx(0.5, abs=0.07)
    assert ages[ages < 1].max() == 0.1


@pytest.mark.parametrize("stall", [np.linspace(0.1, 0.001, 100), np.full(100, np.nan)])
def test_stalls_grow_only_if_asked_and_a_lone_late_message_makes_none(stall):
    channel = channel_of([*[0] * 50, *stall, *[0] * 400, 0.2, *[0] * 49], 0.001)

    def ages(one):
        line = DelayLine(one, 1, 0.001, start=0)
        return np.arange(600) - counter(line, 600)

    assert [ages(channel.scaled(3, stalls=stalls)).max() for stalls in (False, True)] == [100, 300]
    assert ages(channel.scaled(3, stalls=True))[400:].max() == 3
    np.testing.assert_array_equal(channel.scaled(0.5, stalls=True).delays_ns, channel.scaled(0.5).delays_ns)


def test_a_curriculum_never_hurries_a_message_that_the_buffer_has_no_room_for():
    with pytest.warns(TruelagWarning, match="count as lost"):
        line = DelayLine(channel_of([0.002] * 50 + [1.5] * 50, 0.02), 1, 0.02, start=0)
    line.randomise(scale=0.5)
    assert settled(line, 1, 100) == pytest.approx([1])


def rooms():
    """Return two profiles with constant delays and different periods."""
    near = Profile.from_delays({"action": [0.01], "observation": [0.02]}, period=0.0013)
    far = Profile.from_delays({"action": [0.03] * 7, "observation": [0.06] * 7}, period=0.1, origin="measured")
    return near, far


def test_an_episode_of_a_mix_stays_in_one_recording_on_every_channel(tmp_path):
    near, far = rooms()
    near.mix(far.mix(far.scaled(2)), weights=[1, 3]).save(tmp_path / "mix.json")
    mixed = Profile.load(tmp_path / "mix.json")
    lines = [DelayLine(mixed[name], 4000, 0.01, send_every=2) for name in ("action", "observation")]
    action, observation = (np.rint(settled(line, 4000, 41) * 100) for line in lines)
    np.testing.assert_array_equal(np.select([action == 2, action == 4, action == 6], [2, 6, 12]), observation)
    assert np.unique(action, return_counts=True)[1] / 4000 == pytest.approx([0.25, 0.375, 0.375], abs=0.03)
    np.testing.assert_array_equal(np.rint(settled(lines[0], 4000, 200) * 100), action)
    assert mixed["action"].origin == "synthetic"
    assert mixed.scaled(2)["action"].summary()["mix"][2]["max_s"] == 0.12


@pytest.mark.filterwarnings("ignore:.*max_delay")
@given(CASES, CASES)
def test_each_environment_of_a_mix_meets_what_its_recording_alone_would_give(case, other):
    parts = [Profile([one["channel"]]) for one in (case, other)]
    mixed, *alone = (
        counter(line_for({**case, "channel": one["link"]}, start=None), 50, ENVS)
        for one in (Profile.mix(*parts), *parts)
    )
    assert all(any(np.allclose(mixed[:, env], one[:, env]) for one in alone) for env in range(ENVS))


def test_a_mix_that_makes_no_sense_is_refused(tmp_path):
    near, far = rooms()
    for others, weights, message in (
        ([Profile([far["action"]])], None, "the same channels"),
        ([[near, far]], None, "the same channels"),
        ([far], [1], "a positive weight for each of 2"),
        ([far], [1, 0], "a positive weight"),
    ):
        with pytest.raises(TruelagError, match=message):
            near.mix(*others, weights=weights)
    with pytest.raises(TruelagError, match="one_way and round_trip"):
        Profile.mix(*(Profile.from_delays({"a": [0]}, 1, kind=kind) for kind in ("one_way", "round_trip")))
    mixed = ROOT / "tests/formats/profile-1-mix.json"
    with udp_socket() as target:
        route = ("--listen", "127.0.0.1:0", "--to", f"127.0.0.1:{target.getsockname()[1]}")
        assert "is a mix of 2" in refusal("emulate", mixed, "--channel", "action", *route)
    assert "is a mix of 2" in refusal("export", mixed, "-o", tmp_path / "a.csv")
    assert "is a mix of 2" in refusal("drift", mixed, ROOT / "tests/formats/run-1", "--channel", "action=rtt")


def test_format_1_with_a_mix_opens():
    parts = Profile.load(ROOT / "tests/formats/profile-1-mix.json")["action"].summary()["mix"]
    assert [(part["weight"], part["max_s"]) for part in parts] == [(0.25, 0.004), (0.75, 0.02)]


@pytest.mark.parametrize("path", sorted((ROOT / "configs/profiles").iterdir()), ids=lambda path: path.stem)
def test_the_example_profiles_load_and_say_that_they_are_synthetic(path):
    assert {channel.origin for channel in Profile.load(path).values()} == {"synthetic"}
    assert json.loads(path.read_text())["provenance"]["note"].startswith("Synthetic")
