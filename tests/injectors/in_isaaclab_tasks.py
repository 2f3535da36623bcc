"""Check Isaac Lab's own tasks, with delay, through the calls that its scripts make. in_isaaclab.py runs these checks.

The configurations, Hydra, the environment and its managers are real. The physics is isaac_scene.py's counter.
"""

import contextlib
import copy
import importlib
import io
import pickle
import re
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from isaac_scene import RESET_MARK, Simulation, simplify
from isaaclab.actuators import DelayedPDActuatorCfg
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.envs.mdp.actions.joint_actions import JointAction
from isaaclab.managers import CurriculumTermCfg, ObservationTermCfg
from isaaclab.utils.configclass import configclass
from isaaclab.utils.io import dump_yaml
from isaaclab.utils.modifiers import DigitalFilterCfg, ModifierCfg, bias
from isaaclab_tasks.utils import hydra, load_cfg_from_registry
from recipes import blocks

from truelag import Profile, TruelagError, TruelagWarning
from truelag.injectors._tasks.terms import DELAYS_BY_ENV
from truelag.injectors.isaaclab import age, delay_action, delay_observation, delay_task, ramp

HAS_PRESETS = hasattr(hydra, "PresetCfg")  # Isaac Lab 3.0
SUFFIX = "" if HAS_PRESETS else "-v0"
G1 = f"Isaac-Velocity-Flat-G1{SUFFIX}"
GO2 = "Isaac-Velocity-Flat-UnitreeGo2" if HAS_PRESETS else "Isaac-Velocity-Flat-Unitree-Go2"
SENSORS = ["base_lin_vel", "base_ang_vel", "projected_gravity", "joint_pos", "joint_vel"]
ROUND_TRIP = "hydra.run.dir=."  # with no option of Hydra's own, 3.0 skips the round trip through it
EXACT = {"scale": 1.0, "offset": 0.0}  # in place of the recommended ranges


class HoldsStill(JointAction):
    def apply_actions(self):
        pass


class Filtered(JointAction):
    """Apply a tensor of its own, as 3.0's ClampedRelativeJointPositionAction does."""

    def process_actions(self, actions):
        super().process_actions(actions)
        self._smooth = self._processed_actions.clone()

    def apply_actions(self):
        self._asset.set_joint_position_target(self._smooth, self._joint_ids)


def profile(observation=0.005, action=0.01):
    return Profile.from_delays({"observation": [observation], "action": [action]}, period=1)


def load(name=G1):
    return load_cfg_from_registry(name, "env_cfg_entry_point")


def through_hydra(task, *overrides):
    """Return the configuration that train.py gets for a registered task, or for an object."""
    if not isinstance(task, str):
        cfg, task = task, f"Unregistered-{len(gym.registry)}"
        gym.register(task, "isaaclab.envs:ManagerBasedRLEnv", kwargs={"env_cfg_entry_point": lambda: cfg})
    found, sys.argv[1:] = [], overrides
    if HAS_PRESETS:
        return hydra.resolve_task_config(task, None)[0]
    hydra.hydra_task_config(task, None)(lambda cfg, _: found.append(cfg))()
    return found[0]


def resolved(cfg):
    return hydra.resolve_presets(cfg) if HAS_PRESETS else cfg


def build(cfg, *, named=True):
    """Return the environment, reset. With `named` its observations are dicts, and have no noise."""
    cfg = simplify(resolved(cfg))
    if named:
        cfg.observations.policy.concatenate_terms = cfg.observations.policy.enable_corruption = False
    env = ManagerBasedRLEnv(cfg)
    env.reset()
    return env


def step(env, action=0.0):
    return env.step(torch.full((env.num_envs, env.action_manager.total_action_dim), action))[0]["policy"]


def lags(env):
    """Take a step, and return how many physics steps old each sensor's observation is in each environment."""
    seen, now = step(env), env.scene["robot"].data.counter[:, 0]
    sensors = [name for name in seen if "command" not in name and "action" not in name]
    return {name: (now - seen[name][:, -1]).tolist() for name in sensors}


