"""Run `evaluate` and its episodes on Unitree's real 29-joint G1 policy."""

import itertools
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import ROOT, cli, cli_json, codes, refusal
from toy_policies import stalling

from truelag import Profile, TruelagError
from truelag.analysis.evaluation.checkpoint.sources import Sources
from truelag.analysis.evaluation.running import evaluate
from truelag.analysis.evaluation.scenario import Conditions, Scenario
from truelag.analysis.evaluation.study import Plan
from truelag.analysis.evaluation.timing import Start, Timing
from truelag.analysis.evaluation.trial import run_timed
from truelag.analysis.evaluation.workers import start_workers
from truelag.cli.evaluate import _by_short_name

STRAIGHT = Scenario(0, np.zeros(29), np.zeros(2), np.array([[0.5, 0, 0]]), np.zeros(0), np.zeros((0, 2)))


@pytest.fixture(scope="module")
def g1(corpus, extra):
    extra("onnxruntime")
    return Sources(corpus / "policies/g1_29dof", corpus / "policies/g1_29dof.xml")


@pytest.fixture(scope="module")
def robot(g1):
    from truelag.analysis.evaluation.checkpoint.loading import load_robot

    return load_robot(g1)


def walk(robot, timing):
    from truelag.analysis.evaluation.episode import run_episode

    return run_episode(robot, STRAIGHT, timing, film=True)


def test_the_g1_walks_its_known_distance_and_falls_at_its_known_delay(robot):
    calm, late, later = (walk(robot, Timing.constant(0.002, 0.02, 20, delay_s)) for delay_s in (0, 0.08, 0.09))
    assert calm.track.positions[-1, 0, 0] == pytest.approx(9.58, abs=0.1)
    assert calm.metrics["speed_mps"] == pytest.approx(9.58 / 20, abs=0.005)
    assert (calm.fell, late.fell, later.fell) == (False, False, True)
    for key in ("tracking_error_mps", "action_rate_radps", "effort_nm"):
        assert late.metrics[key] > 1.1 * calm.metrics[key]
    assert later.track.times_s[-1] > later.stood_s
    assert later.track.positions[-1, 0, 2] < 0.45


def test_an_episode_moves_as_the_mujoco_adapter_does(robot, extra):
    from truelag.injectors.mujoco import Sensor, Stepper

    random = np.random.default_rng(0)
    delays = {name: np.where(random.random(400) < 0.1, np.nan, random.uniform(0, 0.03, 400)) for name in "ab"}
    profile = Profile.from_delays({"observation": delays["a"], "action": delays["b"]}, 0.01)
    track = walk(robot, Timing.constant(0.002, 0.02, 2).replaying(dict(profile), Start(0, 0.25))).track

    def policy(readings):
        copy.qpos[:], copy.qvel[:] = np.split(readings["state"], [robot.model.nq])
        return robot.act(robot.read(copy), STRAIGHT.commands[0])

    robot.reset()
    data, copy = (extra("mujoco").MjData(robot.model) for _ in range(2))
    data.qpos[:] = robot.start_qpos
    sensors = {"state": Sensor(profile["observation"], read=lambda data: np.append(data.qpos, data.qvel))}
    options = {"action": profile["action"], "initial": robot.start_ctrl, "start": 1.0}
    Stepper(robot.model, data, policy, period=0.02, sensors=sensors, **options).run(track.times_s[-1])
    assert track.positions[-1, : robot.model.nbody - 1] == pytest.approx(data.xpos[1:], abs=1e-6)


def test_a_seed_repeats_its_episode_and_another_seed_differs(g1):
    first, again, other = (run_timed(g1, Conditions(0.5), seed, Timing.constant(0.002, 0.02, 5)) for seed in (1, 1, 2))
    assert first == again
    assert all(first.metrics[key] != other.metrics[key] for key in first.metrics)


def test_a_simulation_that_diverges_is_a_fall_and_leaves_no_log(robot, tmp_path, monkeypatch):
    from truelag.analysis.evaluation.episode import run_episode

    monkeypatch.chdir(tmp_path)
    blown = STRAIGHT._replace(push_times_s=np.array([0.5]), pushes=np.array([[1e12, 0]]))
    outcome = run_episode(robot, blown, Timing.constant(0.002, 0.02, 2))
    assert (outcome.fell, outcome.stood_s) == (True, pytest.approx(0.52, abs=0.03))
    assert not list(tmp_path.iterdir())


def test_an_action_that_is_not_a_number_is_a_fall(robot, monkeypatch):
    act, calls = robot.act, itertools.count()
    monkeypatch.setattr(robot, "act", lambda *inputs: act(*inputs) * (1 if next(calls) < 50 else np.nan))
    outcome = walk(robot, Timing.constant(0.002, 0.02, 2))
    assert (outcome.fell, outcome.stood_s) == (True, pytest.approx(1, abs=0.03))
    assert np.isfinite(list(outcome.metrics.values())).all()


