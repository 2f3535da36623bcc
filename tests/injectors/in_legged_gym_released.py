"""Check a program written for the first release of the mixin. test_legged_gym.py runs this script on Python 3.8.

`Robot` has the four methods that the mixin overrode then, and none of legged_gym's sensors, so `columns` are trusted.
"""

import sys
from types import SimpleNamespace

import torch

from truelag import TruelagError
from truelag.injectors.legged_gym import ReplayTimingMixin


class Robot:
    num_envs, device = 3, "cpu"

    def __init__(self, frames=1, **timing):
        self.cfg = SimpleNamespace(seed=-1, sim=SimpleNamespace(dt=0.005), control=SimpleNamespace(decimation=4))
        self.cfg.env = SimpleNamespace(frame_stack=frames)
        self.cfg.timing = type("timing", (), {"profile": sys.argv[1], **timing})
        self.obs_buf, self.count, self.torques, self.ending = torch.zeros(3, 4), 0, [], []
        self._init_buffers()
        self.reset_idx(torch.arange(3))

    def _init_buffers(self):
        pass

    def step(self, actions):
        self.torques += [self._compute_torques(actions)[:, 0].tolist() for _ in range(4)]
        self.count += 1
        self.reset_idx(torch.tensor(self.ending, dtype=torch.long))
        self.compute_observations()
        return self.obs_buf

    def _compute_torques(self, actions):
        return 2 * actions

    def compute_observations(self):
        self.obs_buf = self.privileged_obs_buf = torch.full_like(self.obs_buf, float(self.count))

    def reset_idx(self, env_ids):
        pass


class Delayed(ReplayTimingMixin, Robot):
    pass


class Bypassing(Delayed):
    def _compute_torques(self, actions):
        return actions


def error_from(make):
    """Return the message of the TruelagError that `make()` raises, or an empty string."""
    try:
        make()
    except TruelagError as error:
        return str(error)
    return ""


env = Delayed(action="action", observation="observation", columns=[0, 1, 3])
for count in range(1, 5):
    seen = env.step(torch.full((3, 2), float(count)))
assert [torques[0] for torques in env.torques] == [2] * 7 + [4] * 4 + [6] * 4 + [8]
assert (seen[0].tolist(), env.privileged_obs_buf[0].tolist()) == ([2, 2, 4, 2], [4] * 4)
assert torch.allclose(torch.cat((env.age("action"), env.age("observation")), 1), torch.tensor([0.015, 0.04]))
env.ending = [1]
assert env.step(torch.full((3, 2), 5.0))[:, 0].tolist() == [3, 5, 3]
env.ending = []
assert env.step(torch.full((3, 2), 6.0))[:, 0].tolist() == [4, 5, 4]
assert env.torques[20] == [10, 12, 10]

stacking = Delayed(frames=2, observation="observation", columns=[1])
assert [stacking.step(torch.zeros(3, 2))[0].tolist() for _ in range(4)][-1] == [4, 2, 4, 2]

assert "no channel 'acton'" in error_from(lambda: Delayed(action="acton"))
assert "Did you mean 'scale'" in error_from(lambda: Delayed(action="action", scales=2))
assert "`columns`" in error_from(lambda: Delayed(observation="observation"))
assert "obs_buf's 4 columns" in error_from(lambda: Delayed(observation="observation", columns=[4]))
assert "before Robot" in error_from(lambda: type("Wrong", (Robot, ReplayTimingMixin), {}))
assert "bypasses" in error_from(lambda: Bypassing(action="action").step(torch.zeros(3, 2)))
print("All is well on", *sys.version_info[:2])
