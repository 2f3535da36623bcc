import json
import math
import os
import re
import shutil
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from support import ROOT, TRUELAG, cli, cli_json, refusal, wait_until

from truelag import Profile
from truelag.analysis.evaluation.sweep.journal import Journal
from truelag.analysis.evaluation.sweep.results import Tally, Trial
from truelag.cli import sweep_output

POLICIES = """
import os, time
import numpy as np
from truelag.injectors import DelayLine

AGES = {}

def felt(profile):
    channels = [profile[name] for name in profile]
    if (key := tuple(channel.delays_s[0] for channel in channels)) not in AGES:
        lines = [DelayLine(channel, 1, 0.001) for channel in channels]
        AGES[key] = sum([line.step(np.zeros(1)) for _ in range(300)] and line.age[0] for line in lines)
    return AGES[key]

def brittle(profile, seed):
    print("policies print things")
    return {"fell": bool(felt(profile) > 0.075), "drift": np.random.default_rng(seed).normal()}

def sturdy(profile, seed):
    return (np.arange(100) == seed % 2 * 100) | (felt(profile) > 0.5)

def waiting(profile, seed):
    while seed and not os.path.exists("go"):
        time.sleep(0.02)
    return brittle(profile, seed)

def deaf(profile, seed): return not profile["observation"]
def scoring(profile, seed): return 0.5
def failing(profile, seed): return profile["acton"]
def crashing(profile, seed): os._exit(3)
def seedless(profile, seed): return bool(felt(profile) > 0.075)
def wavering(profile, seed): return {"fell" if seed else "fall": not profile["action"]}
def counting(profile, seed): return {f"seed {seed}": len(profile["action"].name)}

def scored(profile, seed):
    noise = np.random.default_rng(seed).normal(0, 0.1, 4)
    return {r"$\\nonsense^$": 100 * felt(profile) + noise, "_slipped": noise > 0, "[/]": [1.0, np.nan]}
"""


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walkers.py").write_text(POLICIES)
    Profile.from_delays({"observation": [0.01], "action": [0.035]}, period=1).save("lab.json")
    return ("sweep", "lab.json", "-o", "out", "--delays", "0,70ms,80ms,0.1s", "--scales", "1,1.6,1.8")


