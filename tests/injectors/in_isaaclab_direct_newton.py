"""Check the direct workflow's recipe on Isaac Lab 3.0 and Newton, with no mocks. test_isaaclab_direct.py runs this.

Isaac Lab's cart-pole is on a server, so cartpole.usda takes its place. Featherstone's solver compiles fastest.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import yaml
from recipes import blocks

from truelag import Profile, TruelagError

warnings.filterwarnings("ignore", category=DeprecationWarning)

Path("my_tasks").mkdir()
for name, code in zip(("delayed_env", "delayed_env_cfg", "__init__"), blocks("Isaac Lab's direct workflow", "python")):
    Path("my_tasks", f"{name}.py").write_text(code)
sys.path.insert(0, str(Path.cwd()))

import gymnasium as gym  # noqa: E402
from isaaclab.actuators import IdealPDActuatorCfg  # noqa: E402
from isaaclab.utils import configclass  # noqa: E402
from isaaclab_newton.physics import FeatherstoneSolverCfg, NewtonCfg  # noqa: E402
from isaaclab_rl.entrypoints import run_export_cli, run_play_cli, run_train_cli  # noqa: E402
from leapp import annotate  # noqa: E402
from my_tasks.delayed_env import CartpoleEnv, DelayedEnv, ReplayTimingMixin  # noqa: E402
from my_tasks.delayed_env_cfg import DelayedEnvCfg  # noqa: E402

DT, DECIMATION = 0.005, 4


@configclass
class LocalCfg(DelayedEnvCfg):
    """Give the cart an explicit actuator, with which Newton takes all physics steps of a policy step in one call."""

    def __post_init__(self):
        self.seed, self.decimation, self.scene.num_envs = 1, DECIMATION, 3
        self.sim.dt, self.sim.device, self.sim.physics = DT, "cpu", NewtonCfg(solver_cfg=FeatherstoneSolverCfg())
        self.scene.ground = self.scene.light = None
        self.scene.cartpole.spawn.usd_path = str(Path(__file__).with_name("cartpole.usda"))
        self.scene.cartpole.actuators = {"all": IdealPDActuatorCfg(joint_names_expr=[".*"], stiffness=0.0, damping=0.0)}


class EarlyTarget(CartpoleEnv):
    """Set the target as 3.0's ant and humanoid do."""

    def _pre_physics_step(self, actions):
        self.cartpole.actuators.target_command.set_effort_index(value=100 * actions, joint_ids=self._cart_dof_idx)

    def _apply_action(self):
        pass


class EarlyForce(EarlyTarget):
    def _pre_physics_step(self, actions):
        self.cartpole.permanent_wrench_composer.set_forces_and_torques_index(forces=actions[..., None].repeat(1, 3, 3))


class Annotated(CartpoleEnv):
    """Mark the policy's inputs and outputs, as a direct task must for LEAPP."""

    def _get_observations(self):
        return {"policy": 2 * annotate.input_tensors(self.spec.id, {"state": super()._get_observations()["policy"]})}

    def _apply_action(self):
        annotate.output_tensors(self.spec.id, {"effort": self.actions}, export_with="onnx-torchscript")
        super()._apply_action()


class DelayedAnnotated(ReplayTimingMixin, Annotated):
    def _get_robot_observations(self):
        return 2 * DelayedEnv._get_robot_observations(self)


def delays(action, observation):
    return Profile.from_delays({"action": [action], "observation": [observation]}, period=DT * DECIMATION)


def run(task, profile, steps=8):
    """Push with 10 N more in each policy step. Return the observations, and the true state after each physics step."""
    cfg = LocalCfg()
    cfg.timing["profile"] = profile
    env = task(cfg)
    try:
        observed, true, update = [env.reset()[0]["policy"]], [DelayedEnv._get_robot_observations(env)], env.scene.update
        env.scene.update = lambda dt: (update(dt), true.append(DelayedEnv._get_robot_observations(env)))
        observed += [env.step(torch.full((3, 1), 0.1 * step))[0]["policy"] for step in range(steps)]
    finally:
        env.close()
    return torch.stack(observed), torch.stack(true)


