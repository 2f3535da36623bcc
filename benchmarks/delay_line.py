"""Time DelayLine beside Isaac Lab's and mjlab's DelayBuffer: 4096 x 29 floats, lags to 8 steps, torch, one thread.

The floor is a bare ring write and a gather at fixed lags. With its indices precomputed, only the two copies are left.
The cases take turns, and each result is the median of its turns. The argument `cuda` uses a GPU.
"Everything" is a scale of 0.5 to 2, interpolation, and 16 resets in every fourth step. "As recommended" is what
`delay_task` gives a link with a stall of 0.2 s, with the same resets.
"""

import itertools
import sys
import time

import numpy as np
import torch
from harness import Targets
from torch.utils._python_dispatch import TorchDispatchMode

import truelag
from truelag.injectors import DelayLine

ENVS, WIDTH, MAX_LAG, DT = 4096, 29, 8, 0.005
TURNS, STEPS = 41, 200
EVERYTHING = {"resets": 16, "scale": (0.5, 2), "interpolate": True}
RECOMMENDED = {"resets": 16, "stall_s": 0.2, "offset": (0, 0.02), "focus": 0.75}
DEVICE = [*sys.argv[1:], "cpu"][0]


def floor(precomputed):
    """Return the step function of a bare ring buffer. With `precomputed`, its indices are precomputed."""
    rows = MAX_LAG + 1
    ring = torch.zeros(rows, ENVS, WIDTH, device=DEVICE)
    flat, lags = ring.view(-1, WIDTH), torch.randint(rows, (ENVS,), device=DEVICE)
    envs = torch.arange(ENVS, device=DEVICE)
    turns = itertools.cycle([(row, ring[row], (row - lags) % rows * ENVS + envs) for row in range(rows)])

    def step(value):
        number, row, indices = next(turns)
        row.copy_(value)
        return flat.index_select(0, indices if precomputed else (number - lags) % rows * ENVS + envs)

    return step


def delay_line(resets=0, stall_s=0, **options):
    """Return the step function of a DelayLine, which resets this many environments in every fourth step."""
    random = np.random.default_rng(0)
    delays = np.where(random.random(60_000) < 0.01, np.nan, random.uniform(0, MAX_LAG * DT, 60_000))
    delays[: round(stall_s * 1000)] = np.linspace(stall_s, 0, round(stall_s * 1000))
    line = DelayLine(truelag.Profile.from_delays({"action": delays}, period=0.001)["action"], ENVS, DT, **options)
    ids, calls = torch.randperm(ENVS, device=DEVICE)[:resets], itertools.count()

    def step_with_resets(value):
        if next(calls) % 4 == 0:
            line.reset(ids)
        return line.step(value)

    return step_with_resets if resets else line.step


def isaac_lab():
    """Return the step function of Isaac Lab's DelayBuffer."""
    from isaaclab.utils.buffers import DelayBuffer

    buffer = DelayBuffer(MAX_LAG, ENVS, DEVICE)
    buffer.set_time_lag(torch.randint(MAX_LAG + 1, (ENVS,), dtype=torch.int, device=DEVICE))
    return buffer.compute


def mjlab():
    """Return the step function of mjlab's DelayBuffer."""
    from mjlab.utils.buffers import DelayBuffer

    buffer = DelayBuffer(0, MAX_LAG, ENVS, device=DEVICE)

    def step(value):
        buffer.append(value)
        return buffer.compute()

    return step


def operations(**options):
    """Return the tensor operations that a step launches on a device: without a reset, and with one."""
    counts, step = [], delay_line(**options)
    value = torch.empty(ENVS, WIDTH, device="meta")  # it has no values, so it takes the path of a GPU
    step(value)

    class Counted(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            counts[-1] += not operation.is_view
            return operation(*arguments, **(keywords or {}))

    for env_ids in ([], [torch.arange(16, device="cpu" if options["may_wait"] else "meta")]):
        counts.append(0)
        with Counted():
            for ids in env_ids:
                step.__self__.reset(ids)
            step(value)
    return counts


def main():
    print(__doc__)
    torch.set_num_threads(1)
    steps = {
        "floor": floor(precomputed=False),
        "the two copies alone": floor(precomputed=True),
        "DelayLine": delay_line(),
        "DelayLine, 16 resets every 4 steps": delay_line(resets=16),
        "DelayLine, send_every=4": delay_line(send_every=4),
        "DelayLine, interpolate=True": delay_line(interpolate=True),
        "DelayLine, scale and offset": delay_line(scale=(0.5, 0.9), offset=(0, 0.004)),
        "DelayLine, everything": delay_line(**EVERYTHING),
        "DelayLine, everything, one stall of 0.5 s": delay_line(stall_s=0.5, **EVERYTHING),
        "DelayLine, as recommended": delay_line(**RECOMMENDED),
        "fused, as recommended": delay_line(fused=True, **RECOMMENDED),
        "fused": delay_line(fused=True),
        "fused, everything": delay_line(fused=True, **EVERYTHING),
        "Isaac Lab": isaac_lab(),
        "mjlab": mjlab(),
    }
    if DEVICE != "cpu":
        steps |= {
            "may_wait": delay_line(may_wait=True),
            "may_wait, everything": delay_line(may_wait=True, **EVERYTHING),
        }
    value = torch.randn(ENVS, WIDTH, device=DEVICE)
    turns = {name: [] for name in steps}
    for _, (name, step) in itertools.product(range(TURNS), steps.items()):
        start = time.perf_counter()
        for _ in range(STEPS):
            output = step(value)
        float(output[0, 0])  # waits for a GPU
        turns[name].append((time.perf_counter() - start) / STEPS * 1e6)

    def ratio(one, other):
        return np.median(np.divide(turns[one], turns[other]))

    for name in steps:
        print(f"{name:44}{np.median(turns[name]):8.0f} µs{ratio(name, 'floor'):8.2f} × floor")
    for options in ({}, {"scale": (0.5, 2)}, {"scale": (0.5, 2), "interpolate": True}):
        counts = [operations(may_wait=may_wait, **options) for may_wait in (False, True)]
        print(f"operations of a step, and of one with a reset, for {options}: {counts[0]}; with may_wait {counts[1]}")
    targets = Targets()
    if DEVICE == "cpu":
        for peer, limit in (("floor", 2), ("Isaac Lab", 1), ("mjlab", 1)):
            targets.at_most(f"DelayLine over {peer}", ratio("DelayLine", peer), limit)
        targets.at_most("DelayLine with everything over floor", ratio("DelayLine, everything", "floor"), 6)
    else:
        for name in ("fused, as recommended", "fused, everything"):
            targets.at_most(f"{name}, in µs", np.median(turns[name]), 100)
            targets.at_most(f"{name}, over Isaac Lab", ratio(name, "Isaac Lab"), 1)
    targets.exit()


if __name__ == "__main__":
    main()
