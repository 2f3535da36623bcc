"""Stand in for Isaac Sim's physics, so that real task configurations build real environments and managers.

Every reading of the robot is a counter: the physics steps taken so far, plus RESET_MARK for each reset of that
environment. As in Isaac Lab, `data` shows a physics step only once the scene has been updated.
"""

import builtins
import contextlib
from types import SimpleNamespace
from unittest.mock import MagicMock

import isaac_mocks  # noqa: F401
import isaaclab.envs.manager_based_env as env_module
import torch
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.managers import EventTermCfg, TerminationTermCfg
from isaaclab.utils.string import resolve_matching_names

RESET_MARK = 1000
STATE = ("root", "projected_gravity", "joint_pos", "joint_vel")  # all other data is constant
JOINTS = ["slider_to_cart", "cart_to_pole", "panda_joint1", "panda_joint2"]


def readable(tensor):
    """Return a tensor that Isaac Lab 2.3 reads directly, and 3.0 through `.torch`."""
    tensor.torch = tensor
    return tensor


class Data:
    def __init__(self, num_envs):
        self.counter, self.joint_names = torch.zeros(num_envs, 1), JOINTS

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "heading_w":
            return readable(self.counter[:, 0] * 0)
        if name.startswith("body"):
            return readable(torch.ones(len(self.counter), 1, 4 if "quat" in name else 3) / 2)
        value = self.counter.repeat(1, 4 if "joint" in name or "quat" in name else 3)
        return readable(value if name.startswith(STATE) else value * 0)


class Robot:
    joint_names, num_joints, body_names, num_bodies = JOINTS, len(JOINTS), ["panda_hand"], 1

    def __init__(self, cfg, num_envs):
        self.cfg, self.data, self.targets = cfg, Data(num_envs), []

    def find_joints(self, names, preserve_order=False, as_proxy=False):
        ids, names = resolve_matching_names(names, JOINTS, preserve_order)
        return (readable(torch.tensor(ids)) if as_proxy else ids), names

    def find_bodies(self, names, **_):
        return [0], self.body_names

    def _set_target(self, target, joint_ids):
        self.targets.append(target[:, 0].tolist())

    set_joint_position_target = set_joint_position_target_index = _set_target
    set_joint_effort_target = set_joint_effort_target_index = _set_target


class Scanner:
    def __init__(self, cfg, robot):
        self.cfg, self._robot = cfg, robot

    @property
    def data(self):
        position = self._robot.data.root_pos_w
        return SimpleNamespace(pos_w=position, ray_hits_w=readable(position[:, None] * 0))


class Scene(dict):
    def __init__(self, cfg):
        super().__init__(robot=Robot(cfg.robot, cfg.num_envs))
        self.cfg, self.num_envs, self.articulations, self.sensors = cfg, cfg.num_envs, {**self}, {}
        if getattr(cfg, "height_scanner", None):
            self["height_scanner"] = self.sensors["height_scanner"] = Scanner(cfg.height_scanner, self["robot"])
        self.resets, self.sim = torch.zeros(cfg.num_envs, 1), Simulation.latest

    def update(self, dt):
        self["robot"].data.counter = self.sim.steps + RESET_MARK * self.resets

    def reset(self, env_ids):
        self.resets[env_ids] += 1
        self.update(0)

    def write_data_to_sim(self):
        pass


class Simulation(MagicMock):
    """Count physics steps. With `folds`, take all those of a policy step in one call, as Newton can."""

    folds, latest = False, None
    instance = staticmethod(lambda: None)

    def __init__(self, cfg):
        super().__init__(cfg=cfg, device="cpu", steps=0, per_call=1, render_mode=0, is_rendering=False)
        self.RenderMode = SimpleNamespace(PARTIAL_RENDERING=1)
        self.has_gui = MagicMock(return_value=False, __bool__=lambda _: False)
        self.has_rtx_sensors.return_value = self.get_setting.return_value = False
        self.consume_reset_request.return_value = False
        self.physics_manager.handles_decimation.return_value = self.folds
        self.physics_manager.set_decimation = lambda count: setattr(self, "per_call", count if self.folds else 1)
        Simulation.latest = self

    def _get_child_mock(self, **options):
        return MagicMock(**options)

    def step(self, render):
        self.steps += self.per_call


def falling(env):
    """End the episodes that a test has put in `env.falling`, once."""
    ended = torch.zeros(env.num_envs, dtype=torch.bool)
    ended[vars(env).pop("falling", [])] = True
    return ended


def simplify(cfg, num_envs=3):
    """Remove from a task what needs real physics. Its actions, observations and commands stay as they are."""
    cfg.scene.num_envs, cfg.sim.device, cfg.seed = num_envs, "cpu", 1
    for name, term in getattr(cfg.events, "__dict__", {}).items():
        if isinstance(term, EventTermCfg) and not term.func.__module__.startswith("truelag"):
            setattr(cfg.events, name, None)
    cfg.rewards, cfg.curriculum, cfg.terminations = {}, {}, {"falling": TerminationTermCfg(func=falling)}
    for command in vars(cfg.commands).values() if cfg.commands else ():
        command.debug_vis = False
    return cfg


builtins.ISAAC_LAUNCHED_FROM_TERMINAL = False
env_module.SimulationContext, env_module.InteractiveScene = Simulation, Scene
env_module.use_stage, env_module.attach_stage_to_usd_context = contextlib.nullcontext, lambda: None
ManagerBasedRLEnv.seed = staticmethod(lambda seed: torch.manual_seed(seed).initial_seed())  # the real one needs Kit