def check_no_delay_changes_nothing():
    plain, states = run(CartpoleEnv, None)
    assert len(states) == 1 + 8, "Newton no longer takes a policy step in one call"
    assert torch.equal(run(DelayedEnv, delays(0, 0))[0], plain)


def check_the_joint_and_the_policy_meet_the_delays(task):
    observed, true = run(task, delays(0.012, 0.005))
    force = 2 * true[:, :, 2].diff(dim=0) / DT  # the cart and the pole weigh 2 kg
    expected = [10.0 * (max(step - 3, 0) // DECIMATION) for step in range(8 * DECIMATION)]  # 12 ms, rounded up to 15
    np.testing.assert_allclose(force, np.tile(expected, (3, 1)).T, atol=0.01)
    assert torch.equal(observed[1:], true[DECIMATION - 1 :: DECIMATION])


def check_train_play_and_export():
    delays(0.1, 0.1).save("other.json")
    for task, env in {"Local": DelayedEnv, "Plain": CartpoleEnv, "Traced": DelayedAnnotated, "Bare": Annotated}.items():
        kwargs = {**gym.spec("Cartpole-Delayed").kwargs, "env_cfg_entry_point": LocalCfg}
        gym.register(task, entry_point=env, disable_env_checker=True, kwargs=kwargs)
    ages, step = [], DelayedEnv.step

    def step_until_interrupted(env, action):
        result = step(env, action)
        ages.append(env.age("observation").max().item())
        if len(ages) == 30:
            raise KeyboardInterrupt
        return result

    def interrupt(env, action):
        raise KeyboardInterrupt

    common = ["--rl_library", "rsl_rl", "--device", "cpu", "agent.device=cpu", "env.timing.profile=other.json"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DelayedEnv, "step", step_until_interrupted)
        run_train_cli([*common, "--task", "Local", "--max_iterations", "1", "hydra.run.dir=hydra"])
        (folder,) = Path("logs").glob("rsl_rl/*/*")
        dumped = yaml.load((folder / "params/env.yaml").read_text(), yaml.UnsafeLoader)["timing"]
        assert dumped == {**LocalCfg().timing, "profile": "other.json"}
        assert max(ages) == pytest.approx(0.1)

        ages[:] = [0] * 20
        run_play_cli([*common, "--task", "Local", "--num_envs", "3"])
        assert max(ages) == pytest.approx(0.1)
        exported = (folder / "exported").rename(folder / "delayed")
        patch.setattr(CartpoleEnv, "step", interrupt)
        run_play_cli([*common, "--task", "Plain", "--num_envs", "3"])
    state = np.float32([[0.1, 0.2, 0.3, 0.4]])
    assert infer(exported / "policy.onnx", state) == infer(folder / "exported/policy.onnx", state)

    for task in ("Traced", "Bare"):
        run_export_cli([*common, "--task", task, "--export_save_path", "leapp", "--disable_graph_visualization"])
    effort = infer("leapp/Traced/Traced.onnx", state)
    assert effort == infer("leapp/Bare/Bare.onnx", state)
    assert effort == pytest.approx(100 * infer(exported / "policy.onnx", 2 * state), rel=1e-4)


def infer(path, state):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: state})[0].item()


check_no_delay_changes_nothing()
check_the_joint_and_the_policy_meet_the_delays(DelayedEnv)
sampling = {"_get_robot_observations": DelayedEnv._get_robot_observations}
check_the_joint_and_the_policy_meet_the_delays(type("Early", (ReplayTimingMixin, EarlyTarget), sampling))
with pytest.raises(TruelagError, match="calls set_forces_and_torques_index in _pre_physics_step"):
    run(type("Pushed", (ReplayTimingMixin, EarlyForce), sampling), delays(0, 0))
check_train_play_and_export()
print("All is well.")
