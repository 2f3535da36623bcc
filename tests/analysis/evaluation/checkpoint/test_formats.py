"""Replace each value of each kind of configuration with one of another type. None may cause a traceback."""

import json
from random import Random

import pytest
from checkpoint_configs import yaml_files
from targets import TARGETS

from truelag.analysis.evaluation.checkpoint.yaml_file import read_yaml

WRONG = [None, True, "text", -1, 0, 0.5, 10**400, 1e308, [], [[]], [1, "a"], [[1], [1, 2]], [0] * 300, {}, {"a": {}}]


def places(value):
    """Yield each container within a value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("text", yaml_files(), ids=range(len(yaml_files())))
def test_a_value_of_any_type_is_taken_or_refused(extra, write, tmp_path, text):
    extra("yaml")
    document, random, outcomes = read_yaml(write(text, "seed.yaml")), Random(0), set()
    for container, key in list(places(document)):
        kept, container[key] = container[key], random.choice(WRONG)
        outcomes.add(TARGETS["yaml"].accepts(json.dumps(document).encode(), tmp_path))
        container[key] = kept
    assert False in outcomes
    assert TARGETS["yaml"].accepts(json.dumps(document).encode(), tmp_path)
