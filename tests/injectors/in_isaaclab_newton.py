"""Run the recipe through Isaac Lab 3.0's own commands, on real Newton physics. test_isaaclab.py runs this script.

The task is Isaac Lab's cart-pole, since the G1's model must be downloaded. Its actuators are explicit, so Newton takes
all physics steps in one call unless it is told otherwise. The script writes in the working directory.
"""

import contextlib
import io
import shlex
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import torch
from isaaclab.actuators import IdealPDActuatorCfg
from isaaclab.envs import ManagerBasedRLEnv
from isaaclab.managers import ObservationTermCfg
from isaaclab.utils import configclass
from isaaclab_newton.physics import FeatherstoneSolverCfg, NewtonCfg
from isaaclab_rl import entrypoints
from isaaclab_rl.entrypoints.backends import play_rsl_rl
from isaaclab_tasks.core.cartpole.cartpole_manager_env_cfg import CartpoleEnvCfg
from recipes import blocks

from truelag import Profile, TruelagWarning
from truelag.injectors.isaaclab import delay_action, delay_observation, delay_task

COMMANDS = {"train": entrypoints.run_train_cli, "play": entrypoints.run_play_cli, "leapp": entrypoints.run_export_cli}
DELAYED = "Isaac-G1-Delayed"


@configclass
class Cartpole(CartpoleEnvCfg):
    def __post_init__(self):
        super().__post_init__()
        self.decimation, self.sim.dt, self.sim.device, self.scene.num_envs, self.seed = 4, 0.005, "cpu", 3, 1
        self.sim.physics = NewtonCfg(solver_cfg=FeatherstoneSolverCfg())
        self.scene.ground = self.scene.distant_light = None
        self.scene.robot.spawn.usd_path = str(Path(__file__).with_name("cartpole.usda"))
        motors = IdealPDActuatorCfg(joint_names_expr=[".*"], stiffness=3.0, damping=1.0, actuator_effort_limit=400.0)
        self.scene.robot.actuators = {"all": motors}
        self.observations.policy.joint_vel_rel.history_length = 2
        self.observations.policy.last = ObservationTermCfg(func="isaaclab.envs.mdp.observations:last_action")


def positions(cfg, pushes):
    """Return what the policy sees of the joints' positions after each step."""
    env = ManagerBasedRLEnv(cfg)
    env.reset()
    seen = [env.step(torch.full((3, 1), push))[0]["policy"][:, :2].clone() for push in pushes]
    env.close()
    return torch.stack(seen)


def check_true_states():
    """Compare with a task that has no delay, takes one physics step in each policy step, and is pushed late."""
    pushes = [0.1, 0.5, -0.4, 0.3, 0.0]
    fine = Cartpole()
    fine.decimation = 1
    each_step = torch.tensor(pushes).repeat_interleave(4).tolist()
    states = positions(fine, each_step[:1] * 2 + each_step)  # after physics steps 1, 2, ... with actions 10 ms late
    assert (states.diff(dim=0) != 0).all()

    by_terms = Cartpole()
    by_terms.actions.joint_effort = delay_action(by_terms.actions.joint_effort, "lab.json", "action")
    policy = by_terms.observations.policy
    policy.joint_pos_rel = delay_observation(policy.joint_pos_rel, "lab.json", "observation", physics_step=True)
    for cfg in (by_terms, delay_task(Cartpole(), "lab.json", scale=1.0, offset=0.0)):
        assert torch.equal(positions(cfg, pushes), states[2:20:4])  # 5 ms before each policy step


def run(line, task, *more):
    """Run a command of the recipe, and return what it printed."""
    _, command, *arguments = (word for word in shlex.split(line.replace(DELAYED, task)) if word != "export")
    with contextlib.redirect_stdout(io.StringIO()) as text:
        status = COMMANDS[command]([*arguments, *more, "--device", "cpu", "agent.device=cpu"])
    assert status == 0, text.getvalue()
    return text.getvalue()


def check_the_commands():
    """Train with delay. Then export that checkpoint from the delayed task and from the plain one."""
    made = {"__name__": __name__, "configclass": configclass, "G1FlatEnvCfg": Cartpole}
    exec(blocks("Isaac Lab", "python")[0], made)
    tasks = {DELAYED: made["DelayedEnvCfg"], "Plain": Cartpole}
    for task, cfg in tasks.items():
        kwargs = {**gym.spec("Isaac-Cartpole").kwargs, "env_cfg_entry_point": cfg}
        gym.register(task, "isaaclab.envs:ManagerBasedRLEnv", disable_env_checker=True, kwargs=kwargs)
    train, play, export = blocks("Isaac Lab", "bash")[0].splitlines()

    for task in tasks:
        printed = run(train, task, "--max_iterations", "1", "--run_name", task)
        assert ("Newton takes one physics step in each call" in printed) == (task == DELAYED)
    (folder,), (plain,) = (Path("logs").glob(f"rsl_rl/cartpole/*_{task}") for task in tasks)
    assert "truelag.injectors.isaaclab:start_delays" in (folder / "params/env.yaml").read_text()
    descriptors = [(one / "io_descriptors/IO_descriptors.yaml").read_text() for one in (folder, plain)]
    assert "joint_vel_rel" in descriptors[0]
    assert descriptors[0] == descriptors[1]

    checkpoint = ("--checkpoint", str(folder / "model_0.pt"))
    play_rsl_rl.run_playback = lambda step, **_: torch.inference_mode()(step)()  # it would run until interrupted
    played = []
    for task in tasks:
        run(play, task, *checkpoint)
        script = torch.jit.load(folder / "exported/policy.pt")
        played.append(((folder / "exported/policy.onnx").read_bytes(), script.code, script(torch.ones(1, 7)).tolist()))
        shutil.rmtree(folder / "exported")
    assert played[0] == played[1]

    traced = []
    for task in tasks:
        gym.spec(task).id = "policy"  # LEAPP names its files and tensors after the task
        names = ("--export_task_name", "policy", "--export_save_path", task)
        run(export, task, *checkpoint, *names, "--disable_graph_visualization")
        traced.append([Path(task, f"policy/policy.{suffix}").read_bytes() for suffix in ("yaml", "onnx")])
    assert b"state:robot:joint_vel" in traced[0][0]
    assert traced[0] == traced[1]


if __name__ == "__main__":
    warnings.filterwarnings("error", category=TruelagWarning)
    Profile.from_delays({"observation": [0.005], "action": [0.01]}, period=1).save("lab.json")
    check_true_states()
    check_the_commands()
    print("All is well.")
