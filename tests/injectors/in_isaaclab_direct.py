"""Check ReplayTimingMixin against the release of Isaac Lab that is on the path. test_isaaclab_direct.py runs this.

DirectRLEnv, the tasks, their configurations and the noise models are real. The simulation, the scene and its assets are
stand-ins, whose state depends only on the number of physics steps and of resets. So a delayed task must give the same
rewards as its undelayed twin, and the same commands and observations, later.

Usage: in_isaaclab_direct.py VERSION
"""

import builtins
import contextlib
import importlib
import sys
import warnings
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock

import gymnasium as gym
import isaac_mocks
import pytest
import torch
import warp

NEW = sys.argv[1] == "3.0.0"
isaac_mocks.MOCKED |= {"newton", "cv2"}
torch.jit._state.disable()  # the tasks would compile their functions for seconds
warnings.filterwarnings("ignore", category=DeprecationWarning)

import isaaclab.envs.direct_rl_env as env_module  # noqa: E402
from isaaclab.utils.configclass import configclass  # noqa: E402
from isaaclab.utils.io import dump_yaml, load_yaml  # noqa: E402
from isaaclab.utils.noise import NoiseModelWithAdditiveBiasCfg, UniformNoiseCfg  # noqa: E402
from isaaclab.utils.string import resolve_matching_names  # noqa: E402
from isaaclab_rl.rsl_rl.vecenv_wrapper import RslRlVecEnvWrapper  # noqa: E402
from isaaclab_tasks.utils import hydra  # noqa: E402
from isaaclab_tasks.utils.parse_cfg import load_cfg_from_registry  # noqa: E402

from truelag import Profile, TruelagError  # noqa: E402
from truelag.injectors.isaaclab import ReplayTimingMixin, randomise  # noqa: E402

ENVS, DT, DECIMATION = 5, 0.005, 4
CART = ["slider_to_cart", "cart_to_pole"]
PANDA = [*(f"panda_joint{number}" for number in range(1, 8)), "panda_finger_joint1", "panda_finger_joint2"]
ANT = [f"{end}_{side}_{part}" for end in ("front", "back") for side in ("left", "right") for part in ("leg", "foot")]
# A task's joints, if its configuration does not list them.
TASKS = {
    "Isaac-Cartpole-Direct": CART,
    "Isaac-Ant-Direct": ANT,
    "IsaacContrib-Velocity-Flat-AnymalC-Direct": list("abcdefghijkl"),
    "Isaac-Open-Drawer-Franka-Direct": PANDA,
    "Isaac-Reorient-Cube-Allegro-Direct": None,
} if NEW else {
    "Isaac-Cartpole-Direct-v0": CART,
    "Isaac-Ant-Direct-v0": ANT,
    "Isaac-Velocity-Flat-Anymal-C-Direct-v0": list("abcdefghijkl"),
    "Isaac-Franka-Cabinet-Direct-v0": PANDA,
    "Isaac-Repose-Cube-Allegro-Direct-v0": None,
    "Isaac-Quadcopter-Direct-v0": ["rotor"],
}  # fmt: skip
CARTPOLE, _, ANYMAL, _, HAND, *_ = TASKS


def readable(tensor):
    """Return a tensor that Isaac Lab 2.3 reads directly, and 3.0 through `.torch`."""
    tensor.torch = tensor
    return tensor


class Data:
    """Give every reading the value of a counter, in thousandths: the physics steps, and 100 for each reset."""

    def __init__(self, asset):
        self.asset, self.counter = asset, torch.zeros(ENVS)
        self.joint_pos, self.joint_vel = (readable(torch.zeros(ENVS, asset.num_joints)) for _ in range(2))

    def update(self, counter):
        self.counter = counter / 1000
        self.joint_pos[:] = self.joint_vel[:] = self.counter[:, None]

    def __getattr__(self, name):
        joints, bodies = self.asset.num_joints, self.asset.num_bodies
        if name.endswith(("pos_limits", "joint_limits")):
            return readable(torch.tensor([-9.0, 9.0]).repeat(ENVS, joints, 1))
        if name.endswith("vel_limits"):
            return readable(torch.ones(ENVS, joints))
        width = 4 if "quat" in name else 13 if "state" in name else 7 if "pose" in name else 3
        width = 6 if name.endswith(("body_vel_w", "root_vel_w", "root_vel")) else width
        shape = [joints] if "joint" in name or name.startswith("applied") else [width]
        if name.startswith("body") or name in ("force", "torque"):
            shape = [bodies, width]
        shape = [2, bodies, 3] if "history" in name else [bodies] if "air_time" in name else shape
        value = self.counter.reshape(-1, *[1] * len(shape)).repeat(1, *shape)
        return readable(value * 0 + 0.5 if "quat" in name or name.startswith("default") else value)


