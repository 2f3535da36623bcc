"""Simulate joints and bodies whose delays are known. The benchmark uses them too."""

import io
import math

import numpy as np
from scipy import signal
from scipy.spatial.transform import Rotation

from truelag.analysis.motion.excitation import steps_csv
from truelag.readers.signals import Signal

FINE_S = 5e-5


def as_signal(name, times_s, values):
    return Signal(name, np.rint(np.asarray(times_s) * 1e9).astype(np.int64), np.asarray(values))


def excitation(rate_hz=200, duration_s=20):
    return np.loadtxt(io.StringIO(steps_csv(0.1, rate_hz, duration_s)), delimiter=",", skiprows=1).T


def joint(dead_s, lag_s, damping=None, seed=0, rate_hz=200, noise=2e-4, gain=0.9, shape=None):
    """Return a joint's command and its motion, each at uneven times of its own, integrated by scipy on a fine grid."""
    random = np.random.default_rng(seed)
    planned_s, commands = excitation(rate_hz)
    sent_s, times_s = (np.abs(planned_s + random.uniform(-0.3, 0.3, len(planned_s)) / rate_hz) for _ in range(2))
    commands = 1.2 + (commands if shape is None else shape(sent_s))
    fine_s = np.arange(0, planned_s[-1], FINE_S)
    held = commands[np.maximum(np.searchsorted(sent_s, fine_s + FINE_S / 2) - 1, 0)]
    below = [lag_s, 1] if damping is None else [(lag_s / 2 / damping) ** 2, lag_s, 1]
    above, below, _ = signal.cont2discrete(([1], below), FINE_S)
    moved = commands[0] + signal.lfilter(above[0], below, held - commands[0])
    measured = gain * np.interp(times_s - dead_s, fine_s, moved) + 0.3 + noise * random.standard_normal(len(times_s))
    return as_signal("command", sent_s, commands), as_signal("measured", times_s, measured)


def random_joint(seed):
    """Return a random dead time and time constant, and the signals of a joint that has them."""
    random = np.random.default_rng([seed, 1])
    dead_s, lag_s = random.uniform(0, 0.04), 10 ** random.uniform(-2.1, -1)
    damping = [None, random.uniform(0.3, 1.5)][seed % 2]
    rate_hz, gain = random.choice([100, 200, 500]), random.uniform(0.6, 1.2) * random.choice([1, 1, -1])
    return dead_s, lag_s, joint(dead_s, lag_s, damping, seed, rate_hz, gain=gain)


def rough_joint(dead_s, friction=0, most_torque=99, most_speed=99, backlash=0):
    """Return the command and the motion of a mass on a PD servo, simulated in steps of 0.2 ms."""
    (times_s, commands), step_s, inertia = excitation(), 2e-4, 0.03
    angle, speed, angles = 0.0, 0.0, [0.0]
    for at, command in enumerate([0.0] * round(dead_s / step_s) + np.repeat(commands, 25).tolist()):
        if at % 25 == 0:
            angles.append(min(max(angles[-1], angle - backlash), angle + backlash))
        speed += step_s * min(max(40 * (command - angle) - 1.5 * speed, -most_torque), most_torque) / inertia
        speed = math.copysign(min(max(abs(speed) - step_s * friction / inertia, 0), most_speed), speed)
        angle += step_s * speed
    measured = angles[1 : len(times_s) + 1] + np.random.default_rng(0).normal(0, 1e-4, len(times_s))
    return as_signal("command", times_s, commands), as_signal("measured", times_s, measured)


def body(offset_s, seed=0, mocap_hz=120, gyro_hz=400, noise=3e-4, tones=8):
    """Return a mocap's quaternion that trails by the offset, and the rates of a biased gyro that is mounted askew."""
    random = np.random.default_rng(seed)
    rates, phases = random.uniform((0.2, 0), (2.5, 2 * np.pi), (3, tones, 2)).T
    rates = rates if tones > 1 else 0 * rates + 1.5

    def facing(times_s):
        return Rotation.from_rotvec(0.15 * np.sin(2 * np.pi * times_s[:, None, None] * rates + phases).sum(axis=1))

    seen_s, felt_s = np.arange(0.3, 30, 1 / mocap_hz), np.arange(0, 29, 1 / gyro_hz)
    seen = (facing(seen_s - offset_s) * Rotation.from_rotvec(random.normal(0, noise, (len(seen_s), 3)))).as_quat()
    seen *= np.sign(seen[:, :1])  # some systems keep one part positive, so that all four flip at times
    turning = (facing(felt_s - 1e-4).inv() * facing(felt_s + 1e-4)).as_rotvec() / 2e-4
    felt = Rotation.from_rotvec([0.3, -1, 2]).apply(turning) + random.normal(0.005, 0.01, turning.shape)
    return [as_signal(f"q{axis}", seen_s, values) for axis, values in zip("xyzw", seen.T)], [
        as_signal(f"gyro_{axis}", felt_s, values) for axis, values in zip("xyz", felt.T)
    ]


def csv_of(signals, title="time_ns"):
    """Return signals that share their times as a CSV table."""
    rows = zip(signals[0].times_ns.tolist(), *(one.values.tolist() for one in signals))
    return "".join(",".join(map(str, row)) + "\n" for row in ((title, *(one.name for one in signals)), *rows))
