"""Delay a batch of actions by a profile: python examples/replay.py configs/profiles/wifi-like.json action"""

import sys

import numpy as np

import truelag
from truelag.injectors import DelayLine

path, channel = sys.argv[1:]
line = DelayLine(truelag.Profile.load(path)[channel], num_envs=1024, dt=0.005, send_every=4, seed=0)
random = np.random.default_rng(0)

ages = []
for step in range(2000):
    if step % 4 == 0:  # the policy runs at 50 Hz, and the physics at 200 Hz
        action = random.standard_normal((1024, 12))
        line.reset(np.flatnonzero(random.random(1024) < 0.001))  # episodes that ended
    applied = line.step(action)  # what the actuators get
    ages.append(line.age)

p50, p99, worst = np.quantile(ages, [0.5, 0.99, 1]) * 1000
print(f"Age of the applied action: p50 {p50:.0f} ms, p99 {p99:.0f} ms, max {worst:.0f} ms")