class Asset(MagicMock):
    """Stand for a robot, an object or a sensor, and keep the last command that each of its setters was given."""

    def __init__(self, joints, bodies):
        super().__init__(joint_names=joints, num_joints=len(joints), body_names=bodies, num_bodies=len(bodies))
        self.commands, self.data, self.device = {}, Data(self), "cpu"
        self._ALL_INDICES = warp.from_torch(torch.arange(ENVS)) if NEW else torch.arange(ENVS)
        self.actuators.applied_effort = self.data.joint_vel
        self.root_physx_view.get_masses.return_value = torch.ones(ENVS, 1)
        self.root_physx_view.get_dof_limits.return_value = self.data.joint_limits
        self.compute_first_contact = lambda dt: readable(torch.ones(ENVS, len(bodies)))
        self.find_sensors = self.find_bodies = lambda names, **_: (list(range(len(bodies))), bodies)
        self.permanent_wrench_composer.set_forces_and_torques = self._set_wrench
        for kind in ("position", "effort"):
            setattr(self.actuators.target_command, f"set_{kind}_index", partial(self._set_target, kind))
            for suffix in ("", "_index"):
                setattr(self, f"set_joint_{kind}_target{suffix}", partial(self._set_target, kind))

    def _get_child_mock(self, **options):
        return MagicMock(**options)

    def _set_target(self, kind, target=None, joint_ids=None, value=None, env_ids=None):
        if env_ids is None:  # a reset's targets are replaced before the next physics step
            self.commands[kind, str(joint_ids)] = (value if target is None else target).clone()

    def _set_wrench(self, body_ids, forces, torques):
        self.commands["wrench"] = torch.cat([forces, torques], dim=1).flatten(1)

    def find_joints(self, names, preserve_order=False, as_proxy=False):
        ids, names = resolve_matching_names(names, self.joint_names, preserve_order)
        return (readable(torch.tensor(ids)) if as_proxy else ids), names


class Scene(dict):
    """Hold one asset, under every name that a task uses."""

    def __init__(self, env, joints):
        self.robot = Asset(joints, getattr(env.cfg, "fingertip_body_names", None) or ["body"])
        super().__init__(robot=self.robot)
        self.articulations, self.rigid_objects, self.sensors = {"robot": self.robot}, {}, {}
        self.num_envs, self.env_origins, self.resets = ENVS, torch.zeros(ENVS, 3), torch.zeros(ENVS)
        self.robot.env_origins, self.sim, self._ALL_INDICES = self.env_origins, env.sim, torch.arange(ENVS)

    def __missing__(self, name):
        return self.robot

    def write_data_to_sim(self):
        self.sim.staged = [*self.robot.commands.values()]

    def update(self, dt):
        self.robot.data.update(len(self.sim.commands) + 100 * self.resets)

    def reset(self, env_ids):
        self.resets[env_ids] += 1


class Simulation(MagicMock):
    """Record the command in each physics step. In 3.0 a call takes all those of a policy step, as Newton's can."""

    instance = staticmethod(lambda: None)

    def __init__(self, cfg):
        super().__init__(cfg=cfg, device="cpu", commands=[], per_call=1, render_mode=0, is_rendering=False)
        self.RenderMode = SimpleNamespace(PARTIAL_RENDERING=1)
        self.has_gui = MagicMock(return_value=False, __bool__=lambda _: False)
        self.has_rtx_sensors.return_value = self.get_setting.return_value = False
        self.consume_reset_request.return_value = False
        self.physics_manager.set_decimation = lambda count: setattr(self, "per_call", count)

    def _get_child_mock(self, **options):
        return MagicMock(**options)

    def step(self, render):
        self.commands += [torch.cat(self.staged, dim=1)] * self.per_call


