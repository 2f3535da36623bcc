"""The physics and the controller, which the live lab and its replay share. A cart follows a wand that someone waves."""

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
"""What the robot writes into `truth.bin` at each physics step, from the one true clock. No real lab could."""

FRAMES_KEPT = 4096


def wand_at(time_s):
    return 0.2 * math.sin(2 * math.pi * 0.7 * time_s) + 0.04 * math.sin(2 * math.pi * 1.9 * time_s)


def speed_for(cart, wand, wand_speed):
    """The policy."""
    return wand_speed + 10 * (wand - cart)


def room():
    """Light needs no network. This memory holds where the cart is, and then when each frame was truly exposed."""
    path = Path("room.bin")
    values = np.memmap(path, "<f8", "r+" if path.exists() else "w+", shape=1 + FRAMES_KEPT).view(np.ndarray)
    return values[:1], values[1:]
