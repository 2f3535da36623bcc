"""Compare interpolating lines with the first release's real code, whose buffer and checkpoint had another layout."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from versions import extract_release

DRIVE = """
import pickle, sys, warnings, numpy as np, truelag
from truelag.injectors import DelayLine

def make(seed):
    random = np.random.default_rng(seed)
    delays = np.repeat(random.choice([np.nan, 0, 0.005, 0.01], 40), random.choice([1, 1, 3, 25], 40))
    delays += random.random(len(delays)) * random.choice([0, 0.004, 0.06], len(delays))
    channel = truelag.Profile.from_delays({"a": delays}, 0.005)["a"]
    options = {"scale": (0.3, 2), "offset": (-0.002, 0.01)} if seed % 2 else {}
    options["send_every"] = [1, 1, 3, 1.25, 11][seed % 5]
    return DelayLine(channel, 20, 0.005, seed=seed, interpolate=True, **options)

def drive(line, steps):
    results = []
    for step in steps:
        random = np.random.default_rng(step)
        value = random.normal(size=(20, 2)).astype(np.float32)
        value[value > 2.5] = np.inf
        results += [line.step(value + 1, advance=False), line.age, line.step(value), line.age]
        line.reset(random.random(20) < 0.02)
    return results
"""
RECORD = """
records = []
for seed in range(40):
    line, saved_at = make(seed), 1 + 2 * seed
    before = drive(line, range(saved_at))
    state, pickled = line.state_dict(), pickle.dumps(line)
    records.append((before, state, pickled, drive(line, range(saved_at, 100))))
sys.stdout.buffer.write(pickle.dumps(records))
"""


@pytest.mark.slow
def test_outputs_are_the_same_bit_for_bit_and_its_checkpoints_and_pickles_resume(tmp_path):
    options, today = extract_release(tmp_path), {}
    done = subprocess.run([sys.executable, "-c", DRIVE + RECORD], capture_output=True, check=True, **options)
    exec(DRIVE, today)
    make, drive = today["make"], today["drive"]
    for seed, (before, state, pickled, after) in enumerate(pickle.loads(done.stdout)):
        line, resumed, saved_at = make(seed), make(seed), 1 + 2 * seed
        np.testing.assert_equal(drive(line, range(saved_at)), before)
        assert (state["format"], line.state_dict()["format"]) == (1, 2)
        resumed.load_state_dict(state)
        for each in (line, resumed, pickle.loads(pickled)):
            np.testing.assert_equal(drive(each, range(saved_at, 100)), after)