class StandIns:
    """Give a task the stand-in scene, and end its episodes when a test says so."""

    falling = ()

    def _setup_scene(self):
        self.scene = Scene(self, self.joints or self.cfg.actuated_joint_names)
        for name in ("cartpole", "robot", "_robot", "_cabinet", "hand", "object", "_contact_sensor", "_terrain"):
            setattr(self, name, self.scene.robot)

    def _get_dones(self):
        terminated, time_out = map(torch.zeros_like, super()._get_dones())
        terminated[list(self.falling)] = True
        return terminated, time_out

    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.scene.update(0)

    def set_debug_vis(self, debug_vis):
        pass

    def close(self):
        pass

    seed = staticmethod(lambda seed: torch.manual_seed(seed).initial_seed())  # the real one needs Isaac Sim


builtins.ISAAC_LAUNCHED_FROM_TERMINAL = False
env_module.SimulationContext, env_module.InteractiveScene = Simulation, MagicMock()
env_module.use_stage, env_module.attach_stage_to_usd_context = contextlib.nullcontext, lambda: None
env_module.print = lambda *_: None


def task_class(task):
    module_name, name = gym.spec(task).entry_point.split(":")
    module = importlib.import_module(module_name)
    if hasattr(module, "UsdGeom"):  # the cabinet reads its links' poses from the stage
        module.get_current_stage = MagicMock()
        pose = module.UsdGeom.Xformable.return_value.ComputeLocalToWorldTransform.return_value
        pose.ExtractTranslation.return_value = (0.0, 0.0, 0.0)
        pose.ExtractRotationQuat.return_value = SimpleNamespace(real=1.0, imaginary=(0.0, 0.0, 0.0))
        module.tf_vector = lambda quat, vector: vector
        module.tf_inverse, module.tf_combine = lambda *pose: pose, lambda *poses: poses[2:]
    if "Ant" in task and not NEW:  # it takes its rotations from Isaac Sim
        base = importlib.import_module("isaaclab_tasks.direct.locomotion.locomotion_env")
        base.quat_conjugate, base.torch_utils.maths.unscale = torch.clone, lambda position, *limits: position.clone()
        base.compute_heading_and_up = lambda quat, _, goal, *rest: (quat, goal[:, 2], goal[:, 1], goal, goal)
        base.compute_rot = lambda quat, velocity, spin, *rest: (velocity, spin, *quat.T)
    module.VisualizationMarkers = MagicMock()
    return type(name, (StandIns, getattr(module, name)), {"joints": TASKS[task]})


def simplify(cfg):
    cfg.seed, cfg.decimation, cfg.events, cfg.sim.dt, cfg.sim.device = 1, DECIMATION, None, DT, "cpu"
    cfg.scene.num_envs, cfg.scene.class_type, cfg.sim.render_interval = ENVS, MagicMock(__name__="Scene"), DECIMATION
    cfg.compute_final_obs = True  # 3.0 then computes observations twice in a step that resets
    if hasattr(cfg, "drawer_joint_name"):
        cfg.drawer_joint_name = PANDA[0]
    return cfg


def make(task, timing=None, *, own=None, above=None, **fields):
    """Return a task, delayed if it has a `timing`. `own` and `above` are methods to add below and above the mixin."""
    cfg = simplify(load_cfg_from_registry(task, "env_cfg_entry_point"))
    vars(cfg).update(fields, timing=timing)
    plain = type("Task", (task_class(task),), own or {})
    return (plain if timing is None else type("Delayed", (ReplayTimingMixin, plain), above or {}))(cfg)


def timing(action=None, observation=None, **entries):
    """Return the entry for constant delays in seconds."""
    given = {"action": action, "observation": observation}
    delays = {name: [delay] for name, delay in given.items() if delay is not None}
    return {"profile": Profile.from_delays(delays, DT * DECIMATION), **{name: name for name in delays}, **entries}