def everywhere(lag):
    return dict.fromkeys(SENSORS, lag)


def action_lag(env):
    """Return the physics steps that a change of action takes to reach the robot."""
    step(env, 0.0)
    targets, before = env.scene["robot"].targets, len(env.scene["robot"].targets)
    for _ in range(4):
        step(env, 1.0)
    return [target[0] != 0 for target in targets[before:]].index(True)


def first_step_output(env):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        step(env)
    return text.getvalue()


def descriptors(env):
    env.export_IO_descriptors("descriptors")
    return Path("descriptors/IO_descriptors.yaml").read_text()


def run_recipe(heading, package, module):
    """Run a recipe's first two steps at the end of a task's real files."""
    configuration, registration = blocks(heading, "python")[:2]
    exec(configuration, vars(module))
    exec(registration, vars(package))


def by_hand(cfg, source, **options):
    cfg.actions.joint_pos = delay_action(cfg.actions.joint_pos, source, "action")
    terms = vars(cfg.observations.policy)
    terms.update({name: delay_observation(terms[name], source, "observation", **options) for name in SENSORS})
    return cfg


def check_the_recipe():
    module = sys.modules[type(load()).__module__]
    run_recipe("Isaac Lab", importlib.import_module(module.__package__), module)
    cfg = through_hydra("Isaac-G1-Delayed", "env.actions.joint_pos.scale=0.125", ROUND_TRIP)
    cfg.validate()
    env = build(cfg)
    printed = first_step_output(env)
    assert ", ".join(SENSORS) in printed
    assert "left alone: velocity_commands, actions" in printed
    assert first_step_output(env) == ""
    assert len(DELAYS_BY_ENV[env]) == 2
    assert min(min(lag) for lag in lags(env).values()) >= 1
    assert action_lag(env) >= 2
    assert env.scene["robot"].targets[-1] == [0.125] * 3
    assert build(through_hydra("Isaac-G1-Delayed", "env.events.truelag=null")) not in DELAYS_BY_ENV


def check_the_recipe_for_single_terms():
    """A subclass and Hydra read and set the fields of terms that are delayed already."""

    @configclass
    class Delayed(type(load())):
        def __post_init__(self):
            super().__post_init__()
            exec(blocks("Isaac Lab", "python")[2], {"self": self})

    @configclass
    class Play(Delayed):
        def __post_init__(self):
            super().__post_init__()
            self.actions.joint_pos.offset += 0.0
            self.actions.joint_pos.clip = {".*": (-1.0, 0.1)}
            self.observations.policy.joint_vel.clip = (0.0, 1e6)

    scale = "scale" if HAS_PRESETS else "action.scale"
    env = build(through_hydra(Play(), f"env.actions.joint_pos.{scale}=0.05"))
    assert action_lag(env) == 2
    assert lags(env) == {name: [1 if name == "joint_vel" else 0] * 3 for name in SENSORS}
    step(env, 1.0)
    step(env, 9.0)
    assert [target[0] for target in env.scene["robot"].targets[-4:]] == pytest.approx([0.05, 0.05, 0.1, 0.1])


def check_the_counter():
    """The policy gets the state of the newest physics step to arrive, and never one from before a reset."""
    for folds in (False, True)[: 1 + HAS_PRESETS]:
        Simulation.folds = folds
        for delay, steps in ((0.0, 0), (0.002, 1), (0.005, 1), (0.015, 3), (0.03, 6)):
            source = profile(delay)
            for cfg in (delay_task(load(), source, **EXACT), by_hand(load(), source, physics_step=True)):
                env = build(cfg)
                assert [lags(env), lags(env)] == [everywhere([min(steps, at)] * 3) for at in (4, 8)]
                env.falling = [1]
                for since in (0, 4, 8):
                    assert lags(env) == everywhere([steps, min(steps, since), steps])
                    env.observation_manager.compute()  # as a recorder does. No time passes
                assert env.scene["robot"].data.counter[:, 0].tolist() == [20 + RESET_MARK * n for n in (1, 2, 1)]
                assert action_lag(env) == 2
                assert len(DELAYS_BY_ENV[env]) == 2
    Simulation.folds = False


