"""Run LeRobot's real asynchronous client and server on a virtual clock, for the cases on standard input.

The robot, the model and gRPC's connection are stand-ins, and the packages that only they need are mocks.
"""

import contextlib
import json
import logging
import sys
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

MOCKED = """cameras cameras.opencv cameras.realsense configs lerobot_types policies processor robots robots.config
robots.robot utils utils.feature_utils utils.import_utils utils.transition utils.utils"""
sys.modules.update({name: mock.MagicMock() for name in ["draccus", *(f"lerobot.{one}" for one in MOCKED.split())]})
sys.modules["lerobot.utils.constants"] = SimpleNamespace(OBS_IMAGES="images", OBS_STATE="state", OBS_STR="observation")
sys.modules["lerobot.utils.feature_utils"].build_dataset_frame = lambda _, raw, prefix: {
    "state": np.array(raw["state"])
}

from lerobot.async_inference import configs, policy_server, robot_client  # noqa: E402

logging.disable(logging.WARNING)  # LeRobot catches its exceptions and logs them as errors, which still show
CONTEXT = SimpleNamespace(peer=lambda: "robot")


class Asleep(BaseException):
    """Leave the client's control loop at the end of a tick."""


class Finished(BaseException):
    """Leave the client's receiving loop at the end of a case."""


def fall_asleep(seconds):
    raise Asleep


robot_client.time = SimpleNamespace(time=time.time, perf_counter=time.perf_counter, sleep=fall_asleep)
robot_client.grpc = mock.MagicMock(RpcError=ConnectionError)


class World:
    """Be the robot, the model and the connection. The control loop ticks while the receiving loop waits for a reply."""

    action_features = ("joint",)
    observation_features = ()

    def __init__(self, case):
        self.case, self.command, self.commands, self.observed = case, -1, [], []
        self.server = policy_server.PolicyServer(configs.PolicyServerConfig(inference_latency=0))
        self.server.policy, self.config = self, SimpleNamespace(image_features={})
        self.server.preprocessor = self.server.postprocessor = lambda value: value
        self.server.actions_per_chunk = case["own"]["actions_per_chunk"]
        robot_client.make_robot_from_config = lambda config: self
        self.client = robot_client.RobotClient(configs.RobotClientConfig("act", "model", None, **case["own"]))
        self.client.stub, self.client.start_barrier = self, SimpleNamespace(wait=lambda: None)

    def connect(self):
        pass

    def get_observation(self):
        # The server's filter compares this state. The model reads the step from the task.
        return {"state": [10.0 * len(self.commands) * self.case["moves"]]}

    def send_action(self, action):
        self.command = action["joint"]

    def predict_action_chunk(self, observation):
        self.observed.append(observation["task"])
        return (100 * observation["task"] + torch.arange(32, dtype=torch.float64))[:, None]

    def SendObservations(self, messages):
        return self.server.SendObservations(messages, CONTEXT)

    def GetActions(self, request):
        is_idle = self.server.observation_queue.empty()  # then the delay counts from the step that has just run
        while self.server.observation_queue.empty():
            self.run_one_step()
        reply = self.server.GetActions(request, CONTEXT)
        lag = self.case["lags"][len(self.commands) - 1]
        for _ in range((lag or self.case["timeout"]) - is_idle):
            self.run_one_step()
        if lag is None and self.case["asks_again"]:  # the one thing that ChunkLine adds to LeRobot
            self.client.must_go.set()
        return reply if lag else SimpleNamespace(data=b"")

    def run_one_step(self):
        step = len(self.commands)
        if step == len(self.case["lags"]):
            raise Finished
        if step % self.case["period"] == 0:
            with contextlib.suppress(Asleep):
                self.client.control_loop(task=step)
        self.commands.append(self.command)


def run(case):
    world = World(case)
    with contextlib.suppress(Finished):
        world.client.receive_actions()
    return {"commands": world.commands, "observed": world.observed}


print(json.dumps({name: run(case) for name, case in json.load(sys.stdin).items()}))