FALLS = {3: [1], 4: [1, 2], 7: range(ENVS), 9: [0]}  # the environments that reset at the end of a policy step
STEPS = 12


def run(env):
    """Step as rsl_rl does, from an action of zero. Return commands by physics step, and the rest by policy step."""
    generator = torch.Generator().manual_seed(0)
    observed, rewards = [env.reset(seed=1)[0]["policy"]], []
    for step in range(STEPS):
        env.falling = FALLS.get(step, ())
        action = torch.rand(ENVS, env.cfg.action_space, generator=generator) - 0.5
        with torch.inference_mode():
            observations, reward, *_ = env.step(action * bool(step))
        observed.append(observations["policy"].clone())
        rewards.append(reward.clone())
    commands, observed, rewards = map(torch.stack, (env.sim.commands, observed, rewards))
    return SimpleNamespace(commands=commands, observed=observed, rewards=rewards)


def later(values, lag, per_step):
    """Return values, of which a policy step has `per_step`, delayed by `lag` rows within each episode."""
    delayed = values.clone()
    for env in range(ENVS):
        starts = [0, *((step + 1) * per_step for step, fallen in FALLS.items() if env in fallen)]
        for row in range(len(values)):
            delayed[row, env] = values[max(row - lag, *(start for start in starts if start <= row)), env]
    assert not torch.equal(delayed, values)
    return delayed


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)


def check_task(task):
    """Delay the actions by 27 ms and two columns by 40 ms. The rest of the observation holds the last action."""
    plain, delayed = run(make(task)), run(make(task, timing(0.027, 0.04, columns=[0, 2])))
    same(delayed.commands, later(plain.commands, 6, DECIMATION))
    same(delayed.rewards, plain.rewards)
    plain.observed[..., [0, 2]] = later(plain.observed[..., [0, 2]], 2, 1)
    same(delayed.observed, plain.observed)


def check_a_filter_in_apply_action_runs_on_what_has_arrived():
    env = make(HAND, timing(0.01), act_moving_average=0.3)
    filtered, unfiltered = run(env).commands[:16], later(run(make(HAND, act_moving_average=1.0)).commands, 2, 4)
    same(filtered[1:], 0.3 * unfiltered[1:16] + 0.7 * filtered[:-1])


def check_interpolation_gives_the_mean_command_of_a_physics_step():
    plain = run(make(ANYMAL)).commands
    expected = (later(plain, 1, DECIMATION) + later(plain, 2, DECIMATION)) / 2
    same(run(make(ANYMAL, timing(0.0075, interpolate=True))).commands, expected)


def check_noise_is_added_after_the_observations_delay_and_before_the_actions():
    noise = UniformNoiseCfg(n_min=-0.1, n_max=0.1)
    bias = UniformNoiseCfg(n_min=-0.1, n_max=0.1, operation="abs")
    model = NoiseModelWithAdditiveBiasCfg(noise_cfg=noise, bias_noise_cfg=bias)
    models = {"action_noise_model": model, "observation_noise_model": model}
    entry = timing(0.01, 0.02, columns=slice(4))
    plain, noisy = run(make(CARTPOLE)), run(make(CARTPOLE, **models))
    delayed = run(make(CARTPOLE, entry, **models))
    same(delayed.commands, later(noisy.commands, 2, DECIMATION))
    same(delayed.observed, later(plain.observed, 1, 1) + noisy.observed - plain.observed)


def joint_states(env):
    data = env._robot.data
    return torch.cat([data.joint_pos - data.default_joint_pos, data.joint_vel], dim=1)


def check_sampling_at_the_physics_step(delay, lag):
    """ANYmal's _get_observations changes what its rewards read, so it must not run at a physics step."""
    entry = timing(observation=delay, columns=[*range(12, 36)], physics_step=True)
    env = make(ANYMAL, entry, above={"_get_robot_observations": joint_states})
    plain, delayed = run(make(ANYMAL)), run(env)
    same(delayed.rewards, plain.rewards)
    for index in range(ENVS):
        start = 0
        for step in range(STEPS + 1):
            start = step if index in FALLS.get(step - 1, ()) else start
            plain.observed[step, index, 12:36] -= min(lag, (step - start) * DECIMATION) / 1000
    same(delayed.observed, plain.observed)
    same(env.age("observation"), torch.full((ENVS, 1), lag * DT))


