"""Run mjlab's own `train` and `play` on the manual's recipe. test_mjlab_commands.py runs this in the recipe's folder.

The commands share one process, to import mjlab once. Only `play`'s viewer is replaced, by one that takes a few steps.
For each command, seen.json gets the warnings and the ages of the action and the observations after each step.
"""

import json
import shlex
import sys
import warnings
from pathlib import Path

import mjlab.envs
from mjlab.managers import CurriculumTermCfg
from mjlab.scripts import play, train
from mjlab.tasks.registry import load_env_cfg, load_rl_cfg, load_runner_cls, register_mjlab_task
from recipes import blocks

from truelag import Profile, TruelagWarning
from truelag.injectors.mjlab import age, delay_task, ramp

G1 = "Mjlab-Velocity-Flat-Unitree-G1"
STEPS = 4  # in an iteration
SHORT = f"--agent.max-iterations 1 --agent.num-steps-per-env {STEPS} --agent.logger tensorboard --gpu-ids None"
seen, ages = {}, []


class Viewer:
    def __init__(self, env, policy, **_):
        self.env, self.policy = env, policy

    def run(self):
        for _ in range(STEPS):
            self.env.step(self.policy(self.env.get_observations()).detach())


def step_and_note_ages(env, action, step=mjlab.envs.ManagerBasedRlEnv.step):
    result = step(env, action)
    if hasattr(env.cfg.actions["joint_pos"], "replay"):
        ages.append([age(env, channel).flatten().tolist() for channel in ("action", "observation")])
    return result


def run(name, command, task=None):
    """Run a line of the manual with two robots, for a few steps."""
    if task:
        command = command.replace(f"{G1}-Delayed", task)
    if command.startswith("train"):
        command = f"{command.replace('4096', '2')} {SHORT} --agent.run-name {name}"
    else:
        (checkpoint,) = Path().glob("logs/rsl_rl/g1_velocity/*_resumed/model_*.pt")
        command = command.replace("RUN/model_1000.pt", str(checkpoint))
    sys.argv = shlex.split(command)
    ages.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        {"train": train, "play": play}[sys.argv[0]].main()
    seen[name] = {
        "ages": list(ages),
        "warnings": [str(one.message) for one in caught if one.category is TruelagWarning],
    }


def register(name, profile, ramp_steps=None):
    cfg = delay_task(load_env_cfg(G1), profile, offset=0)
    if ramp_steps:
        cfg.curriculum["timing"] = CurriculumTermCfg(func=ramp, params={"steps": ramp_steps})
    register_mjlab_task(name, cfg, cfg, load_rl_cfg(G1), load_runner_cls(G1))


if __name__ == "__main__":
    mjlab.envs.ManagerBasedRlEnv.step, play.ViserPlayViewer, play.NativeMujocoViewer = (
        step_and_note_ages,
        Viewer,
        Viewer,
    )
    register("Instant", Profile.from_delays({"action": [0], "observation": [0]}, period=1))
    register("Ramp", "lab.json", ramp_steps=4 * STEPS)
    start, resume, watch = blocks("mjlab", "sh")[0].splitlines()
    run("plain", start, G1)
    run("instant", start, "Instant")
    run("ramp", start, "Ramp")
    run("resumed", resume)
    run("played", watch)
    run("played_half_way", watch, "Ramp")
    Path("seen.json").write_text(json.dumps(seen))
