import numpy as np
import pytest
from lines import channel_of

from truelag import TruelagError
from truelag.injectors import ChunkLine


def plan(step, horizon, every=1):
    """Return a chunk, shape (2, horizon, 2), whose actions hold their intended step and the step of planning."""
    return np.tile([[step + every * ahead, step] for ahead in range(horizon)], (2, 1, 1))


def follow(line, steps, horizon, every=1, convert=np.asarray, first=0):
    """Step a line, giving it a new plan whenever one is due, and return its actions."""
    chunks = (convert(plan(step, horizon, every)) if line.due else None for step in range(first, first + steps))
    return np.array([np.asarray(line.step(chunk)) for chunk in chunks])


def test_the_action_is_the_one_planned_for_now_from_the_newest_chunk_that_has_arrived():
    line = ChunkLine(channel_of([0.13]), 2, 0.02, policy_period=0.2)
    meant_for, planned_at = follow(line, 40, horizon=50)[:, 0].T
    assert meant_for.tolist() == list(range(40))
    assert planned_at.tolist() == [0] * 17 + [10] * 10 + [20] * 10 + [30] * 3
    assert line.age == pytest.approx([0.18] * 2)
    assert not line.exhausted.any()


def test_a_chunk_that_runs_out_holds_its_last_action(torch):
    line = ChunkLine(channel_of([0.05]), 2, 0.01, policy_period=0.1, action_period=0.02)
    meant_for = follow(line, 24, horizon=6, every=2, convert=torch.from_numpy)[:, 1, 0]
    assert meant_for.tolist() == [0, 0, 2, 2, 4, 4, 6, 6, 8, 8, 10, 10, 10, 10, 10, 14, 16, 16, 18, 18, 20, 20, 20, 20]
    assert line.exhausted.tolist() == [True, True]


def test_a_reset_asks_for_a_chunk_and_only_that_environment_takes_it():
    line = ChunkLine(channel_of([0.03]), 2, 0.01, policy_period=0.1)
    follow(line, 15, horizon=20)
    line.reset([1])
    with pytest.raises(TruelagError, match="is due in this step"):
        line.step()
    assert follow(line, 2, horizon=20, first=15)[-1].tolist() == [[16, 10], [16, 15]]


@pytest.mark.parametrize("options", [{"policy_period": 0.001}, {"policy_period": 200}, {"interpolate": True}])
def test_mistakes(options):
    with pytest.raises(TruelagError, match=next(iter(options))):
        ChunkLine(channel_of([0.03]), 2, 0.01, **{"policy_period": 0.1, **options})
