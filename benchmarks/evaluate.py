"""Time `evaluate` on the 29-joint G1, and check its fall rate against plain sampling on real Wi-Fi."""

import functools
import json
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
from harness import TRUELAG, Targets
from recordings import CORPUS

import truelag
from truelag.analysis.evaluation import estimates
from truelag.analysis.evaluation.checkpoint.loading import load_robot
from truelag.analysis.evaluation.checkpoint.sources import Sources, find_network
from truelag.analysis.evaluation.scenario import EPISODE_S, Conditions
from truelag.analysis.evaluation.severity import sample_starts
from truelag.analysis.evaluation.timing import Start, Timing, channels_of
from truelag.analysis.evaluation.trial import run_timed
from truelag.analysis.evaluation.workers import start_workers
from truelag.analysis.gates.checkpoint_verdict import format_estimate

SOURCES = Sources(CORPUS / "policies/g1_29dof", CORPUS / "policies/g1_29dof.xml")
CONDITIONS = Conditions(0.5)
TURNS, PLAIN_EPISODES = 15, 600


def bare_episode(robot):
    """Return a function that does only an episode's physics and inference, with the controls of a recorded walk."""
    model, data, steps = robot.model, mujoco.MjData(robot.model), round(robot.period_s / robot.model.opt.timestep)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(find_network(SOURCES.policy), options)
    inputs = {one.name: np.zeros(one.shape, np.float32) for one in session.get_inputs()}
    data.qpos[:], controls = robot.start_qpos, []
    for _ in range(round(EPISODE_S / robot.period_s)):
        data.ctrl[:] = robot.act(robot.read(data), np.array([0.5, 0, 0]))
        controls.append(data.ctrl.copy())
        mujoco.mj_step(model, data, steps)

    def run():
        mujoco.mj_resetData(model, data)
        data.qpos[:] = robot.start_qpos
        for control in controls:
            session.run(None, inputs)
            data.ctrl[:] = control
            mujoco.mj_step(model, data, steps)
        assert data.qpos[0] > 9  # it walked, so its contacts cost what a walk's do

    return run


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def episode_ratio(robot, timing):
    """Return the median ratio of a whole episode's time under replay to that of bare stepping and inference."""
    bare, steady = bare_episode(robot), CONDITIONS._replace(commands=((0.5, 0.5), (0, 0), (0, 0)))
    episode = functools.partial(run_timed, SOURCES, steady, 0, timing)
    assert not episode().fell
    turns = [(seconds(episode), seconds(bare)) for _ in range(TURNS)]
    print("An episode takes {:.3f} s, and bare stepping {:.3f} s".format(*np.median(turns, axis=0)))
    return statistics.median(own / other for own, other in turns)


def fall_rate(undelayed, channels, starts, weights, first_seed):
    """Return the falls an hour of episodes with these starts and weights, on seeds of their own."""
    calls = {
        index: functools.partial(
            run_timed, SOURCES, CONDITIONS, first_seed + index, undelayed.replaying(channels, start)
        )
        for index, start in enumerate(starts)
    }
    with start_workers(None, None, threading.Event()) as workers:
        outcomes = dict(workers.run(calls))
    return estimates.summarise([outcomes[index] for index in calls], np.array(weights)).per_hour


def plain_rate(undelayed, channels):
    """Return the falls an hour of many episodes that begin anywhere in the recording."""
    starts = [Start(0, position) for position in np.random.default_rng(0).random(PLAIN_EPISODES)]
    return fall_rate(undelayed, channels, starts, [1 / PLAIN_EPISODES] * PLAIN_EPISODES, 1_000_000)


def sampled_rate(undelayed, channels, seed):
    """Return the falls an hour of a default run's episodes, which are sampled by severity."""
    starts, weights, _ = zip(*sample_starts(channels.values(), 80, seed))
    return fall_rate(undelayed, channels, starts, weights, 10_000 * seed)


if __name__ == "__main__":
    print(__doc__)
    targets, robot = Targets(), load_robot(SOURCES)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "wifi.json")
        make = ["profile", CORPUS / "wifi/scan_04.csv", "--split", "observation,action", "-o", path]
        subprocess.run([*TRUELAG, *make], check=True, capture_output=True)
        channels = channels_of(truelag.Profile.load(path), path.name)
        undelayed = Timing.constant(robot.model.opt.timestep, robot.period_s, EPISODE_S)
        ratio = episode_ratio(robot, undelayed.replaying(channels, Start(0, 0.2)))
        targets.at_most("an episode, as a multiple of bare stepping and inference", ratio, 1.5)

        command = ["evaluate", SOURCES.policy, "--model", SOURCES.model, "--profile", path, "--json"]
        began = time.perf_counter()
        done = subprocess.run([*TRUELAG, *command, "--report", Path(folder, "report.html")], capture_output=True)
        targets.at_most("seconds to a verdict and its report, with the defaults", time.perf_counter() - began, 120)
    result = json.loads(done.stdout)
    print(result["summary"], result["recommendation"], sep="\n")
    plain, sampled = plain_rate(undelayed, channels), [sampled_rate(undelayed, channels, seed) for seed in range(5)]
    print(f"Falls an hour in {PLAIN_EPISODES} plain episodes: {format_estimate(plain)}")
    print("In 80 that are sampled by severity, for five seeds:", ", ".join(map(format_estimate, sampled)))
    targets.at_most(
        "intervals that miss the plain rate", sum(not low <= plain.value <= high for _, low, high in sampled), 1
    )
    targets.exit()
