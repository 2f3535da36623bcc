"""Test the commands on a Unitree's capture, and the remedies that they name."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from chains import MS, saved
from motions import joint
from robots import POLICY, ROBOT, START, WALL_AHEAD, Shape, Writer, digests, saved_capture, simulated
from support import cli, cli_json, refusal

import truelag


def words(text):
    return " ".join(text.split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, session = tmp_path_factory.mktemp("robot"), simulated(Shape(republish_ms=2))
    for name, at in (("run", POLICY), ("robot", ROBOT)):
        saved_capture([session.state, session.command], folder / name, at)
    saved(session.marks, folder / "marks")
    return folder


@pytest.mark.slow
def test_stats_and_the_report_lead_with_rate_age_and_stalls(folder):
    opening = words("".join(cli("stats", "run", cwd=folder).stdout.splitlines()[:8]))
    assert opening.startswith("Fine: no fault found.policy The policy ran at 49.9 Hz, on states at 500.0 Hz. Commands")
    assert "the state was at least" in opening
    assert "states had no stall and no loss." in opening
    cli("report", "run", "-o", "report.html", cwd=folder)
    page = (folder / "report.html").read_text()
    assert page.index("Policy rate") < page.index("State age p99") < page.index("States lost")


@pytest.mark.slow
def test_profile_says_what_is_missing_and_its_remedies_remove_that(folder):
    def missing(*arguments):
        result = cli_json("profile", *arguments, "-o", "lab.json", cwd=folder)
        assert list(result["channels"]) == ["observation", "action"]
        assert not [one for one in result["findings"] if one["severity"] == "warning"]
        return " ".join(one["message"] for one in result["findings"] if one["code"] == "lower-bound")

    printed = cli("profile", "run", "-o", "lab.json", cwd=folder).stdout
    assert f"`ping {ROBOT}`, as --floor" in words(printed)
    assert "lower bound" in truelag.Profile.load(folder / "lab.json")["action"].assumed
    command = shlex.split(re.search(r"truelag (profile .*)", printed)[1])
    assert "inference" in missing("run")
    assert "inference" not in missing(*(word.replace("NEW_CAPTURE", "run") for word in command[1:-2]))
    assert "fastest states" not in missing("run", "marks", "--floor", "2ms", "--start", "3s")
    assert "robot's side" in missing("run", "marks", "--floor", "2ms")
    assert missing("run", "robot", "marks") == missing("marks", "robot") == ""


def test_a_saved_lower_bound_says_so_wherever_it_is_shown(folder):
    assert cli("profile", "run", "-o", "plain.json", cwd=folder).stdout.count("one way, lower bound") == 2
    shown = words(cli("stats", "plain.json", cwd=folder).stdout)
    assert "observation: Its delays are a lower bound, without the delay of the fastest states." in shown
    assert "action: Its delays are a lower bound, without the time from a state's arrival" in shown
    exported = cli_json("export", "plain.json", "--channel", "action", "--format", "mjlab", "--dt", "5ms", cwd=folder)
    assert "lower bound" in exported["loses"][0]


def test_a_dead_time_is_said_to_replace_the_floor(folder):
    (folder / "knee.json").write_text('{"dead_time_s": 0.007, "reliable": true}')
    printed = cli("profile", "run", "--add", "action=knee.json", "-o", "added.json", cwd=folder).stdout
    assert "With one, leave out --floor." in words(printed)


@pytest.mark.slow
def test_drift_does_not_judge_a_fuller_profile_by_a_plain_capture(folder):
    cli("profile", "run", "marks", "--floor", "2ms", "-o", "full.json", cwd=folder)
    assert "`truelag chain CAPTURE marks/ -o today/`" in refusal("drift", "full.json", "run", cwd=folder)
    cli("chain", "run", "marks/", "--floor", "2ms", "-o", "today/", cwd=folder)
    cli("drift", "full.json", "today/", cwd=folder)


def test_chain_joins_the_marks_for_the_other_commands(folder):
    result = cli_json("chain", "run", "marks", "-o", "chain", cwd=folder)
    stages = {one["stage"]: one["p50_s"] for one in result["chains"]["robot"]["stages"]}
    assert list(stages) == ["received", "observed", "published", "command"]
    assert stages["published"] == pytest.approx(0.004, abs=0.0003)  # inference, and half a period of republishing
    assert list(cli_json("profile", "chain", "-o", "chain.json", cwd=folder)["channels"]) == ["observation", "action"]
    assert "Give them to `truelag chain`" in refusal("stats", "chain", "--floor", "2ms", cwd=folder)
    assert (
        cli_json("chain", "run", "marks", "--floor", "2ms", cwd=folder)["streams"]["robot/observation"]["min_s"] > 0.002
    )
    assert "Leave out --policy" in refusal("chain", "run", "--policy", "state", cwd=folder)


def test_the_gates_judge_a_robot(folder):
    (folder / "budget.toml").write_text('[streams."robot/age"]\nmax = "1ms"\n')
    cli("check", "run", "--budget", "budget.toml", cwd=folder, status=1)
    cli("budget", "run", "-o", "proposed.toml", cwd=folder)
    cli("check", "run", "--budget", "proposed.toml", cwd=folder)


PROGRAM = """
import json, time, types
{first}
rows, self = [], types.SimpleNamespace()
for step in range(150):
    now = time.time_ns()
    self.low_state = types.SimpleNamespace(tick=(now - 3_000_000) // 2_000_000 * 2 % 2**32)
    {second}
    read = time.time_ns()
    time.sleep(0.004)
    rows.append((read, time.time_ns()))
    time.sleep(0.006)
json.dump(rows, open("truth.json", "w"))
"""


@pytest.mark.slow
def test_the_two_printed_lines_time_a_real_program(folder, tmp_path):
    lines = [line.strip() for line in cli("profile", folder / "run", "-o", tmp_path / "lab.json").stdout.splitlines()]
    first, second, record = (
        next(line for line in lines if line.startswith(start)) for start in ("import", "loop.", "truelag r")
    )
    (tmp_path / "YOUR_SCRIPT.py").write_text(PROGRAM.format(first=first, second=second))
    subprocess.run([sys.executable, "YOUR_SCRIPT.py"], cwd=tmp_path, check=True)
    recorded = cli(*(sys.executable if word == "python" else word for word in record.split()[1:]), cwd=tmp_path)
    assert "Recorded 150 of 'observed'. Give this run to `truelag profile`" in words(recorded.stdout)

    reads, sends = np.array(json.loads((tmp_path / "truth.json").read_text())).T
    sampled = np.arange(reads[0] // (2 * MS) - 500, sends[-1] // (2 * MS) + 5) * 2 * MS
    ticks, sampled, sends = sampled // MS % 2**32, sampled - WALL_AHEAD, sends - WALL_AHEAD
    state = Writer("rt/lowstate", "unitree_go/LowState", ROBOT, POLICY, sampled, sampled + MS, ticks)
    command = Writer("rt/lowcmd", "unitree_go/LowCmd", POLICY, ROBOT, sends, sends + MS, digests(range(len(sends))))
    saved_capture([state, command], tmp_path / "run")
    action = cli_json("profile", "run", "marks/", "-o", "lab.json", cwd=tmp_path)["channels"]["action"]
    true_s = (sends + WALL_AHEAD - reads)[1:] / 1e9  # a step ends with a changed command, so the first is not timed
    assert action["min_s"] == pytest.approx(true_s.min(), rel=0.1)  # a profile's median weights each step by its length
    steps = cli_json("chain", "run", "marks/", cwd=tmp_path)["streams"]["robot/published"]
    assert steps["p50_s"] == pytest.approx(np.median(true_s), rel=0.1)


@pytest.mark.slow
def test_response_needs_no_flags_and_is_not_misled_by_stalls_or_zero_torque(tmp_path):
    commanded, measured = joint(dead_s=0.012, lag_s=0.03, rate_hz=1000)
    sampled = np.arange(0, measured.times_ns[-1], 2 * MS)
    since = sampled % (3000 * MS)
    arrived = START + sampled + np.maximum(150 * MS - since, 0) + np.arange(len(since))
    angles = np.interp(sampled, measured.times_ns, measured.values)[:, None] * [0, 1]
    state = Writer(
        "rt/lowstate", "unitree_hg/LowState", ROBOT, POLICY, START + sampled, arrived, sampled // MS, 0, angles
    )
    targets = np.where(commanded.times_ns < 3000 * MS, 0, commanded.values)[:, None] * [0, 1]
    sent = START + commanded.times_ns
    command = Writer("rt/lowcmd", "unitree_hg/LowCmd", POLICY, ROBOT, sent, sent, digests(range(len(sent))), 0, targets)
    run = saved_capture([state, command], tmp_path / "run")

    result = cli_json("response", run)
    assert list(result["joints"]) == ["q[1]"]
    assert result["reliable"]
    assert result["dead_time_s"] == pytest.approx(0.012, abs=0.001)
    assert cli_json("response", run, "--command", "1", "--end", "15s")["reliable"]
    assert "Choose from: 1" in refusal("response", run, "--command", "0")
    assert "Leave them out" in refusal("response", run, "--command", "1", "--measured", "1")


def test_response_says_why_it_has_no_joints(folder, corpus, tmp_path):
    assert "--joints" in refusal("response", folder / "run")
    assert "no target angle" in refusal("response", corpus / "dds" / "unitree_sdk_g1.pcapng.gz")
    assert "no Unitree" in refusal("response", corpus / "dds" / "ros2_no_discovery.pcapng.gz")
    (tmp_path / "log.csv").write_text("t,a,b\n0,1,2\n")
    for flags in ((), ("--command", "a"), ("--measured", "b")):
        assert "--command and --measured" in refusal("response", tmp_path / "log.csv", *flags)
