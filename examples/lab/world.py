"""Define the physics and the controller that the live lab and its replay share: a cart follows a waved wand."""

import math
from pathlib import Path

import numpy as np

STEP_S, FRAME_S, STEPS_PER_REQUEST = 0.002, 0.01, 9
MODEL = f"""
<mujoco>
  <option timestep="{STEP_S}" integrator="implicitfast"/>
  <worldbody>
    <body name="cart"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.05" mass="1"/></body>
  </worldbody>
  <actuator><velocity joint="rail" kv="400"/></actuator>
</mujoco>
"""

TRUTH = np.dtype([("frame", "<i8"), ("age_s", "<f8"), ("error_m", "<f8")])
"""The record that the robot writes to `truth.bin` at each physics step, using the true clock that a real lab lacks."""

FRAMES_KEPT = 4096


def wand_at(time_s):
    """Return the wand's position in metres."""
    return 0.2 * math.sin(2 * math.pi * 0.7 * time_s) + 0.04 * math.sin(2 * math.pi * 1.9 * time_s)


def speed_for(cart, wand, wand_speed):
    """Return the speed in m/s that the policy commands."""
    return wand_speed + 10 * (wand - cart)


def open_shared_state():
    """Return the cart's position, shape (1,), and the frames' true exposure times in seconds, shape (FRAMES_KEPT,).

    Both are in shared memory, since a camera sees the cart without any network.
    """
    path = Path("room.bin")
    values = np.memmap(path, "<f8", "r+" if path.exists() else "w+", shape=1 + FRAMES_KEPT).view(np.ndarray)
    return values[:1], values[1:]
