"""Run the fuzzer's targets on a small, seeded sample of damaged inputs."""

from random import Random

import pytest
from damage import damaged
from targets import TARGETS

TRIES = dict.fromkeys(("array", "bag", "join", "manifest", "ping", "sheet", "tool"), 100)
MARKS = {"yaml": pytest.mark.extra}  # it needs PyYAML


@pytest.mark.parametrize("name", [pytest.param(name, marks=MARKS.get(name, ())) for name in TARGETS])
@pytest.mark.slow
def test_good_input_is_taken_and_damaged_input_is_taken_or_refused(name, tmp_path):
    target, random = TARGETS[name], Random(0)
    seeds = target.seeds()
    assert {target.accepts(seed, tmp_path) for seed in seeds} == {True}
    for _ in range(TRIES.get(name, 200)):
        target.accepts(damaged(random.choice(seeds), random), tmp_path)