def test_a_rare_outage_fails_the_gate_and_every_output_is_written(g1, tmp_path):
    stalling(1800, [(1234, 1.5)], origin="imported").save(tmp_path / "lab.json")
    files = "--junit", "out.xml", "--markdown", "out.md", "--report", "out.html"
    options = "--model", g1.model, "--profile", "lab.json", "--episodes", 4, "--push", 0
    result = cli_json("evaluate", g1.policy, *options, *files, status=1, cwd=tmp_path)
    (policy,) = result["policies"]
    assert (result["verdict"], policy["name"], policy["verdict"]) == ("fail", "g1_29dof", "fail")
    assert policy["delay_margin_s"] == 0.09
    assert policy["no_delay"]["speed_mps"] == pytest.approx(0.479, abs=0.03)
    assert policy["no_delay"]["fall_share"] == 0 < policy["replay"]["low_share"] < policy["replay"]["high_share"]
    assert policy["moments"][0]["time_s"] == pytest.approx(1234, abs=0.1)
    assert 0.2 <= policy["margins"]["stall"]["tolerated_s"] < 1.5
    assert 15 < policy["margins"]["rate"]["tolerated_hz"] <= 43
    assert ElementTree.parse(tmp_path / "out.xml").find("testsuite").get("failures") == "1"
    for name in ("out.md", "out.html"):
        assert "an hour under lab.json" in (tmp_path / name).read_text(encoding="utf-8")


def test_wrong_gains_are_a_wrong_set_up(g1, tmp_path):
    shutil.copytree(g1.policy, tmp_path / "limp", copy_function=shutil.copyfile)
    config = tmp_path / "limp/params/deploy.yaml"
    config.write_text(config.read_text().replace("100.0", "1.0").replace("150.0", "1.0"))
    profile = ROOT / "configs/profiles/wired.json"
    arguments = "evaluate", tmp_path / "limp", "--model", g1.model, "--profile", profile, "--episodes", 4
    assert "so the set-up is wrong" in " ".join(cli(*arguments, status=3).stdout.split())
    findings = cli_json(*arguments, "--command", "4", status=3)["findings"]
    assert {"wrong-setup", "untrained-command"} <= codes(findings)


def test_an_episode_does_not_run_on_a_worker_with_other_files(g1, tmp_path):
    shutil.copytree(g1.policy, tmp_path / "run", copy_function=shutil.copyfile)
    config, plan = tmp_path / "run/params/deploy.yaml", Plan(Conditions(0), {}, 2)
    with start_workers(1, None, threading.Event()) as one, start_workers(1, None, threading.Event()) as other:

        def submit(call):
            """Describe the checkpoint on one worker, and run its episodes on another that sees other gains."""
            if next(count) == 0:
                return one._submit(call)
            if "100.0" in (text := config.read_text()):
                config.write_text(text.replace("100.0", "1.0"))
            return other._submit(call)

        count, workers = itertools.count(), replace(one, _submit=submit)
        with pytest.raises(TruelagError, match=r"^run: a worker on \S+ sees another version"):
            evaluate({"run": Sources(tmp_path / "run", g1.model)}, plan, workers, lambda *_: None)


def test_a_missing_scene_is_refused_with_its_flag(g1, tmp_path):
    assert "Give the robot's MJCF scene as --model" in refusal("evaluate", g1.policy, "--model", tmp_path / "g1.xml")


def test_checkpoints_get_short_names_that_differ():
    paths = "a/run1/exported/policy.onnx", "a/run2", "b/run2", "zero.onnx", "c/exported/policy.onnx", "c", "c/"
    names = "run1", "a/run2", "b/run2", "zero.onnx", "policy.onnx", "c"
    assert tuple(_by_short_name([Path(one) for one in paths])) == names


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--push", "-1"), "--push must be a speed"),
        (("--push", "nan"), "--push must be a speed"),
        (("--command", "fast"), "Write numbers or ranges"),
        (("--command", "1:0"), "Write numbers or ranges"),
        (("--command", "1,0,0,0"), "Write numbers or ranges"),
        (("--rate", "43"), "Give --profile too"),
        (("--inference", "4ms"), "Give --profile too"),
        (("--profile", "lab.json", "--rate", "0"), "--rate must be from"),
        (("--profile", "lab.json", "--max-falls", "0"), "leave it out"),
        (("--profile", "lab.json"), "Name them observation and action"),
        (("--report", "lab.json"), "lab.json"),
    ],
)
def test_bad_options_are_refused_before_any_episode(tmp_path, options, words):
    Profile.from_delays({"forward": [0.01], "back": [0.01]}, 1).save(tmp_path / "lab.json")
    assert words in refusal("evaluate", "g1", "--model", "g1.xml", *options, cwd=tmp_path)
