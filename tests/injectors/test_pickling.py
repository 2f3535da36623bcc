"""Check the pickles that lines write. test_released.py checks those that a release wrote."""

import io
import pickle

import numpy as np
import pytest
from lines import channel_of, counter

from truelag import TruelagWarning
from truelag.injectors import ChunkLine, DelayLine


class Labelled(DelayLine):
    def __init__(self, label):
        super().__init__(channel_of([0.02]), 1, 0.01)
        self.label = label


def copied(line):
    return pickle.loads(pickle.dumps(line))


def check_nothing_private_is_named(line):
    """Check that a pickle names only the lines' classes from this package, and none of their private attributes."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith("truelag.injectors") or name in ("DelayLine", "ChunkLine")
            return super().find_class(module, name)

    assert type(Unpickler(io.BytesIO(pickle.dumps(line))).load()) is type(line)
    assert line.__getstate__()["attributes"] == {}


@pytest.mark.parametrize("interpolate", [False, True])
def test_a_line_names_nothing_private(interpolate):
    line = DelayLine(channel_of([0.02]), 2, 0.01, interpolate=interpolate, scale=(0.5, 1), start=0)
    counter(line, 3, 2)
    check_nothing_private_is_named(line)


def test_a_chunk_line_names_nothing_private_and_resumes():
    line = ChunkLine(channel_of([0.02]), 1, 0.01, policy_period=0.1, action_period=0.025)
    line.step(np.arange(5)[None])
    check_nothing_private_is_named(line)
    twin = copied(line)
    assert [twin.step()[0] for _ in range(9)] == [0, 0, 1, 1, 2, 2, 2, 3, 3]


def test_a_jax_line_names_nothing_private(extra):
    extra("jax")
    from truelag.injectors.jax import DelayLine

    check_nothing_private_is_named(DelayLine(channel_of([0.02]), 0.01))


def test_a_subclass_keeps_its_attributes():
    twin = copied(Labelled("left arm"))
    assert (type(twin), twin.label, counter(twin, 5).tolist()) == (Labelled, "left arm", [0, 0, 0, 1, 2])


def test_unpickling_repeats_no_warning():
    with pytest.warns(TruelagWarning, match="later than max_delay"):
        line = DelayLine(channel_of([0.01, 2], kind="round_trip"), 1, 0.01, start=0)
    assert counter(copied(line), 5).tolist() == [0, 0, 0, 2, 2]  # a TruelagWarning is an error in these tests


def test_a_reseeded_line_takes_another_shape():
    line = DelayLine(channel_of([0.02]), 2, 0.01)
    counter(line, 3, 2)
    line.reseed(1)
    assert copied(line).step(np.ones((2, 3))).shape == (2, 3)


def test_a_line_that_was_only_reset_stays_on_its_device(torch):
    line = DelayLine(channel_of([0.02]), 2, 0.01)
    line.reset(torch.empty(1, dtype=torch.long, device="meta"))
    twin = copied(line)
    assert (twin.age.device.type, twin.step(torch.empty(2, device="meta")).device.type) == ("meta", "meta")
