"""Run the hooks that docs/checkpoints.md shows, and broken ones."""

import re

import numpy as np
import pytest
from checkpoints import go2_config, load, standing, walk, weights_for, write_export
from support import ROOT

from truelag import TruelagError

TERMS_HOOK, WHOLE_HOOK = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text("utf-8"), re.DOTALL
)


@pytest.fixture
def hooked(go2, write, tmp_path):
    """Return a function that loads a linear policy with these terms, under a hook given as text."""

    def hooked(text, terms, size):
        config = go2_config(observations=terms, actions={"JointPositionAction": {}})
        return load(write_export(tmp_path, config, size), go2, hook=write(text, "hook.py"))

    return hooked


def test_the_manuals_terms_are_scaled_and_a_sensor_belongs_to_the_state(hooked):
    robot = hooked(TERMS_HOOK, {"height_scan": {"scale": 0.2}, "is_moving": {"params": {}}}, 188)
    data = standing(robot)
    old = robot.read(data)
    data.qpos[2] += 1
    for state, height, speed in ((old, robot.start_qpos[2], 1), (robot.read(data), data.qpos[2], 0)):
        expected = [*[0.2 * height] * 187, speed] @ weights_for(188, 12)
        assert robot.act(state, np.array([speed, 0, 0])) == pytest.approx(expected, abs=1e-5)


def test_the_manuals_whole_set_up_walks_a_policy_in_no_known_format(mujoco, corpus, write):
    robot = load(corpus / "g1/g1_policy.npz", corpus / "g1/g1_12dof.xml", hook=write(WHOLE_HOOK + LSTM, "hook.py"))
    assert walk(robot, 4)[0] > 1.6
    assert robot.description == "the hook's network with the hook's set-up: 12 joints at 50 Hz, 47 inputs, recurrent"


LSTM = """
import numpy as np

class MyPolicy:
    def __init__(self, path):
        self.weights = dict(np.load(path))

    def reset(self):
        self.hidden, self.cell = np.zeros((2, 64))

    def __call__(self, observation):
        def layer(name, suffix, values):
            return self.weights[f"{name}.weight{suffix}"] @ values + self.weights[f"{name}.bias{suffix}"]

        gates = (layer("memory", "_ih_l0", observation) + layer("memory", "_hh_l0", self.hidden)).reshape(4, -1)
        admit, keep, _, show = 1 / (1 + np.exp(-gates))
        self.cell = keep * self.cell + admit * np.tanh(gates[2])
        self.hidden = show * np.tanh(self.cell)
        middle = layer("actor.0", "", self.hidden)
        return layer("actor.2", "", np.maximum(middle, np.expm1(middle.clip(max=0))))
"""


def test_a_sensor_sees_current_derived_values_and_does_not_disturb_the_simulation(hooked, mujoco):
    robot = hooked("SENSORS = {'foot': lambda model, data: data.xpos[4]}", {"foot": {}}, 3)
    data, undisturbed = standing(robot), standing(robot)
    for _ in range(20):
        mujoco.mj_step(robot.model, data)
        mujoco.mj_step(robot.model, undisturbed)
        state = robot.read(data)
    stale = data.xpos[4].tolist()
    mujoco.mj_kinematics(robot.model, data)
    assert state.sensors["foot"].tolist() == data.xpos[4].tolist() != stale
    assert data.qpos.tolist() == undisturbed.qpos.tolist()


def test_a_term_replaces_a_known_one_gets_its_params_and_keeps_its_own_state_until_a_reset(hooked):
    text = """
calls = []
reset = calls.clear
TERMS = {"joint_pos": lambda now, params: calls.append(1) or params["gain"] * len(calls) + now.command[0]}
"""
    robots = [hooked(text, {"joint_pos": {"params": {"gain": 2}}}, 1) for _ in range(2)]
    state, weight = robots[0].read(standing(robots[0])), weights_for(1, 12)[0, 0]
    assert [robots[one].act(state, np.zeros(3))[0] / weight for one in (0, 0, 1)] == pytest.approx([2, 4, 2])
    robots[0].reset()
    assert robots[0].act(state, np.ones(3))[0] / weight == pytest.approx(3)
    assert robots[0].takes_command


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("terms = {}", "defines none of TERMS, SENSORS, SETUP"),
        ("TERMS = [", "SyntaxError"),
        ("TERMS = {'x': 1}", r"TERMS\.x is 1\. It must be a function"),
        ("\nTERMS = {'x': lambda now, params: 1 / 0}", r"x: ZeroDivisionError at .*hook\.py, line 2"),
        ("TERMS = {'x': lambda now, params: None}", "x: returned None. It must return finite numbers"),
        ("TERMS = {'x': lambda now, params: [0] * (1 + bool(now.command[0]))}", "returned 1 values, then 2"),
        ("SETUP = {'stifness': 1}", "no key 'stifness'. Did you mean 'stiffness'"),
        ("SETUP = {'step_dt': '20ms'}", "step_dt is '20ms'. It must be a number"),
        ("def load_network(path): pass", "load_network must return a function"),
    ],
)
def test_a_broken_hook_is_named(hooked, text, message):
    with pytest.raises(TruelagError, match=rf"--hook .*hook\.py.*{message}"):
        hooked(text, {"x": {}}, 1)
