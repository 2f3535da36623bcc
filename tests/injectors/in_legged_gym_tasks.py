"""Stand in for the environments and scripts of legged_gym, unitree_rl_gym and Humanoid-Gym.

They use the repositories' names, and make the same calls in the same order.
"""

import copy
import inspect
import json
import math
from collections import deque

import torch
from in_legged_gym_sim import Gym, base_sensors


class Config:
    """Replace each nested class by an instance of it."""

    def __init__(self):
        pending = [self]
        for owner in pending:
            for name, member in inspect.getmembers(owner, inspect.isclass):
                if name != "__class__":
                    pending.append(member())
                    setattr(owner, name, pending[-1])


def config(name, dt=0.005, decimation=4, heights=False, domain_rand=None, **env):
    """Return a class of configuration."""
    sections = {
        "env": {"num_envs": 5, "num_actions": 12, **env},
        "sim": {"dt": dt},
        "control": {"decimation": decimation},
        "noise": {"add_noise": True},
        "terrain": {"measure_heights": heights},
        "domain_rand": {"push_robots": True, **(domain_rand or {})},
    }
    return type(name, (Config,), {key: type(key, (), fields) for key, fields in sections.items()})


class PPOConfig(Config):
    seed = 1

    class runner:
        experiment_name = "original"


class LeggedRobot:
    """Observe as legged_gym's A1, Anymal and Cassie do, and unitree_rl_gym's Go2. `ending` lists who falls next."""

    device, sim, NOISE = "cpu", None, 0.5

    def __init__(self, cfg):
        self.cfg, self.num_envs, self.num_actions = cfg, cfg.env.num_envs, cfg.env.num_actions
        self.gym, self.ending = Gym(self.num_envs, self.num_actions), []
        self.obs_buf, self.privileged_obs_buf = torch.zeros(self.num_envs, cfg.env.num_observations), None
        self.episode_length_buf, self.common_step_counter = torch.zeros(self.num_envs, dtype=torch.long), 0
        self._init_buffers()

    def _init_buffers(self):
        self.root_states, self.dof_state = self.gym.root_tensor, self.gym.dof_tensor
        self.dof_pos, self.dof_vel = self.dof_state.view(self.num_envs, -1, 2).unbind(2)
        self.base_quat = self.root_states[:, 3:7]
        self.gravity_vec = torch.tensor([0.0, 0, -1]).repeat(self.num_envs, 1)
        vars(self).update(base_sensors(self.root_states))
        self.commands, self.actions = torch.zeros(self.num_envs, 4), torch.zeros(self.num_envs, self.num_actions)
        self.default_dof_pos, self.measured_heights = torch.full((1, self.num_actions), 0.25), 0
        self.add_noise = self.cfg.noise.add_noise

    def reset(self):
        self.reset_idx(torch.arange(self.num_envs))
        return self.step(torch.zeros_like(self.actions))[:2]

    def step(self, actions):
        self.actions = actions.clone()
        for _ in range(self.cfg.control.decimation):
            self.gym.set_dof_actuation_force_tensor(self.sim, self._compute_torques(self.actions))
            self.gym.simulate(self.sim)
            self.gym.refresh_dof_state_tensor(self.sim)
        self.post_physics_step()
        self.obs_buf = self.obs_buf.clip(-1e6, 1e6)
        return self.obs_buf, self.privileged_obs_buf, self.rew_buf, self.reset_buf, {}

    def _compute_torques(self, actions):
        return actions

    def post_physics_step(self):
        self.gym.refresh_actor_root_state_tensor(self.sim)
        self.episode_length_buf += 1
        self.common_step_counter += 1
        for name, value in base_sensors(self.root_states).items():
            getattr(self, name)[:] = value
        self._post_physics_step_callback()
        self.rew_buf = self.dof_pos.sum(1) + self.base_lin_vel.sum(1)
        self.reset_buf = torch.tensor([index in self.ending for index in range(self.num_envs)])
        self.reset_idx(self.reset_buf.nonzero().flatten())
        self.compute_observations()

    def _post_physics_step_callback(self):
        self.commands[:] = -self.common_step_counter
        if self.cfg.terrain.measure_heights:
            self.measured_heights = self._get_heights()
        if self.cfg.domain_rand.push_robots and self.common_step_counter % 4 == 0:
            self.root_states[:, 7:9] = -7
            self.gym.set_actor_root_state_tensor(self.sim, self.root_states)

    def _get_heights(self):
        return ground(self.root_states[:, :1], self.base_quat)

    def reset_idx(self, env_ids):
        if len(env_ids):
            self.dof_pos[env_ids], self.dof_vel[env_ids] = 100.0 * env_ids[:, None] + torch.arange(self.num_actions), 0
            self.root_states[env_ids] = torch.tensor([0, 0, 0.5, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6])
            self.gym.set_dof_state_tensor_indexed(self.sim, self.dof_state, env_ids, len(env_ids))
            self.gym.set_actor_root_state_tensor_indexed(self.sim, self.root_states, env_ids, len(env_ids))
            self.episode_length_buf[env_ids] = 0

    def frame(self):
        parts = [2 * self.base_lin_vel, self.base_ang_vel / 4, self.projected_gravity, self.commands[:, :3]]
        parts += [*self.joints(), self.actions]
        if self.cfg.terrain.measure_heights:
            parts.append(5 * (self.root_states[:, 2:3] - 0.5 - self.measured_heights).clip(-1, 1))
        return torch.cat(parts, 1)

    def joints(self):
        return self.dof_pos - self.default_dof_pos, self.dof_vel / 16

    def noisy(self, frame):
        return frame + self.NOISE * torch.randn_like(frame) if self.add_noise else frame

    def compute_observations(self):
        self.obs_buf = self.noisy(self.frame())


