"""Check what `delay_task` chooses and prints, against delays that are known and against real recordings."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, cli_json

import truelag
from truelag import Profile, TruelagError, TruelagWarning
from truelag.analysis.profiling.build import make_profile
from truelag.core.units import SECOND, parse_duration
from truelag.injectors import DelayLine
from truelag.injectors._tasks.plan import plan_task

DT, DECIMATION = 0.005, 4
ROWS = ("observation, at the policy", "action, at the actuators", "whole loop")
COMPLETE = {"inference": 0, "dead_time": 0}


def steady(kind=None, **delays_s):
    return Profile.from_delays({name: [delay_s] for name, delay_s in delays_s.items()}, period=0.02, kind=kind)


def printed_ms(text):
    """Return the p50, p99 and longest age of the observation, the action and the loop."""
    cells = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()]
    rows = {row[0]: row[1:] for row in cells}
    return [[parse_duration(cell, "age", bare_unit="s") * 1000 / SECOND for cell in rows[name]] for name in ROWS]


@pytest.mark.parametrize(
    ("observation", "action", "observed_ms", "first_applied_ms"),
    [
        ("physics", "physics", 10, 15),
        ("policy", "physics", 20, 15),
        ("interpolated", "physics", 7, 15),
        ("physics", "policy", 10, 20),
        ("interpolated", "interpolated", 7, 11),
    ],
)
def test_constant_delays_of_7_and_11_ms_print_their_known_ages(observation, action, observed_ms, first_applied_ms):
    plan = plan_task(steady(observation=0.007, action=0.011), {"offset": 0})
    text = plan.describe(DT, DECIMATION, observation=observation, action=action)
    applied = np.array([5, 15, 15]) + first_applied_ms  # an action is applied in four steps, each 5 ms older
    assert printed_ms(text) == [[observed_ms] * 3, applied.tolist(), (applied + observed_ms).tolist()]


def test_with_no_delay_only_the_hold_remains():
    plan = plan_task(steady(observation=0, action=0), {"offset": 0})
    assert printed_ms(text := plan.describe(DT, DECIMATION)) == [[0, 0, 0], [5, 15, 15], [5, 15, 15]]
    assert "even with no delay its age reaches 15 ms" in text
    assert printed_ms(plan.describe(0.02, 1)) == [[0, 0, 0]] * 3


def test_a_rare_outage_sets_the_longest_age_and_not_the_median():
    delays = np.full(3000, 0.004)
    delays[1000:1010] = np.nan  # 200 ms in a minute
    plan = plan_task(Profile.from_delays({"observation": delays, "action": [0]}, period=0.02), {"offset": 0})
    assert printed_ms(plan.describe(DT, DECIMATION))[0] == [5, 5, 205]


def test_inference_and_dead_time_lengthen_the_loop_also_under_the_users_offset():
    link = steady(observation=0.005, action=0.005)
    plain, longer = (
        plan_task(link, {"offset": 0}, **added) for added in ({}, {"inference": 0.008, "dead_time": 0.012})
    )
    assert longer.options == {"offset": (0.01, 0.01)}
    before, after = (printed_ms(plan.describe(DT, DECIMATION))[2] for plan in (plain, longer))
    assert np.subtract(after, before).tolist() == [20] * 3


def test_the_users_options_override_the_recommendation():
    path = ROOT / "configs/profiles/wifi-like.json"
    recommended = plan_task(path, {}).options
    assert recommended["focus"] == 0.75
    assert plan_task(path, {"focus": 0, "seed": 3}).options == {**recommended, "focus": 0, "seed": 3}
    assert plan_task(path, {"start": 3}).options == {"offset": recommended["offset"], "start": 3}
    doubled = plan_task(steady(observation=0.01, action=0), {"offset": None, "scale": 2, "initial": [1, 2, 3]})
    assert printed_ms(doubled.describe(DT, DECIMATION))[0] == [20] * 3


def test_the_choice_is_printed_with_its_terms(tmp_path):
    steady(observation=0.007, action=0.011).save(path := tmp_path / "lab\x1b.json")
    terms = {"observation": ["joint_pos", "joint_vel"], "action": ["legs"]}
    lines = plan_task(path, {}, **COMPLETE).describe(DT, 4, observation="interpolated", terms=terms).splitlines()
    assert lines[:3] == [
        f"truelag: replaying {tmp_path}/lab?.json with offset=(0.0, 0.01)",
        "  observation: channel 'observation', interpolated between policy steps of 20 ms: joint_pos, joint_vel",
        "  action: channel 'action', at each physics step of 5 ms: legs",
    ]
    assert not [line for line in lines if "warning:" in line or "note:" in line]


def test_what_to_act_on_is_said_in_the_terms_of_the_call():
    delays = np.full(3000, 0.004)
    delays[1000:1100] = np.nan
    *_, outage, unused, lacking = (
        plan_task(Profile.from_delays({"action": delays, "camera": [0.1]}, 0.02), {}).describe(DT, 4).splitlines()
    )
    assert outage.startswith("  warning: Outages of up to 2 s")
    assert unused.startswith("  warning: Not counted as part of the loop: 'camera'")
    assert "Add yours, like inference=0.005, dead_time=0.005 (in seconds)." in lacking


@pytest.mark.parametrize("is_mix", [False, True])
def test_describing_warns_of_nothing_and_leaves_the_double_count_warning_alone(is_mix):
    profile = Profile.from_delays({"rtt": [0.01] * 99 + [2.0]}, period=1, kind="round_trip", origin="imported")
    profile = profile.mix(profile) if is_mix else profile
    first, second = (DelayLine(profile["rtt"], 512, 1, seed=seed, max_delay=3) for seed in (0, 1))  # like its own
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        text = plan_task(profile, {"max_delay": 1}).describe(DT, DECIMATION)
        second.step(np.zeros((512, 7)))
    assert "not delayed, since channel 'rtt' is the whole round trip" in text
    with pytest.warns(TruelagWarning, match="counts the delay twice"):
        first.step(np.zeros((512, 3)))


@settings(max_examples=10)
@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 5))
def test_the_longest_age_is_the_rounded_delays_plus_the_hold(observation_ms, action_ms, decimation):
    plan = plan_task(steady(observation=observation_ms / 1000, action=action_ms / 1000), {"offset": 0})
    ages = plan.replay(0.02, decimation, observation="physics", action="physics")
    steps = np.ceil(observation_ms / 20) + np.ceil(action_ms / 20) + decimation - 1
    assert ages.loop.max() == pytest.approx(steps * 0.02)


def real_profile(corpus, name):
    def made(source, **options):
        return make_profile([truelag.load(corpus / source)], **options).profile

    split = {"splits": ["observation,action"]}
    if name == "mix":
        return made("wifi/scan_03.csv", **split).mix(made("wifi/no_scan_01.csv", **split))
    if name == "unitree":
        return made("dds/unitree_sdk_g1.pcapng.gz")
    return made("wifi/scan_03.csv", **(split if name == "wifi" else {}))


@pytest.mark.parametrize("name", ["wifi", "round trip", "unitree", "mix"])
def test_a_real_profile_gets_what_export_recommends(corpus, tmp_path, name):
    real_profile(corpus, name).save(path := tmp_path / "lab.json")
    exported = cli_json("export", path, "--inference", "4ms", "--dead-time", "6ms")["recommendation"]
    plan = plan_task(path, {}, inference=0.004, dead_time=0.006)
    assert plan.channels == exported["channels"]
    assert plan.options == {**exported["replay_options"], "offset": tuple(exported["replay_options"]["offset"])}
    text = plan.describe(DT, DECIMATION)
    assert ("warning: The profile is a lower bound" in text) == (name == "unitree")
    observed, applied, loop = printed_ms(text)
    assert (observed == [0, 0, 0]) == (name == "round trip")
    assert exported["range_s"][0] * 1000 < loop[0] < loop[1] <= loop[2] <= observed[2] + applied[2]


def test_real_wifi_prints_the_ages_of_its_recorded_round_trips(corpus):
    """The truth is worked out from the samples: the age at each moment of the newest reply that has arrived."""
    profile = real_profile(corpus, "round trip")
    sent_ns, _ = profile["rtt"].samples()
    sent, delays = np.arange(0, sent_ns[-1] / SECOND, 0.02), profile["rtt"].delays_s
    arrived = np.nan_to_num(sent + delays[np.searchsorted(sent_ns / SECOND, sent, "right") - 1], nan=np.inf)
    newest_by = np.minimum.accumulate(arrived[::-1])[::-1]
    now = np.arange(1, sent[-1], DT)
    truth_ms = np.quantile(now - sent[np.searchsorted(newest_by, now, "right") - 1], [0.5, 0.99, 1]) * 1000
    printed = printed_ms(plan_task(profile, {"offset": 0, "focus": 0}).describe(DT, DECIMATION))[2]
    assert printed == pytest.approx(truth_ms.tolist(), abs=5.1, rel=0.1)


@pytest.mark.parametrize(
    ("profile", "arguments", "message"),
    [
        (steady(action=0.01), {"options": {"ofset": 0}}, "ofset"),
        (steady(action=0.01), {"options": {"offset": "5ms"}}, "offset must be a number"),
        (steady(action=0.01), {"inference": "5ms"}, "inference must be a number of seconds"),
        (steady(action=0.01), {"dead_time": -0.001}, "dead_time must be a number of seconds, zero or more"),
        (steady(action=0.01), {"dead_time": 12}, "dead_time is in seconds, like 0.005"),
        (steady(action=0.01)["action"], {}, "takes a profile or its path"),
        (steady(imu=0.01, camera=0.05), {}, "which of the channels imu, camera make up the control loop"),
        ("absent.json", {}, "absent.json"),
    ],
)
def test_refusals(profile, arguments, message):
    with pytest.raises(TruelagError, match=message):
        plan_task(profile, **{"options": {}, **arguments})


def test_python_38_prints_the_same(python38):
    packages = Path(os.environ.get("TRUELAG_UNPACKED", Path(sys.prefix) / "unpacked")) / "python38"
    if not packages.is_dir():
        pytest.skip("needs numpy for Python 3.8: run `make unpacked`")
    path = str(ROOT / "configs/profiles/wifi-like.json")
    code = f"from truelag.injectors._tasks.plan import plan_task; print(plan_task({path!r}, {{}}).describe(0.01, 2))"
    printed = subprocess.check_output([python38, "-B", "-c", code], env={"PYTHONPATH": f"{ROOT}:{packages}"}, text=True)
    assert printed == plan_task(path, {}).describe(0.01, 2) + "\n"
