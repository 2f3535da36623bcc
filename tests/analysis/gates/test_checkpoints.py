"""Check the verdicts, margins and moments of `evaluate` on toy policies, whose falls are known exactly."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from support import codes
from toy_policies import evaluated, stalling, toy

import truelag
from truelag import Profile
from truelag.analysis.gates.summaries import as_junit, as_markdown
from truelag.analysis.profiling.build import make_profile

HEALTHY = stalling(300, [], origin="imported")
RARE_STALL = stalling(3600, [(1234, 0.6)], origin="imported")


def report(*arguments, **options):
    return json.loads(json.dumps(evaluated(*arguments, **options).to_json(), allow_nan=False))


def warnings_of(result):
    return codes(one for one in result.findings if one.is_warning)


def test_a_healthy_link_passes_with_no_warning_and_the_true_margins():
    result = report({"walker": toy(0.105)}, HEALTHY)
    (policy,) = result["policies"]
    assert (result["verdict"], [one["severity"] for one in result["findings"]]) == ("pass", ["info"])
    assert policy["no_delay"].keys() == policy["replay"].keys()
    # The age at the motors is the delay, plus up to 10 ms for which an action is held.
    assert policy["delay_margin_s"] == 0.1
    assert policy["margins"]["delay"] == {"tolerated_s": 0.09, "fails_at_s": 0.1, "fell": 8, "episodes": 8}
    assert (policy["margins"]["stall"]["tolerated_s"], policy["margins"]["stall"]["fails_at_s"]) == (0.08, 0.1)
    assert (policy["margins"]["scale"]["tolerated"], policy["margins"]["scale"]["fails_at"]) == (16, 24)
    assert (policy["margins"]["rate"]["tolerated_hz"], policy["margins"]["rate"]["fails_at_hz"]) == (10, None)
    change = policy["change"]
    assert change["low_effort_nm"] == pytest.approx(0.01, abs=1e-4) == change["high_effort_nm"]


def test_one_stall_in_an_hour_fails_and_is_found():
    result = report({"walker": toy(0.3)}, RARE_STALL)
    (policy,) = result["policies"]
    assert result["verdict"] == "fail"
    assert policy["replay"]["low_per_hour"] < 1 < policy["replay"]["high_per_hour"]
    assert policy["replay"]["falls_per_hour"] == pytest.approx(1, rel=0.2)
    (moment,) = policy["moments"]
    assert (moment["channel"], moment["time_s"]) == ("action", pytest.approx(1234, abs=0.05))
    assert moment["age_s"] == pytest.approx(0.62, abs=0.03)
    assert moment["fell"] == moment["met"] == policy["replay"]["fell"]
    assert policy["margins"]["scale"]["fails_at"] == 0.5


@pytest.mark.parametrize(("max_age_s", "delay_s"), [(0.05, 0.08), (0.55, 0.6), (0.7, 2), (0.7, 25)])
def test_a_steady_delay_fails_with_no_moment_to_blame(max_age_s, delay_s):
    (policy,) = report({"walker": toy(max_age_s)}, stalling(300, [], base_s=delay_s), episodes=4)["policies"]
    assert (policy["verdict"], policy["replay"]["fall_share"], policy["moments"]) == ("fail", 1, [])


@pytest.mark.parametrize("channel", ["action", "observation"])
@pytest.mark.parametrize("length_s", [15, 60])
@pytest.mark.parametrize("kind", ["held", "lost", "slow"])
def test_every_fall_in_a_long_stall_is_traced_to_its_start(channel, length_s, kind):
    held_s = stalling(300, [(100, length_s)])["action"].delays_s
    delays_s = np.where(held_s > 0.01, {"held": held_s, "lost": np.nan, "slow": 0.8}[kind], held_s)
    (policy,) = report({"walker": toy(0.3)}, Profile.from_delays({channel: delays_s}, 0.02))["policies"]
    (moment,) = policy["moments"]
    assert moment["fell"] == policy["replay"]["fell"] > 10
    assert moment["met"] == pytest.approx(moment["fell"], abs=1)  # one may meet only its last 0.3 s
    assert (moment["channel"], moment["time_s"]) == (channel, pytest.approx(100))
    assert moment["age_s"] == pytest.approx(0.8 if kind == "slow" else length_s, abs=0.05)


def test_stalls_at_the_ends_of_a_recording_and_close_together_are_each_found():
    stalls = [(0, 0.6), (50, 10), (60.5, 0.6), (119, 1)]
    (policy,) = report({"walker": toy(0.3)}, stalling(120, stalls), episodes=400)["policies"]
    assert sum(one["fell"] for one in policy["moments"]) == policy["replay"]["fell"]
    assert {50, 60.5, 119} <= {one["time_s"] for one in policy["moments"]} <= {time_s for time_s, _ in stalls}


def test_a_few_falls_are_confirmed_on_fresh_seeds():
    result = evaluated({"walker": toy(0.3, chance=0.4)}, RARE_STALL)
    replay = result.evaluation.studies["walker"].replay
    assert 0 < replay.summary.fell < 5
    assert (result.verdict, replay.disagreement.pairs) == ("fail", 104)


def test_a_single_fall_that_does_not_recur_is_inconclusive():
    def once(conditions, seed, timing, film=False):
        return toy(0.3 if seed == 79 else 9)(conditions, seed, timing)

    result = evaluated({"walker": once}, RARE_STALL)
    assert result.verdict == "inconclusive"
    assert "fell in 1 of 104 episodes under lab.json and in none with no delay" in result.headline


@pytest.mark.parametrize(("limit", "verdict"), [(0.1, "fail"), (5, "inconclusive"), (30, "pass")])
def test_a_limit_on_falls_is_judged_by_the_interval(limit, verdict):
    assert evaluated({"walker": toy(0.3)}, RARE_STALL, max_per_hour=limit).verdict == verdict


def test_too_few_episodes_cannot_pass():
    result = evaluated({"walker": toy(0.3)}, HEALTHY, episodes=12)
    assert (result.verdict, result.advice) == ("inconclusive", "Give --episodes 80, or more.")
    assert evaluated({"walker": toy(0.9)}, stalling(40_000, [(9, 0.5)])).verdict == "pass"  # the least even weights


@pytest.mark.parametrize(
    ("policy", "words"),
    [(toy(-1), "no pushes"), (toy(1, pushed_over=0.4), "--push 0"), (toy(1, speed_mps=0.01), "does not walk")],
)
def test_a_failure_with_no_delay_blames_the_set_up(policy, words):
    result = report({"walker": policy}, RARE_STALL, episodes=20)
    assert (result["verdict"], result["policies"][0]["delay_margin_s"]) == ("inconclusive", None)
    assert "the set-up is wrong" in result["summary"]
    assert (result["findings"][0]["code"], words in result["findings"][0]["message"]) == ("wrong-setup", True)


def test_falls_that_pushes_cause_are_not_blamed_on_timing():
    result = evaluated({"walker": toy(1, pushed_over=0.03)}, HEALTHY, episodes=200)
    assert result.evaluation.studies["walker"].no_delay.fell > 0
    assert (result.verdict, warnings_of(result)) == ("pass", {"falls-undelayed"})
    limited = evaluated({"walker": toy(1, pushed_over=0.05)}, HEALTHY, episodes=200, max_per_hour=1)
    assert (limited.verdict, limited.training_advice) == ("fail", "")
    assert "as often with no delay" in limited.headline


def test_a_lone_fall_does_not_set_a_margin():
    def once(conditions, seed, timing, film=False):
        return toy(0.06 if seed == 3 else 0.205)(conditions, seed, timing)

    (policy,) = report({"walker": once}, HEALTHY)["policies"]
    assert policy["delay_margin_s"] == 0.2


def test_an_outage_of_losses_is_not_scaled_down():
    delays = np.where(np.arange(15_000) // 20 == 300, np.nan, 0.004)
    (policy,) = report({"walker": toy(0.3)}, Profile.from_delays({"action": delays}, 0.02))["policies"]
    assert (policy["verdict"], policy["margins"]["scale"]["fails_at"]) == ("fail", 1)


@pytest.mark.parametrize(
    ("losses", "base_s", "verdict"), [(1, 0.003, "inconclusive"), (6, 0.003, "fail"), (1, 0.4, "fail")]
)
def test_one_lost_ping_at_1_hz_is_no_proof_of_an_outage(losses, base_s, verdict):
    delays = np.full(600, base_s)
    delays[300 : 300 + losses] = np.nan
    result = evaluated({"walker": toy(0.3)}, Profile.from_delays({"action": delays}, 1, origin="imported"))
    assert result.verdict == verdict
    assert "far-rate" in warnings_of(result)


def test_unknown_clocks_and_an_impossible_delay_are_warned_of():
    delays = {"observation": [1.2] * 9000, "action": [0.01] * 9000}
    result = evaluated({"walker": toy(9)}, Profile.from_delays(delays, 0.02, kind="one_way", origin="imported"))
    assert {"unbounded", "long-delay"} <= warnings_of(result)


def test_a_split_round_trip_of_real_wifi_gets_no_warning(corpus):
    profile = make_profile([truelag.load(corpus / "wifi/no_scan_03.csv")], splits=["observation,action"]).profile
    result = evaluated({"walker": toy(0.3)}, profile, episodes=8)
    assert warnings_of(result) == set()


def test_a_limit_too_low_to_show_is_said_to_be():
    assert "cannot show so low a rate" in evaluated({"walker": toy(0.3)}, HEALTHY, max_per_hour=0.1).advice
    needed = int(evaluated({"walker": toy(0.3)}, HEALTHY, max_per_hour=5).advice.split()[-1].strip("."))
    assert evaluated({"walker": toy(0.3)}, HEALTHY, episodes=needed + 10, max_per_hour=5).verdict == "pass"


def test_checkpoints_are_ranked_on_the_same_episodes():
    result = report({"weak": toy(0.06), "strong": toy(0.9), "fair": toy(0.7)}, RARE_STALL)
    assert [one["verdict"] for one in result["policies"]] == ["fail", "pass", "pass"]
    assert result["verdict"] == "fail"
    assert [(one["name"], one["worse"]) for one in result["comparisons"]] == [("fair", False), ("weak", True)]


def test_a_slower_loop_is_suggested_and_replayed():
    probed = Profile.from_delays({"action": [0.0] * 9000, "observation": [0.0] * 9000}, 1 / 35, origin="imported")
    assert warnings_of(evaluated({"walker": toy(0.015)}, probed)) == set()  # a probe's rate is not the loop's
    labels = {"kind": "one_way", "error_bound_s": 0.0}
    profile = Profile(replace(one, source=f"capture:robot/{name}", **labels) for name, one in probed.items())
    assert warnings_of(evaluated({"walker": toy(0.015)}, profile)) == {"slower-loop"}
    slow = evaluated({"walker": toy(0.015)}, profile, rate_hz=35)
    assert (slow.verdict, warnings_of(slow), slow.training_advice) == ("fail", set(), "")
    assert "at a rate of 35 Hz, even on a perfect link" in slow.headline


def test_the_margins_are_for_the_verdicts_commands_and_one_is_for_a_steady_speed():
    def speed_matters(conditions, seed, timing, film=False):
        return toy(0.105 if conditions.commands[0] == (0.5, 0.5) else 0.075)(conditions, seed, timing)

    result = report({"walker": speed_matters})
    assert (result["policies"][0]["delay_margin_s"], result["policies"][0]["margins"]["delay"]["fails_at_s"]) == (
        0.1,
        0.07,
    )
    assert "delay of 70 ms (100 ms at a steady speed)" in result["summary"]


def test_a_narrow_pass_says_what_is_not_counted_and_what_to_train_with():
    result = evaluated({"walker": toy(0.075)}, stalling(300, [], base_s=0.06))
    assert result.headline.startswith("PASS: walker only just copes")
    assert "--inference" in result.advice
    assert "add 0 to 20 ms to its delay" in result.training_advice


def test_what_limits_a_pass_is_said():
    delays = {"action": [0.06] * 500, "camera": [0.01] * 500}
    result = evaluated({"walker": toy(0.3)}, Profile.from_delays(delays, 0.02, origin="imported"))
    assert (result.verdict, warnings_of(result)) == (
        "pass",
        {"worse-tracking", "unused-channels", "short-recording"},
    )


def test_a_channel_of_inference_is_part_of_the_loop():
    link = {"action": [0.03] * 9000}
    assert evaluated({"walker": toy(0.055)}, Profile.from_delays(link, 0.02)).verdict == "pass"
    result = evaluated({"walker": toy(0.055)}, Profile.from_delays({**link, "inference": [0.02]}, 0.02))
    assert result.verdict == "fail"
    assert "adds its mean of 20 ms for inference" in result.method
    assert result.training_advice.startswith("Train on a replay of this profile")


def test_junit_and_markdown_have_each_checkpoint_and_keep_names_as_text():
    name = "<b>a|*b*&</b>"
    result = evaluated({name: toy(0.3), "good": toy(0.9), "wrong": toy(-1)}, RARE_STALL)
    cases = ElementTree.fromstring(as_junit(result)).iter("testcase")
    assert [(one.get("name"), one[0].tag) for one in cases] == [
        (f"{name} falls", "failure"),
        ("wrong falls", "skipped"),
        ("good falls", "system-out"),
    ]
    text = as_markdown(result)
    assert text.startswith("### truelag evaluate\n\n**FAIL: under lab.json, \\<b\\>a\\|\\*b\\*\\&")
    assert "| constant action delay | 280 ms | 300 ms (8 of 8) |" in text