def ground(x, quat):
    """Return the terrain's height at 187 points around each robot."""
    return (x + quat[:, 2:3]) * torch.linspace(-1, 1, 187)


class Anymal(LeggedRobot):
    """Compute torques in inference mode and without the base class, as the actuator network does."""

    def _init_buffers(self):
        super()._init_buffers()
        self.sea_input = torch.zeros_like(self.actions)

    def _compute_torques(self, actions):
        with torch.inference_mode():
            self.sea_input[:] = actions
            return self.sea_input * 1


class G1Robot(LeggedRobot):
    """Observe as G1, H1 and H1_2 do. The phase exists only after a step."""

    def _post_physics_step_callback(self):
        self.phase = self.episode_length_buf * 0.02 % 0.8 / 0.8
        super()._post_physics_step_callback()

    def frame(self):
        angle = 2 * math.pi * self.phase[:, None]
        return torch.cat((super().frame()[:, 3:], angle.sin(), angle.cos()), 1)

    def compute_observations(self):
        self.privileged_obs_buf = torch.cat((self.base_lin_vel, self.frame()), 1)
        super().compute_observations()


class XBotLFreeEnv(LeggedRobot):
    """Stack frames, oldest first, for the policy and the critic. Observe once before any step."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self.reset_idx(torch.arange(self.num_envs))
        self.compute_observations()

    def _init_buffers(self):
        super()._init_buffers()
        frames = self.cfg.env.frame_stack
        self.obs_history = deque([torch.zeros(self.num_envs, 47) for _ in range(frames)], frames)
        self.critic_history = deque([torch.zeros(self.num_envs, 50) for _ in range(3)], 3)

    def frame(self):
        angle = self.episode_length_buf[:, None] * 0.1
        self.command_input = torch.cat((angle.sin(), angle.cos(), self.commands[:, :3]), 1)
        return torch.cat((self.command_input, *self.joints(), self.actions, self.base_ang_vel, self.base_euler_xyz), 1)

    def compute_observations(self):
        self.critic_history.append(torch.cat((self.frame(), self.base_lin_vel), 1))
        self.obs_history.append(self.noisy(self.frame()))
        self.obs_buf, self.privileged_obs_buf = torch.cat([*self.obs_history], 1), torch.cat([*self.critic_history], 1)

    def reset_idx(self, env_ids):
        super().reset_idx(env_ids)
        for frame in (*self.obs_history, *self.critic_history):
            frame[env_ids] *= 0


A1RoughCfg = config("A1RoughCfg", heights=True, num_observations=235)
GO2RoughCfg = config("GO2RoughCfg", num_observations=48)
G1RoughCfg = config("G1RoughCfg", num_observations=47)
H1RoughCfg = config("H1RoughCfg", num_observations=41, num_actions=10)
XBotLCfg = config("XBotLCfg", 0.001, 10, domain_rand={"action_delay": 0.5}, num_observations=5 * 47, frame_stack=5)
A1RoughCfgPPO = G1RoughCfgPPO = XBotLCfgPPO = PPOConfig


class TaskRegistry(dict):
    def register(self, name, *task):
        self[name] = task

    def get_cfgs(self, name):
        _, cfg, train_cfg = self[name]
        cfg.seed = train_cfg.seed
        return cfg, train_cfg

    def make_env(self, name):
        return self[name][0](self.get_cfgs(name)[0])


def class_to_dict(value):
    """Convert every public attribute of anything that has attributes, methods included."""
    if isinstance(value, list):
        return [class_to_dict(item) for item in value]
    if not hasattr(value, "__dict__"):
        return value
    return {name: class_to_dict(getattr(value, name)) for name in dir(value) if name[0] != "_"}


def train(registry, name):
    """Reset, collect in inference mode and learn outside it. Return the environment and the actor."""
    env = registry.make_env(name)
    json.dumps(class_to_dict(env.cfg))  # Humanoid-Gym logs this
    actor = torch.nn.Sequential(torch.nn.Linear(env.obs_buf.shape[1], env.num_actions), torch.nn.Tanh())
    optimiser = torch.optim.SGD(actor.parameters(), 1e-6)
    env.reset()
    env.episode_length_buf = torch.randint_like(env.episode_length_buf, 1000)
    for _ in range(2):
        seen = torch.zeros(6, *env.obs_buf.shape)
        with torch.inference_mode():
            for index in range(len(seen)):
                env.ending = [index] if index % 2 else []
                seen[index] = env.step(actor(env.obs_buf))[0]
        actor(seen).square().mean().backward()
        optimiser.step()
    return env, actor


def play(registry, name, actor, path):
    """Edit the configuration, export the actor to `path`, and run it. Return the environment."""
    cfg, _ = registry.get_cfgs(name)
    cfg.env.num_envs, cfg.noise.add_noise, cfg.domain_rand.push_robots = 1, False, False
    env = registry.make_env(name)
    observation = env.obs_buf
    env.reset()
    torch.jit.script(copy.deepcopy(actor)).save(path)
    for _ in range(6):
        observation = env.step(actor(observation.detach()).detach())[0]
    return env