def test_two_policies_side_by_side_with_known_margins(sweep, tmp_path):
    both = (*sweep, "--policy", "walkers:brittle", "--policy", "walkers.py:sturdy")
    brittle, sturdy = cli_json(*both)["policies"].values()
    assert [brittle["delays"][key] for key in ("low_s", "margin_s", "high_s")] == [0.07, 0.08, 0.08]
    assert [brittle["scales"][key] for key in ("low", "margin", "high")] == [1.6, 1.8, 1.8]
    assert (sturdy["delays"]["margin_s"], sturdy["delays"]["points"][0]["episodes"]) == (None, 4800)
    text = cli(*both).stdout
    assert "falls from 80 ms (95% confidence interval: over 70 ms, at most 80 ms), and falls from 1.8 times" in text
    assert "walkers.py:sturdy tolerates 100 ms, the most that was tried," in text
    assert len((tmp_path / "out/trials.jsonl").read_text().splitlines()) == 2 * 7 * 48
    assert (tmp_path / "out/sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_it_goes_on_after_ctrl_c_and_a_torn_line_but_not_after_a_change(sweep, tmp_path, start):
    command, journal = (*sweep, "--policy", "walkers:waiting", "--seeds", 2), tmp_path / "out/trials.jsonl"
    running = start(*TRUELAG, *command)
    wait_until(lambda: journal.exists() and journal.read_text().count("\n") == 7)
    running.process.send_signal(2)
    assert "7 of 14 trials to go" in running.result(status=2)[1]
    journal.write_text(journal.read_text()[:-9])
    (tmp_path / "go").touch()
    delays = cli_json(*command)["policies"]["walkers:waiting"]["delays"]
    assert [delays[key] for key in ("low_s", "margin_s", "high_s")] == [None, 0.08, 0.08]
    assert journal.read_text().count("\n") == 15
    assert "another profile or channel" in refusal(*command, "--channel", "observation")
    (tmp_path / "walkers.py").write_text(POLICIES.replace("0.075", "0.0855"))
    assert "another version of walkers:waiting" in refusal(*command)
    assert cli_json(*command, "--force")["policies"]["walkers:waiting"]["delays"]["margin_s"] == 0.1


def test_the_built_in_task_and_a_stored_sweep_of_format_1(tmp_path):
    folder = shutil.copytree(ROOT / "tests/formats/sweep-1", tmp_path / "out")
    options = ("--channel", "plain", "--delays", "0,200ms", "--scales", "1", "--seeds", 2)
    result = cli_json("sweep", ROOT / "tests/formats/profile-1.json", "-o", folder, *options)
    points = result["policies"]["cartpole"]["delays"]["points"]
    assert [(point["fell"], point["distinct_seeds"]) for point in points] == [(0, 2), (200, 2)]
    assert [json.loads(line)["seed"] for line in (folder / "trials.jsonl").read_text().splitlines()] == [0] * 3 + [
        1
    ] * 3


def test_the_built_in_task_meets_the_observations_delay_too(sweep):
    Profile.from_delays({"observation": [0.3], "action": [0.001]}, period=1).save("lab.json")
    falls = cli_json(*sweep, "--delays", "0", "--scales", "1", "--seeds", 1)["policies"]["cartpole"]
    assert [falls[axis]["points"][0]["fell"] for axis in ("delays", "scales")] == [0, 100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--policy", "walkers:deaf"), "never read the channel 'action'"),
        (("--policy", "walkers:scoring"), "must return whether it fell"),
        (("--policy", "walkers:failing"), "walkers.py, line 29: Profile: no channel 'acton'"),
        (("--policy", "walkers:crashing"), "crashed"),
        (("--policy", "walkers:wavering"), 'returns "fell" in only some trials'),
        (("--policy", "walkers:counting"), "returns over 24 metrics"),
        (("--policy", "walkers:nobody"), "has no function 'nobody'"),
        (("--policy", "runners:go"), "No module named 'runners'"),
        (("--policy", "walkers"), "module:function"),
        (("--policy", "walk.onnx"), "Give --model"),
        (("--policy", "runs/typo", "--model", "g1.xml"), "runs/typo: there is no such file or folder"),
        (("--policy", "walkers:brittle", "--push", "0"), "--push is for an exported checkpoint"),
        (("--model", "g1.xml"), "--model is for an exported checkpoint"),
        (("--channel", "imu"), "no channel 'imu'"),
        (("--delays", "20"), "is not a duration"),
        (("--scales", "-1"), "is not a factor"),
        (("-o", "."), "is not a truelag sweep"),
    ],
)
def test_mistakes(sweep, options, message):
    assert message in cli(*sweep, *options, status=2).stderr.splitlines()[-1]


def test_a_function_that_ignores_its_seed_gets_no_confidence(sweep):
    command = (*sweep, "--policy", "walkers:seedless")
    result = cli_json(*command)
    delays = result["policies"]["walkers:seedless"]["delays"]
    assert [delays[key] for key in ("low_s", "margin_s", "high_s")] == [None, 0.08, None]
    assert {(point["episodes"], point["distinct_seeds"]) for point in delays["points"]} == {(48, 1)}
    (caution,) = result["cautions"]
    assert "so 48 seeds count as 1. Let the seed choose pushes" in caution
    text = cli(*command).stdout
    assert caution in text
    assert "falls from 80 ms (too few distinct seeds for a confidence interval)" in text
    assert "0% (0% to 95%) *" in text


