"""Measure what replay adds to a step of mjlab's G1 task, with the action and five observations delayed, and the age."""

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
CASES = {  # the options for the observations; the action takes only `fused`
    "interpolated": {"interpolate": True},
    "interpolated, fused": {"interpolate": True, "fused": True},
    "at the physics step": {"physics_step": True},
    "at the physics step, fused": {"physics_step": True, "fused": True},
}


def make_env(num_envs, options=None):
    """Return the G1 environment, reset. With `options` it is delayed, and its physics steps only sample the terms."""
    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-G1")
    cfg.scene.num_envs = num_envs
    if options:
        timing = {"scale": (0.5, 2), "fused": options.get("fused", False)}
        cfg.actions["joint_pos"] = delay_action(cfg.actions["joint_pos"], PROFILE, "action", **timing)
        terms = cfg.observations["actor"].terms
        for name in SENSED:
            terms[name] = delay_observation(terms[name], PROFILE, "observation", **timing | options)
        cfg.observations["critic"].terms["age"] = ObservationTermCfg(func=age, params={"channel": "action"})
    with contextlib.redirect_stdout(io.StringIO()):
        env = ManagerBasedRlEnv(cfg, DEVICE)
    env.reset()
    if options and options.get("physics_step"):
        env.sim.step._step = lambda: None
    return env


def timed(work):
    """Return the seconds that `work()` takes, including a GPU's part."""
    start = time.perf_counter()
    work()
    if DEVICE != "cpu":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def terms_only(env, action, sampled=False):
    """Run only the action and observation terms of a step, with a reset. Whole steps vary by more than replay adds."""
    env.action_manager.process_action(action)
    for _ in range(env.cfg.decimation):
        env._sim_step_counter += 1
        env.action_manager.apply_action()
        if sampled:
            env.sim.step()
    for manager in (env.observation_manager, env.action_manager):
        manager.reset(torch.zeros(1, dtype=torch.long, device=DEVICE))
    env.observation_manager.compute(update_history=True)


def measure(plain, name):
    """Print and return the share of a step that replay adds in one case."""
    delayed, sampled = make_env(plain.num_envs, CASES[name]), "physics_step" in CASES[name]
    action = torch.zeros(plain.num_envs, plain.action_manager.total_action_dim, device=DEVICE)
    turns = [
        (
            timed(lambda: plain.step(action)),
            timed(lambda: terms_only(plain, action)),
            timed(lambda: terms_only(delayed, action, sampled)),
        )
        for _ in range(15)
    ]
    step, without, with_delays = map(statistics.median, zip(*turns))
    times = f"a step {step * 1e3:.0f} ms, replay {(with_delays - without) * 1e3:.2f} ms"
    print(f"{plain.num_envs} robots on {DEVICE}, {name}: {times}")
    return (with_delays - without) / step


if __name__ == "__main__":
    print(__doc__)
    targets = Targets()
    for count in (64, 512) if DEVICE == "cpu" else (4096,):
        undelayed = make_env(count)
        for case, case_options in CASES.items():
            share = measure(undelayed, case)
            if DEVICE == "cpu" or case_options.get("fused"):  # on a GPU, the target is for the fused path
                targets.at_most("the share that is added", share, 0.02)
    targets.exit()
