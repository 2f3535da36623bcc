"""The fuzzer's targets, on a fixed few of the inputs that it would try."""

from random import Random

import pytest
from damage import damaged
from targets import TARGETS

TRIES = {"load": 60, "array": 150, "bag": 150}


@pytest.mark.parametrize("name", TARGETS)
def test_good_input_is_taken_and_damaged_input_is_taken_or_refused(name, tmp_path):
    target, random = TARGETS[name], Random(0)
    seeds = target.seeds()
    assert {target.accepts(seed, tmp_path) for seed in seeds} == {True}
    for _ in range(TRIES.get(name, 400)):
        target.accepts(damaged(random.choice(seeds), random), tmp_path)
