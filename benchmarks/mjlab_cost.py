"""What replay adds to a step of mjlab's G1 task: its action and five observations delayed, and the age observed."""

import contextlib
import io
import statistics
import time
from pathlib import Path

import torch
from harness import Targets
from mjlab.envs import ManagerBasedRlEnv
from mjlab.managers import ObservationTermCfg
from mjlab.tasks.registry import load_env_cfg

from truelag.injectors.mjlab import age, delay_action, delay_observation

PROFILE = Path(__file__).parents[1] / "configs" / "profiles" / "wifi-like.json"
SENSED = ("base_lin_vel", "base_ang_vel", "projected_gravity", "joint_pos", "joint_vel")
DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"


def make(num_envs, delayed):
    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-G1")
    cfg.scene.num_envs = num_envs
    if delayed:
        cfg.actions["joint_pos"] = delay_action(cfg.actions["joint_pos"], PROFILE, "action", scale=(0.5, 2))
        terms = cfg.observations["actor"].terms
        for name in SENSED:
            terms[name] = delay_observation(terms[name], PROFILE, "observation", scale=(0.5, 2), interpolate=True)
        cfg.observations["critic"].terms["age"] = ObservationTermCfg(func=age, params={"channel": "action"})
    with contextlib.redirect_stdout(io.StringIO()):
        env = ManagerBasedRlEnv(cfg, DEVICE)
    env.reset()
    return env


def timed(work):
    began = time.perf_counter()
    work()
    if DEVICE != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def terms_only(env, action):
    """All of a step that the terms have a part in, with a reset. Two whole steps differ by more than that."""
    env.action_manager.process_action(action)
    for _ in range(env.cfg.decimation):
        env._sim_step_counter += 1
        env.action_manager.apply_action()
    for manager in (env.observation_manager, env.action_manager):
        manager.reset(torch.zeros(1, dtype=torch.long, device=DEVICE))
    env.observation_manager.compute(update_history=True)


def measure(num_envs):
    plain, delayed = make(num_envs, False), make(num_envs, True)
    action = torch.zeros(num_envs, plain.action_manager.total_action_dim, device=DEVICE)
    turns = [
        (
            timed(lambda: plain.step(action)),
            *(timed(lambda env=env: terms_only(env, action)) for env in (plain, delayed)),
        )
        for _ in range(15)
    ]
    step, without, with_delays = map(statistics.median, zip(*turns))
    print(f"{num_envs} robots on {DEVICE}: a step {step * 1e3:.0f} ms, replay {(with_delays - without) * 1e3:.2f} ms")
    return (with_delays - without) / step


if __name__ == "__main__":
    print(__doc__)
    targets = Targets()
    for count in (64, 512) if DEVICE == "cpu" else (4096,):
        targets.at_most("the share that is added", measure(count), 0.02)
    targets.exit()
