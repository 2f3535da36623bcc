"""Capture the stand-in for a Unitree robot as an ordinary user, and compare what truelag says with the truth.

Each truth is recorded in the same run. When a state reached the policy's computer comes from tshark.

One capture cannot show the whole age, so each profile is held to the part of the truth that its sources can show.
"""

import io
import runpy
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from rtps_packets import TSHARK
from support import ROOT, cli, cli_json

from truelag import Profile

STAND_IN = ROOT / "examples/unitree"
REPLAY = runpy.run_path(STAND_IN / "replay.py")
ages_at, even_times = REPLAY["ages_at"], REPLAY["even_times"]
AS_A_USER = ("unshare", "--user", "--map-user=1234", "--map-group=1234")
DEPLOY = "python $STAND_IN/deploy.py eth0"
PRELUDE = """
capture() {
    $2 dumpcap -q -B 64 -i eth0 -f udp -w $1 2> $1.log & captures+=($!)
    until grep -qs File: $1.log; do kill -0 $!; sleep 0.05; done
}
finish() { sleep 1; kill ${captures[@]}; wait; }
"""


@pytest.fixture
def stand_in(ros_python, namespace, tmp_path, monkeypatch):
    """Return a function that runs a script on the policy's computer, in the test's working folder.

    The script may call `capture FILE [PREFIX]`, and its captures end after it does.
    """
    if not all(map(shutil.which, ("dumpcap", "editcap", "tshark"))):
        pytest.skip("needs tshark")
    monkeypatch.chdir(tmp_path)

    def run(script, *options):
        start = *AS_A_USER, ros_python, STAND_IN / "start.py", "-o", tmp_path, *options
        done = subprocess.run([*start, "bash", "-ec", f"{PRELUDE}{script}\nfinish"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr, done.stderr

    return run


def states_in(capture):
    """Return the number of each state in a capture, and its true times of sampling and arrival."""
    query = "ip.src == 192.168.123.161 && rtps.sm.id == 0x15 && udp.length > 1200 && !rtps.param.id"
    fields = "-T", "fields", "-E", "occurrence=f", "-e", "rtps.sm.seqNumber", "-e", "frame.time_epoch"
    done = subprocess.run([*TSHARK, "-r", capture, "-Y", query, *fields], capture_output=True, text=True)
    assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
    states = pd.read_csv(io.StringIO(done.stdout.replace(".", "")), sep="\t", names=["number", "arrived_ns"])
    states["sampled_ns"] = REPLAY["read_truth"]()[0].to_numpy(np.int64)[states["number"] - 1]
    states["delay_s"] = (states["arrived_ns"] - states["sampled_ns"]) / 1e9
    return states


def calm_part(sampled_ns, commands):
    """Return the commands from the calmest moment in the run's first 2 s to the calmest in its last 2 s.

    A replay wraps around, so a stall that an end of the capture cuts would have another share than in the truth.
    """
    arrived = commands.dropna()
    peaks_ns = arrived["arrived_ns"].shift(-1) - sampled_ns[arrived["tick"]].to_numpy(np.int64)
    worst_ns, sent_ns = peaks_ns.astype(float).rolling(13, center=True).max(), arrived["sent_ns"]
    first, last = (worst_ns[abs(sent_ns - end_ns) < 2e9].idxmin() for end_ns in (sent_ns.min(), sent_ns.max()))
    return commands.loc[first:last]


def cut(capture, output, commands):
    """Copy the part of a capture in which these commands were under way."""
    begin_s, end_s = commands["observed_ns"].min() / 1e9, commands["arrived_ns"].max() / 1e9
    subprocess.run(["editcap", "-A", f"{begin_s:.6f}", "-B", f"{end_s:.6f}", capture, output], check=True)


def replay(*arguments):
    """Make a profile, and return the replay's ages by their definition."""
    cli("profile", *arguments, "-o", "lab.json", "--force")
    return REPLAY["replayed_ages"](Profile.load("lab.json"))


def p50_and_p99(ages_s):
    return np.quantile(ages_s, [0.5, 0.99])


def assert_within_a_tenth(ages_s, true_s):
    np.testing.assert_allclose(p50_and_p99(ages_s), p50_and_p99(true_s), rtol=0.1)


def rate_hz(times_ns):
    return 1e9 * (len(times_ns) - 1) / (max(times_ns) - min(times_ns))


@pytest.mark.timeout(300)
def test_a_g1_on_wifi_with_delay_stalls_and_loss(stand_in):
    script = f"truelag record -o marks -- {DEPLOY} g1 --marks --seconds 15"
    stand_in(f'capture whole.pcapng; capture whole-robot.pcapng "$ON_ROBOT"; {script}')
    states, state = states_in("whole.pcapng"), cli_json("stats", "whole.pcapng")["streams"]["rt/lowstate"]
    assert state["lost"] == np.ptp(states["number"]) + 1 - len(states) > 30
    assert state["stalls"]["longest_s"] == pytest.approx(np.ptp(states["delay_s"]), rel=0.05)
    stalled_ns = states["sampled_ns"][states["delay_s"] > 0.15]
    assert state["stalls"]["count"] >= 1 + np.sum(np.diff(stalled_ns) > 1e9) >= 3

    sampled_ns, commands = REPLAY["read_truth"]()
    commands = calm_part(sampled_ns, commands)
    cut("whole.pcapng", "capture.pcapng", commands)
    cut("whole-robot.pcapng", "robot.pcapng", commands)
    floor_s, sent_ns = states_in("capture.pcapng")["delay_s"].min(), commands["sent_ns"]
    true = REPLAY["true_ages"](sampled_ns, commands)
    assert floor_s > 0.002

    def newest_on_the_wire_s(times_ns):
        return ages_at(times_ns, states["arrived_ns"], states["sampled_ns"])

    stats = cli_json("stats", "capture.pcapng")
    state, age = stats["streams"]["rt/lowstate"], stats["streams"]["robot/age"]
    assert stats["chains"]["robot"]["robot"]["policy_rate_hz"] == pytest.approx(rate_hz(sent_ns), rel=0.02)
    assert [age["p50_s"], age["p99_s"]] == pytest.approx(p50_and_p99(newest_on_the_wire_s(sent_ns) - floor_s), rel=0.1)

    # With no flags, the replay has the newest state's age above the floor, and a lower bound of the whole age.
    plain = replay("capture.pcapng")
    assert_within_a_tenth(plain["newest"], newest_on_the_wire_s(even_times(sent_ns)) - floor_s)
    channel = Profile.load("lab.json")["observation"].summary()
    assert channel["lost"] / channel["count"] == pytest.approx(state["loss_share"], rel=0.3)
    assert np.all(p50_and_p99(plain["used"]) < p50_and_p99(true["used"]))

    floor = "--floor", f"{1e3 * floor_s:.3f}ms"
    assert_within_a_tenth(replay("capture.pcapng", *floor)["newest"], newest_on_the_wire_s(even_times(sent_ns)))

    # Marks add the time in the script. What is left out is what the commands take beyond the floor.
    earliest_ns = sent_ns + round(1e9 * floor_s)
    but_for_the_commands = ages_at(even_times(earliest_ns), earliest_ns, sampled_ns[commands["tick"]])
    assert_within_a_tenth(replay("capture.pcapng", "marks", *floor)["used"], but_for_the_commands)

    # At the robot, nothing is left out.
    assert_within_a_tenth(replay("robot.pcapng", "marks")["used"], true["used"])


@pytest.mark.timeout(300)
def test_a_go2_on_board_that_republishes_its_targets_and_is_captured_late(stand_in):
    stand_in(f"capture whole.pcapng; {DEPLOY} go2 --republish 500 --seconds 9", "--robot", "go2", "--on-board")
    commands = calm_part(*REPLAY["read_truth"]())
    cut("whole.pcapng", "late.pcapng", commands)
    sent_ns = commands["sent_ns"]
    states, robot = states_in("late.pcapng"), cli_json("stats", "late.pcapng")["chains"]["robot"]["robot"]
    assert robot["policy_rate_hz"] == pytest.approx(rate_hz(sent_ns), rel=0.02)
    assert robot["command_rate_hz"] > 2 * robot["policy_rate_hz"]
    times_ns = even_times([states["arrived_ns"].min(), sent_ns.max()])
    true_s = ages_at(times_ns, states["arrived_ns"], states["sampled_ns"]) - states["delay_s"].min()
    assert_within_a_tenth(replay("late.pcapng")["newest"], true_s)


@pytest.mark.timeout(300)
def test_response_finds_the_planted_dead_time(stand_in):
    planted_s = 0.03
    cli("excite", "--amplitude", "0.1", "--rate", "50", "--duration", "10s", "-o", "steps.csv")
    script = f"capture capture.pcapng; {DEPLOY} g1 --excite steps.csv --seconds 10"
    stand_in(script, "--on-board", "--dead-time", str(planted_s))
    response = cli_json("response", "capture.pcapng")
    commands = REPLAY["read_truth"]()[1].dropna()
    # A capture's dead time also covers each command's way to the motor, and the fastest states' way back.
    paths_s = (commands["applied_ns"] - commands["sent_ns"]) / 1e9 + states_in("capture.pcapng")["delay_s"].min()
    step_s = 0.002  # of the physics, which resolves no less
    assert paths_s.min() - step_s < response["dead_time_s"] - planted_s < paths_s.quantile(0.9) + step_s


def test_the_script_does_not_run_outside_the_stand_in(ros_python, namespace, tmp_path):
    command = "unshare", "-Urn", ros_python, STAND_IN / "deploy.py", "lo", "g1"
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "make stand-in" in done.stderr