@pytest.mark.dependencies
def test_named_metrics_without_falls(sweep, tmp_path):
    command = (*sweep, "--policy", "walkers:scored", "--seeds", 12)
    done = cli(*command)
    assert done.stderr.splitlines()[-1] == "Wrote out/sweep.png"
    for text in (r"$\nonsense^$", "no margin", "[/] was NaN or infinite in 84 episodes"):
        assert text in done.stdout
    assert re.search(r"70 ms +[67]\.\d{3} ± 0\.0\d\d ", done.stdout)
    delays = cli_json(*command)["policies"]["walkers:scored"]["delays"]
    assert (delays["margin_s"], delays["points"]) == (None, [])
    score, slipped, constant = delays["metrics"].values()
    assert all(one["low"] < 100 * one["delay_s"] < one["high"] < one["low"] + 0.1 for one in score)
    assert 0.2 < slipped[0]["low"] < 0.5 < slipped[0]["high"] < 0.8
    assert constant[0] == {"delay_s": 0, "mean": 1, "episodes": 12, "low": None, "high": None, "distinct_seeds": 12}
    assert len((tmp_path / "out/trials.jsonl").read_text().splitlines()) == 7 * 12


def test_a_stored_sweep_with_metrics_keeps_all_but_its_damaged_lines(tmp_path):
    folder = shutil.copytree(ROOT / "tests/formats/sweep-1-metrics", tmp_path / "out")
    timing, path = json.loads((folder / "sweep.json").read_text())["timing"], folder / "trials.jsonl"
    results = Journal(folder, timing, {}, force=False).results
    assert len(results) == 4
    assert results[Trial("walk:run", "scale", 1, 1)] == {
        "fell": Tally(1, 2, is_flag=True),
        "error": Tally(math.pi, 1, left_out=1, fingerprint=ANY),
    }
    whole = path.read_text()
    for old, new in (('"total": 1.0', '"total": 3.0'), ("true", "1"), ('"left_out": 1', '"left_out": "1"')):
        path.write_text(new.join(whole.rsplit(old, 1)))
        assert len(Journal(folder, timing, {}, force=False).results) == 3


@pytest.mark.parametrize(("trial_s", "said"), [(0.5, ["This sweep needs about 7 min more"]), (0.05, [])])
def test_a_long_sweep_says_so_once(monkeypatch, capsys, trial_s, said):
    monkeypatch.setattr(sweep_output, "time", SimpleNamespace(monotonic=lambda: 100 + done * trial_s))
    with sweep_output.sweep_progress(19) as update:
        for done in range(1, 913):
            update(done, 912)
    assert re.findall(r"This sweep[^.]*", capsys.readouterr().err) == said


def test_an_exported_checkpoint_has_its_known_speed_and_margin(sweep, corpus, extra):
    extra("mujoco"), extra("onnxruntime")
    policy = str(corpus / "policies/g1_29dof")
    command = (*sweep, "--policy", policy, "--model", f"{policy}.xml", "--seeds", 2, "--scales", "0.5")
    steady = (*command, "--delays", "0,60ms,120ms", "--command", "0.5", "--push", 0)
    result = cli_json(*steady)
    delays = result["policies"][policy]["delays"]
    assert [(point["fell"], point["distinct_seeds"]) for point in delays["points"]] == [(0, 2), (0, 2), (2, 2)]
    assert delays["metrics"]["speed_mps"][0]["mean"] == pytest.approx(9.58 / 20, abs=0.02)
    assert "or other options for it" in refusal(*command)
    assert "the set-up is wrong or the pushes" in cli(*command, "--delays", "0", "--push", 9, "--force").stdout


def test_the_g1_examples_walks_differ_by_seed(sweep, corpus, extra):
    extra("mujoco")
    options = ("--policy", f"{ROOT}/examples/g1.py:metrics", "--delays", "0", "--scales", "8", "--seeds", 2)
    (policy,) = cli_json(*sweep, *options, env={**os.environ, "G1_FOLDER": str(corpus / "g1")})["policies"].values()
    assert policy["delays"]["points"][0]["distinct_seeds"] == 2