def check_that_sharing_a_line_changes_nothing():
    """Terms with a modifier before their delay have a line each, as all terms had in the first release."""
    delays = torch.rand(400, generator=torch.Generator().manual_seed(0)) * 0.07
    source = Profile.from_delays({"observation": delays.where(delays < 0.06, torch.nan), "action": delays}, period=0.02)
    outputs = []
    for modifiers, lines in ((None, 2), ([ModifierCfg(func=bias, params={"value": 0.0})], 6)):
        cfg = load()
        for name in SENSORS:
            getattr(cfg.observations.policy, name).modifiers = modifiers
        env = build(by_hand(cfg, source, interpolate=True, scale=(0.5, 2)), named=False)
        outputs.append([])
        for count in range(40):
            env.falling = [] if count % 7 else [count % 3]
            outputs[-1].append(step(env).tolist())
        assert len(DELAYS_BY_ENV[env]) == lines
    assert outputs[0] == outputs[1]


def check_the_order_of_processing():
    """Modifiers, noise, clip, scale and history all apply to what has arrived, once in each policy step."""
    outputs = []
    for delay in (0.0, 0.005):
        cfg = load()
        term = cfg.observations.policy.joint_vel
        term.modifiers, term.scale, term.history_length = [DigitalFilterCfg(A=[0.0], B=[0.0, 1.0])], 2.0, 3
        term.clip = (-9.0, RESET_MARK + 18.0)
        cfg.observations.policy.concatenate_terms = False
        env = build(delay_task(cfg, profile(delay), **EXACT), named=False)
        outputs.append([step(env)["joint_vel"][0, ::4] / 2 - RESET_MARK for _ in range(7)])
    prompt, delayed = (torch.stack(output) for output in outputs)
    assert (prompt[4] - torch.tensor([8, 12, 16])).abs().max() <= 1.5  # the noise. The filter adds one policy step
    assert not torch.equal(prompt[3], prompt[3].round())
    assert (prompt - delayed)[3].tolist() == pytest.approx([1, 1, 1], abs=1e-3)
    assert delayed[6, -1] == 18


def check_that_configurations_survive():
    """Each way of copying or storing a configuration keeps its delay, before and after an environment is built."""
    for delay in (partial(delay_task, **EXACT), partial(by_hand, physics_step=True)):
        cfg = through_hydra(delay(load(), profile()), ROUND_TRIP)
        for _ in ("before", "after"):
            dump_yaml("./env.yaml", cfg)
            loaded = resolved(delay(load(), profile(0.03, 0.03)))  # the file must put this right
            stored = yaml.unsafe_load(Path("env.yaml").read_text())  # Isaac Lab's own loader refuses its slices
            loaded.from_dict({name: stored[name] for name in ("actions", "observations", "events")})
            copied = copy.deepcopy(cfg)
            copied.actions, copied.observations = copied.actions.copy(), copied.observations.replace()
            for one in (loaded, copied, pickle.loads(pickle.dumps(cfg)), cfg):
                env = build(one)
                assert (action_lag(env), lags(env)) == (2, everywhere([1] * 3))


def check_that_a_copy_is_delayed_once():
    """A copy runs `__post_init__` again, on the delayed terms. Isaac Lab's G1 cannot be copied even with no delay."""

    def by_terms(cfg):
        cfg.actions.joint_effort = delay_action(cfg.actions.joint_effort, "lab.json", "action")
        terms = vars(cfg.observations.policy)
        for name in ("joint_pos_rel", "joint_vel_rel"):
            terms[name] = delay_observation(terms[name], "lab.json", "observation", physics_step=True)

    for delay in (by_terms, partial(delay_task, profile="lab.json", **EXACT)):

        @configclass
        class Delayed(type(load(f"Isaac-Cartpole{SUFFIX}"))):
            def __post_init__(self, delay=delay):
                super().__post_init__()
                self.sim.dt = 0.005
                delay(self)

        env = build(Delayed().copy().replace(seed=3))
        assert (action_lag(env), lags(env)) == (2, {"joint_pos_rel": [1] * 3, "joint_vel_rel": [1] * 3})


