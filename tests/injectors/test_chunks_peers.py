"""Test ChunkLine against openpi's and LeRobot's own code, on a virtual clock."""

import itertools
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from lines import channel_of

from truelag.injectors import ChunkLine

STEPS, DT = 300, 1 / 64  # a power of two, so that sums of steps are exact


def plan(step, horizon):
    return 100.0 * step + np.arange(horizon)


def replay(lags, horizon, **options):
    """Return a line's action in each step, and the steps in which a chunk was due. A lag is in steps, or None."""
    channel = channel_of([math.nan if lag is None else max(lag - 0.4, 0) * DT for lag in lags], DT)
    line, actions, due = ChunkLine(channel, 1, DT, start=0, initial=-1, **options), [], []
    for step in range(STEPS):
        due += [step] * line.due
        actions.append(line.step(plan(step, horizon)[None] if line.due else None).item())
    return actions, due


def jittery_lags(rng, lowest):
    return (
        np.where(rng.random(STEPS) < 0.2, rng.integers(0, 30, STEPS), rng.integers(0, 6, STEPS)).clip(lowest).tolist()
    )


class VirtualOpenpi:
    """Be the clock, the policy behind the broker, and the robot. Inference only moves the clock."""

    def __init__(self, lags, horizon):
        self.lags, self.horizon, self.step, self.asked, self.commands = lags, horizon, 0, [], {0: -1}

    def time(self):
        return self.step * DT

    def sleep(self, seconds):
        assert seconds / DT % 1 == 0
        self.step += int(seconds / DT)

    def infer(self, observation):
        self.asked.append(self.step)
        self.step += self.lags[self.step]
        return {"actions": plan(observation["step"], self.horizon)}

    def reset(self):
        pass

    def get_observation(self):
        return {"step": self.step}

    def apply_action(self, action):
        self.commands[self.step] = action["actions"].item()

    def is_episode_complete(self):
        return self.step >= STEPS

    def held_commands(self):
        return list(itertools.accumulate(range(STEPS), lambda held, step: self.commands.get(step, held), initial=0))[1:]


@pytest.mark.parametrize("loop", ["Runtime", "a whole period for each action"])
def test_openpis_broker(extra, monkeypatch, loop):
    broker_class = extra("openpi_client.action_chunk_broker").ActionChunkBroker
    runtime, agents = extra("openpi_client.runtime.runtime"), extra("openpi_client.runtime.agents.policy_agent")
    for seed in range(40):
        rng = np.random.default_rng(seed)
        horizon, period = int(rng.integers(1, 12)), int(rng.integers(1, 5))
        lags = jittery_lags(rng, 0)
        world = VirtualOpenpi(lags * 2, horizon + 3)
        broker = broker_class(world, action_horizon=horizon)
        if loop == "Runtime":
            pace = {"max_hz": 1 / (period * DT)}
            monkeypatch.setattr(runtime, "time", SimpleNamespace(time=world.time, sleep=world.sleep))
            runtime.Runtime(world, agents.PolicyAgent(broker), [], **pace).run()
        else:
            pace = {"action_period": period * DT}
            while not world.is_episode_complete():
                world.apply_action(broker.infer(world.get_observation()))
                world.sleep(period * DT)
        actions, due = replay(lags, horizon + 3, client="openpi", action_horizon=horizon, **pace)
        assert actions == world.held_commands(), seed
        assert due == [step for step in world.asked if step < STEPS], seed


def lerobot_case(seed, **changes):
    rng = np.random.default_rng(seed)
    lags = [None if seed % 2 and rng.random() < 0.1 else lag for lag in jittery_lags(rng, 1)]
    own = {
        "actions_per_chunk": int(rng.integers(2, 30)),
        "chunk_size_threshold": float(rng.choice([0, 0.3, 0.5, 0.7, 1])),
        "aggregate_fn_name": str(rng.choice(["weighted_average", "latest_only", "average", "conservative"])),
    }
    if seed % 5 == 0:  # LeRobot's defaults
        own = {"actions_per_chunk": own["actions_per_chunk"]}
    case = {"lags": lags, "period": int(rng.integers(1, 4)), "own": own, "timeout": 32}
    return {**case, "moves": True, "asks_again": True, **changes}


LEROBOT_CASES = {
    **{f"moving {seed}": lerobot_case(seed) for seed in range(40)},
    **{f"still {seed}": lerobot_case(seed, moves=False) for seed in (0, 10, 20)},
    "lost": lerobot_case(0, lags=[None] + [3] * (STEPS - 1), asks_again=False),
}


@pytest.fixture(scope="module")
def lerobot(torch, unpacked, tmp_path_factory):
    """Return what LeRobot's client and server did in each case: the commands, and the observations that were run."""
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("in_lerobot.py")],
        input=json.dumps(LEROBOT_CASES),
        env={**os.environ, "PYTHONPATH": str(unpacked("lerobot-0.6.1"))},
        cwd=tmp_path_factory.mktemp("lerobot"),  # it makes a folder for logs
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def check_lerobot(case, real, **changes):
    timing = {"action_period": case["period"] * DT, "max_delay": case["timeout"] * DT}
    actions, due = replay(case["lags"], 32, client="lerobot", **{**case["own"], **changes}, **timing)
    assert actions == pytest.approx(real["commands"], rel=1e-12)
    assert due[: len(real["observed"])] == real["observed"]
    assert len(due) - len(real["observed"]) <= 1  # one may still wait at the end


def test_lerobots_client_and_server(lerobot):
    for name, case in LEROBOT_CASES.items():
        if name.startswith("moving"):
            check_lerobot(case, lerobot[name])


def test_lerobots_filter_gives_a_robot_that_stands_still_a_threshold_of_0(lerobot):
    for name, case in LEROBOT_CASES.items():
        if name.startswith("still"):
            check_lerobot(case, lerobot[name], chunk_size_threshold=0)


def test_lerobot_itself_never_recovers_from_losing_its_first_reply(lerobot):
    assert lerobot["lost"] == {"commands": [-1] * STEPS, "observed": [0]}