def check_the_calls_of_train_and_play():
    """Pass the configuration through Hydra and YAML, and read observations as rsl_rl's wrapper does."""
    timing(0.01, 0.04)["profile"].save("other.json")
    entry = {"profile": "lab.json", "action": "action", "observation": "observation", "columns": [0], "scale": (1, 1)}
    plain_cfg = type(load_cfg_from_registry(CARTPOLE, "env_cfg_entry_point"))
    delayed_cfg = configclass(type("DelayedCfg", (plain_cfg,), {"timing": entry}))
    kwargs = {**gym.spec(CARTPOLE).kwargs, "env_cfg_entry_point": delayed_cfg}
    gym.register(
        "Delayed",
        type("Delayed", (ReplayTimingMixin, task_class(CARTPOLE)), {}),
        kwargs=kwargs,
        disable_env_checker=True,
    )
    sys.argv[1:], seen = ["env.timing.profile=other.json", "hydra.run.dir=hydra"], []

    def main(env_cfg, agent_cfg):
        dump_yaml("params/env.yaml", {"timing": env_cfg.copy().to_dict()["timing"]})
        env = RslRlVecEnvWrapper(gym.make("Delayed", cfg=simplify(env_cfg)))
        for _ in range(4):
            observations = env.step(torch.zeros(ENVS, 1))[0]["policy"]
            same(env.get_observations()["policy"], observations)
            seen.append(round(1000 * (observations[0, 1] - observations[0, 0]).item()))

    if NEW:
        main(*hydra.resolve_task_config("Delayed", "rsl_rl_cfg_entry_point"))
    else:
        hydra.hydra_task_config("Delayed", "rsl_rl_cfg_entry_point")(main)()
    assert seen == [4, 8, 8, 8], seen
    assert load_yaml("params/env.yaml")["timing"] == {**entry, "profile": "other.json"}


def check_a_profile_is_dumped_as_a_path():
    cfg = configclass(type("DelayedCfg", (type(make(CARTPOLE).cfg),), {"timing": timing(0.01)}))()
    env = make(CARTPOLE, cfg.copy().timing)
    dump_yaml("params/env.yaml", {"timing": env.cfg.to_dict()["timing"]})
    same(run(make(CARTPOLE, load_yaml("params/env.yaml")["timing"])).commands, run(env).commands)
    same(env.age("action"), torch.full((ENVS, 1), 3 * DT))


def check_a_reset_by_mask():
    def reset_by_mask(env):
        type(env).__mro__[2]._reset_idx(env, env.reset_buf.nonzero()[:, 0])

    options = {"own": {"_reset_envs_from_buffer": reset_by_mask}, "compute_final_obs": False}
    same(run(make(CARTPOLE, timing(0.03), **options)).commands, later(run(make(CARTPOLE)).commands, 6, DECIMATION))


def check_a_command_in_a_helper_or_a_tuple():
    def prepare(env, actions):
        env.actions, env.helper = actions.clone(), SimpleNamespace(pd=SimpleNamespace(targets=(actions * 2, None)))

    def apply(env):
        env.cartpole.set_joint_effort_target(env.helper.pd.targets[0] + env.actions)

    own = {"_pre_physics_step": prepare, "_apply_action": apply}
    env = make(CARTPOLE, timing(0.01), own=own)
    same(run(env).commands, later(run(make(CARTPOLE, own=own)).commands, 2, DECIMATION))
    with pytest.raises(TruelagError, match=r"lines\.randomise"):
        randomise(env, scale=0.5)


def refused(message, entry, task=CARTPOLE, **options):
    with pytest.raises(TruelagError, match=message):
        run(make(task, entry, **options))