def check_that_delays_by_two_profiles_add_up():
    env = build(by_hand(by_hand(load(), profile(0.02, 0.02)), profile(0.04, 0.04)))
    assert action_lag(env) == 12
    assert lags(env) == everywhere([12] * 3)


def check_that_the_wrapper_passes_clip_on():
    cfg, clip = resolved(load()), {".*": (-0.1, 0.1)}
    cfg.actions.joint_pos.clip = clip
    cfg.actions.joint_pos = delay_action(cfg.actions.joint_pos, "lab.json", "action")
    cfg.actions = cfg.actions.copy()
    cfg.actions.from_dict(dumped := cfg.actions.to_dict())
    assert dumped["joint_pos"]["clip"] is None  # as the first release dumped it
    assert cfg.actions.joint_pos.clip == cfg.actions.joint_pos.action.clip == clip
    assert cfg.actions.joint_pos.replace(clip={".*": (0, 1)}).action.clip == {".*": (0, 1)}
    cfg.actions.joint_pos.clip = None
    assert cfg.actions.joint_pos.action.clip is None


def check_an_age_before_its_terms():
    def with_age_first(cfg):
        policy = vars(cfg.observations.policy)
        terms = {"age": ObservationTermCfg(func=age, params={"channel": "observation"}), **policy}
        policy.clear()
        policy.update(terms)
        return cfg

    env = build(with_age_first(by_hand(load(), profile(0.04))))
    assert [step(env)["age"][0, 0] for _ in range(3)] == pytest.approx([0.02, 0.04, 0.04])
    with pytest.raises(TruelagError, match="List the age of 'observation' after its term"):
        build(with_age_first(by_hand(load(), profile(0.04), initial=0.0)))


def check_io_descriptors():
    plain = descriptors(build(load()))
    assert "joint_pos_rel" in plain
    assert "isaaclab.envs.mdp.actions.joint_actions.JointPositionAction" in plain
    for cfg in (
        delay_task(load(), "lab.json"),
        by_hand(load(), "lab.json", physics_step=True),
        by_hand(load(), "lab.json", interpolate=True, initial=0.0),
    ):
        env = build(cfg)
        assert descriptors(env) == plain
        step(env)
        assert descriptors(env) == plain


def check_other_tasks():
    for name in (GO2, "Isaac-Reach-Franka", "Isaac-Cartpole"):
        cfg = load(name + SUFFIX)
        env = build(through_hydra(delay_task(cfg, profile(cfg.sim.dt, 2 * cfg.sim.dt), **EXACT)))
        assert action_lag(env) == 2
        assert set(map(tuple, lags(env).values())) == {(1, 1, 1)}

    rough = f"Isaac-Velocity-Rough-G1{SUFFIX}"  # its height scanner is updated once in a policy step
    printed = first_step_output(build(delay_task(load(rough), profile())))
    assert re.search(r"policy step.*: height_scan$", printed, re.MULTILINE)
    cfg = load(rough)
    policy = cfg.observations.policy
    policy.height_scan = delay_observation(policy.height_scan, "lab.json", "observation", physics_step=True)
    with pytest.raises(TruelagError, match="sensor 'height_scanner', which is not updated at each physics step"):
        build(cfg)


