"""Compare clips, scales and history with a plain account of Unitree's deployment code."""

import numpy as np
import pytest
from checkpoints import go2_config
from hypothesis import given, settings
from hypothesis import strategies as st

from truelag import TruelagError
from truelag.analysis.evaluation.checkpoint.observation import Observation
from truelag.analysis.evaluation.checkpoint.setup import read_setup
from truelag.analysis.evaluation.checkpoint.values import Section

TERM = st.fixed_dictionaries(
    {
        "params": st.just({}),
        "scale": st.lists(st.sampled_from([-2, 0, 0.05, 1]), min_size=1, max_size=3),
        "clip": st.sampled_from([None, [-1, 1], [0.2, 0.5], [-np.inf, 0]]),
        "history_length": st.integers(0, 4),
    }
)


def group_of(observations):
    return read_setup(Section(go2_config(observations=observations), "deploy.yaml")).groups["obs"]


@settings(max_examples=60)
@given(st.lists(TERM, min_size=1, max_size=4), st.booleans(), st.booleans())
def test_each_term_is_clipped_scaled_and_stacked(terms, by_frame, scale_first):
    terms = [{**term, "history_length": terms[0]["history_length"]} for term in terms] if by_frame else terms
    group = group_of({"use_gym_history": by_frame, "scale_first": scale_first, **dict(zip("abcd", terms))})
    random = np.random.default_rng(0)
    steps = [[random.normal(size=len(term["scale"])) for term in terms] for _ in range(6)]
    observation = Observation(group, [lambda now, at=at: now[at] for at in range(len(terms))], steps[0])

    def value(step, at):
        raw, scale, clip = steps[max(step, 0)][at], terms[at]["scale"], terms[at]["clip"] or (-np.inf, np.inf)
        return (raw * scale).clip(*clip) if scale_first else raw.clip(*clip) * scale

    for step in [*range(6), *range(2)]:
        if step == 0:
            observation.reset()
        places = [(-age, at) for at, term in enumerate(terms) for age in range(term["history_length"] or 1)[::-1]]
        expected = [value(step + offset, at) for offset, at in (sorted(places) if by_frame else places)]
        assert observation(steps[step]) == pytest.approx(np.concatenate(expected))


def test_whole_frames_need_one_length_of_history():
    with pytest.raises(TruelagError, match=r"observations\.b\.history_length is 2\. It must be 3"):
        group_of({"use_gym_history": True, "a": {"history_length": 3}, "b": {"history_length": 2}})