def check_commands_that_cannot_be_delayed_are_refused():
    def keep_in_numpy(env, actions):
        env.actions, env.force = actions.clone(), actions.numpy()

    def apply_from_numpy(env):
        env.cartpole.set_joint_effort_target(torch.tensor(env.force))

    def clip_again(env):
        env.actions = env.actions.clamp(-1, 1)
        env.cartpole.set_joint_effort_target(env.actions)

    def warm_up(env, actions):
        env.actions = actions
        if env.common_step_counter > 2:
            env.extra += actions

    def apply_both(env):
        env.cartpole.set_joint_effort_target(env.actions + env.extra)

    def set_up_extra(env):
        StandIns._setup_scene(env)
        env.extra = torch.zeros(ENVS, 1)

    def push(env, actions):
        env.cartpole.permanent_wrench_composer.set_forces_and_torques(None, actions, actions)

    def set_once(env, actions):
        env.actions = actions
        if not env.common_step_counter:
            env.cartpole.set_joint_position_target(actions)

    entry = timing(0.01)
    refused("in only some steps", entry, own={"_pre_physics_step": set_once})
    refused("passes self.force", entry, own={"_pre_physics_step": keep_in_numpy, "_apply_action": apply_from_numpy})
    refused("writes self.actions in both", entry, own={"_apply_action": clip_again})
    late = {"_setup_scene": set_up_extra, "_pre_physics_step": warm_up, "_apply_action": apply_both}
    refused("writes self.extra in _pre_physics_step now", entry, own=late)
    refused("calls set_forces_and_torques in", entry, own={"_pre_physics_step": push})
    refused("Delayed._apply_action would run outside", entry, above={"_apply_action": clip_again})
    refused("called _apply_action 0 times", entry, own={"step": lambda env, action: None})
    with pytest.raises(TruelagError, match="would run outside"):
        type("Backwards", (task_class(CARTPOLE), ReplayTimingMixin), {})
    for other in (object, type("DirectRLEnvWarp", (task_class(CARTPOLE),), {})):
        with pytest.raises(TruelagError, match="for a DirectRLEnv written in torch"):
            type("Other", (ReplayTimingMixin, other), {})(None)


def check_wrong_observations_are_refused():
    def cache(env):
        env.cached = joint_states(env)
        return StandIns._get_dones(env)

    refused("needs a `timing`", {})
    refused("needs `columns`", timing(observation=0.01))
    for columns in ([4], [], "0:4", 3, [0.5]):
        refused("of the observation's 4 columns", timing(observation=0.02, columns=columns))
    entry = timing(observation=0.02, columns=[0])
    refused("For an image or a dict", entry, own={"_get_observations": lambda env: {"policy": {}}})
    refused("bypasses", entry, above={"_get_observations": lambda env: {"policy": torch.zeros(ENVS, 4)}})
    entry = timing(observation=0.005, columns=slice(12, 36), physics_step=True)
    refused("needs a method _get_robot_observations", entry, ANYMAL)
    backwards = {"_get_robot_observations": lambda env: joint_states(env).flip(1)}
    refused("differs from cfg.timing's columns", entry, ANYMAL, above=backwards)
    stale = {"_get_robot_observations": lambda env: env.cached if env.common_step_counter else joint_states(env)}
    own = {"_get_dones": cache, "cached": torch.zeros(ENVS, 24)}
    refused("differs before _get_dones and after it", entry, ANYMAL, own=own, above=stale)


for task_name in TASKS:
    check_task(task_name)
check_a_filter_in_apply_action_runs_on_what_has_arrived()
check_interpolation_gives_the_mean_command_of_a_physics_step()
check_noise_is_added_after_the_observations_delay_and_before_the_actions()
for seconds, steps in ((0, 0), (0.002, 1), (0.005, 1), (0.03, 6)):
    check_sampling_at_the_physics_step(seconds, steps)
check_a_command_in_a_helper_or_a_tuple()
check_commands_that_cannot_be_delayed_are_refused()
check_wrong_observations_are_refused()
if NEW:
    check_a_reset_by_mask()
check_a_profile_is_dumped_as_a_path()
check_the_calls_of_train_and_play()
print("All is well.")