def check_presets():
    if not HAS_PRESETS:
        return
    cfg = through_hydra(delay_task(load("Isaac-Reach-Franka"), "lab.json"), "presets=hold")
    cfg.validate()  # which checks the action's class
    with pytest.raises(TruelagError, match="use delay_task"):
        delay_action(load("Isaac-Reach-Franka").actions.arm_action, "lab.json", "action")

    whole = hydra.preset(default=load("Isaac-Cartpole"), walking=load())
    assert action_lag(build(through_hydra(delay_task(whole, profile(), **EXACT), "presets=walking"))) == 2

    cfg = load()
    cfg.events = hydra.preset(default=cfg.events, calm=None)
    for overrides in ((), ("presets=calm",)):
        assert action_lag(build(through_hydra(delay_task(copy.deepcopy(cfg), profile(), **EXACT), *overrides))) == 2


def check_choices():
    cfg, Simulation.folds = load(), HAS_PRESETS
    cfg.actions.joint_pos = delay_action(cfg.actions.joint_pos, profile(action=0.02), "action")
    policy = cfg.observations.policy
    policy.joint_pos = delay_observation(policy.joint_pos, profile(0.01), "observation", physics_step=True)
    env = build(delay_task(cfg, profile(), exclude="base_lin_vel", **EXACT))
    assert action_lag(env) == 4
    assert [lag[0] for lag in lags(env).values()] == [0, 1, 1, 2, 1]

    cfg, Simulation.folds = load(), False
    env = build(delay_task(cfg, profile(), physics_step=False, **EXACT))
    assert action_lag(env) == 2
    assert lags(env)["joint_vel"] == pytest.approx([1] * 3, abs=1e-3)

    cfg = load()
    cfg.observations.critic = cfg.observations.policy  # one object, of which only the policy's use is delayed
    env = build(delay_task(cfg, profile(), **EXACT))
    seen = env.step(torch.zeros(3, 4))[0]
    assert (seen["critic"]["joint_vel"] - seen["policy"]["joint_vel"]).unique().tolist() == [1]

    cfg = load(f"Isaac-Cartpole{SUFFIX}")
    cfg.actions.joint_effort.class_type = HoldsStill
    with pytest.raises(TruelagError, match=r"HoldsStill has no command .* exclude="):
        step(build(delay_task(cfg, profile(cfg.sim.dt))))
    cfg = load()
    cfg.actions.joint_pos.class_type = Filtered
    assert action_lag(build(delay_task(cfg, profile(), **EXACT))) == 2
    for options, message in (
        ({"scale": (2, 1)}, "scale"),
        ({"exlude": []}, "mean 'exclude'"),
        ({"include": 1}, "names"),
    ):
        with pytest.raises(TruelagError, match=message):
            delay_task(load(), "lab.json", **options)
    with pytest.raises(TruelagError, match="joint_vell"):
        build(delay_task(load(), profile(), exclude=["joint_vell"]))
    with pytest.raises(TruelagError, match=r"missing\.json"):
        delay_task(load(), "missing.json")
    with pytest.raises(TruelagError, match="use ReplayTimingMixin"):
        delay_task(load(f"Isaac-Cartpole-Direct{SUFFIX}"), "lab.json")


def check_age_and_ramp():
    """Both are built before delay_task has made its lines."""
    cfg = simplify(resolved(delay_task(load(), profile(0.01), **EXACT)))
    cfg.observations.policy.age = ObservationTermCfg(func=age, params={"channel": "observation"})
    cfg.curriculum = {"timing": CurriculumTermCfg(func=ramp, params={"steps": 2})}
    env = ManagerBasedRLEnv(cfg)
    env.reset()
    with pytest.warns(TruelagWarning, match="ramp"):
        assert step(env)[:, -1].tolist() == [0, 0, 0]
    env.falling = [1]
    step(env)
    assert step(env)[:, -1].tolist() == pytest.approx([0, 0.01, 0])


def check_the_warning_of_a_second_delay():
    cfg = load()
    cfg.scene.robot.actuators["legs"] = DelayedPDActuatorCfg(
        joint_names_expr=[".*"], stiffness=1.0, damping=0.0, max_delay=4
    )
    env = build(delay_task(cfg, "lab.json"))
    with pytest.warns(TruelagWarning, match=r"delay of its own on actuator 'legs' \(max_delay=4\)"):
        step(env)
