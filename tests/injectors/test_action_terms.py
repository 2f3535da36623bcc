"""Check that an action term's whole command is delayed, wherever the term keeps it, or that the user is told."""

from collections import deque, namedtuple
from dataclasses import make_dataclass
from types import SimpleNamespace

import pytest

from truelag import Profile, TruelagError, TruelagWarning
from truelag.injectors._tasks.terms import delay_action_term, make_settings

LATE = [1] * 5 + [2]


class Env:
    num_envs, step_dt, cfg, sim = 3, 0.02, SimpleNamespace(decimation=2), None


class Asset:
    def write_data_to_sim(self):
        pass

    def set_gains(self, gains):
        pass


@pytest.fixture
def run(torch, tmp_path):
    """Return a function that gives what a term applies in each physics step, under a delay of three."""
    Profile.from_delays({"action": [0.03]}, period=1).save(tmp_path / "lab.json")

    def run(process, apply, **options):
        env, applied = Env(), []
        env.scene = {"robot": Asset()}

        class Term:
            def __init__(self):
                self.asset, self._processed_actions, self.goal = (
                    env.scene["robot"],
                    torch.zeros(3, 2),
                    torch.zeros(3, 2),
                )

            def process_actions(self, actions):
                self._raw_actions, self.step = actions, int(actions[0, 0])
                process(self, actions.clone())

            def apply_actions(self):
                applied.append(float(apply(self).flatten()[0]))

        term = delay_action_term(Term(), env, make_settings(tmp_path / "lab.json", "action", options, "delay_action"))
        for value in (1.0, 2.0, 3.0):
            with torch.inference_mode():
                term.process_actions(torch.full((3, 2), value))
                term.apply_actions()
                term.apply_actions()
            assert term._raw_actions[0, 0] == value
        return applied

    return run


def usual(term, actions):
    term._processed_actions = actions


def also(wrap):
    """Return a `process_actions` that keeps the action as usual, and in `goal` too."""
    return lambda term, actions: vars(term).update(_processed_actions=actions, goal=wrap(actions.clone()))


class Slotted:
    __slots__ = ("target",)

    def __init__(self, target):
        self.target = target


@pytest.mark.parametrize("options", [{}, {"interpolate": True}])
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: x, lambda goal: goal),
        (lambda x: x.long(), lambda goal: goal),
        (lambda x: ((None, x),), lambda goal: goal[0][1]),
        (namedtuple("Pose", "position"), lambda goal: goal.position),
        (make_dataclass("Frozen", ["target"], frozen=True), lambda goal: goal.target),
        (lambda x: SimpleNamespace(arms={"left": deque([Slotted(x)])}), lambda goal: goal.arms["left"][0].target),
    ],
)
def test_a_tensor_of_the_terms_own_is_delayed(run, wrap, unwrap, options):
    assert run(also(wrap), lambda term: unwrap(term.goal), **options) == LATE
    assert run(also(wrap), lambda term: (unwrap(term.goal) + term._processed_actions) / 2, **options) == LATE


def test_raw_actions_and_writes_in_place_are_delayed(run):
    assert run(usual, lambda term: term._raw_actions) == LATE
    assert run(lambda term, actions: term.goal.copy_(actions), lambda term: term.goal) == LATE


def test_what_the_first_release_delayed_rightly_still_runs(run):
    assert run(also(lambda x: x), lambda term: term._processed_actions, initial=[0.0, 0.0]) == [0, 0, 0, 1, 1, 2]
    assert run(usual, lambda term: term._processed_actions.mul_(2)) == [2 * value for value in LATE]
    with pytest.warns(TruelagWarning, match=r"writes self\.goal in both"):
        assert run(also(lambda x: x * 0), lambda term: term._processed_actions + 0 * term.goal.add_(1)) == LATE


def test_a_part_with_no_delay_beside_the_processed_actions_gives_a_warning(run):
    def set_gains(term, actions):
        usual(term, actions)
        term.asset.set_gains(actions)

    def write_late(term, actions):
        usual(term, actions)
        if term.step > 1:
            term.goal += 1

    for process, message in (
        (also(lambda x: x.numpy()), r"passes self\.goal"),
        (also(lambda x: x.flatten()), r"passes self\.goal"),
        (set_gains, "calls set_gains in process_actions"),
        (write_late, r"writes self\.goal in process_actions now"),
    ):
        with pytest.warns(TruelagWarning, match=message):
            assert run(process, lambda term: (term.goal, term._processed_actions)[1]) == LATE


def test_any_other_command_that_cannot_be_delayed_is_refused(run):
    def solve(term):  # as Pink does, whose solver holds the arms' targets
        term._processed_actions = term.goal + term.step
        return term._processed_actions

    for process, apply, options, message in (
        (lambda term, actions: term.goal.copy_(actions), solve, {}, "computes self._processed_actions"),
        (usual, lambda term: term.goal + term.step, {}, "no command"),
        (also(lambda x: x.numpy()), lambda term: term.goal, {}, "passes self.goal"),
        (also(lambda x: x), lambda term: term.goal, {"initial": 0.0}, "cannot take `initial`"),
        (
            also(lambda x: x),
            lambda term: term.goal if term.step > 1 else term._processed_actions,
            {},
            "reads self.goal",
        ),
    ):
        with pytest.raises(TruelagError, match=message):
            run(process, apply, **options)
