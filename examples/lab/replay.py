"""Compare the live lab with its replay in MuJoCo, and with a simulation that has no delay.

Usage: python replay.py RUN PROFILE [--json]
"""

import json
import sys

import mujoco
import numpy as np
import world

import truelag
from truelag.injectors.mujoco import Sensor, Stepper

SETTLING_STEPS = 500


def simulate(seconds, observation=None, action=None):
    """Return the age at the motor in seconds and the tracking error in metres, with shape (2, physics steps)."""
    model = mujoco.MjModel.from_xml_string(world.MODEL)
    data, rows = mujoco.MjData(model), []

    def see(data):
        wand, before = world.wand_at(data.time), world.wand_at(data.time - world.FRAME_S)
        return data.time, data.qpos[0], wand, (wand - before) / world.FRAME_S

    def policy(seen):
        exposed, *state = seen["mocap"]
        return exposed, world.speed_for(*state)

    def apply(data, command):
        exposed, data.ctrl[0] = command
        rows.append((data.time - exposed, world.wand_at(data.time) - data.qpos[0]))

    sensors = {"mocap": Sensor(observation, period=world.FRAME_S, read=see)}
    period = world.STEP_S * world.STEPS_PER_REQUEST
    stepper = Stepper(model, data, policy, period=period, sensors=sensors, action=action, apply=apply)
    stepper.run(SETTLING_STEPS * world.STEP_S + seconds)
    return np.transpose(rows[SETTLING_STEPS:])


def summarise(ages_s, errors_m=None):
    """Return the median and p99 of the ages, and the RMS of the errors if there are any."""
    p50, p99 = np.quantile(ages_s, [0.5, 0.99])
    return {"age_p50_s": p50, "age_p99_s": p99, "error_m": None if errors_m is None else np.sqrt(np.mean(errors_m**2))}


folder = sys.argv[1]
run, profile = truelag.load(folder), truelag.Profile.load(sys.argv[2])
frames, truth = run["follow/end_to_end"].to_pandas()["id"], np.fromfile("truth.bin", world.TRUTH)
truth = truth[(truth["frame"] >= frames.min()) & (truth["frame"] <= frames.max())]
if not len(truth):
    sys.exit(f"truth.bin holds nothing of {folder}. Measure again, in the lab that is running now.")
seconds = profile["action"].duration_s
results = {
    "live, in truth": summarise(truth["age_s"], truth["error_m"]),
    "live, as measured": summarise(run["follow/age"].to_pandas()["delay_s"]),
    "replay": summarise(*simulate(seconds, profile["observation"], profile["action"])),
    "no delay": summarise(*simulate(seconds)),
}
if "--json" in sys.argv:
    print(json.dumps(results))
else:
    print(f"{'':18}{'age p50':>10}{'age p99':>10}{'RMS error':>11}")
    for name, (p50, p99, error) in ((name, one.values()) for name, one in results.items()):
        print(f"{name:18}{1e3 * p50:7.1f} ms{1e3 * p99:7.1f} ms" + (f"{1e3 * error:8.1f} mm" if error else ""))
