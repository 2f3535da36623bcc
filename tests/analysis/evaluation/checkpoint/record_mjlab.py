"""Write mjlab_go1.json: mjlab's metadata, and its states and joint targets under a linear policy. It takes a minute."""

import json
from pathlib import Path


def go1_config():
    """Return mjlab's Go1 velocity task without noise, and with some scales, clips and histories."""
    import mjlab.tasks  # noqa: F401
    from mjlab.tasks.registry import load_env_cfg

    config = load_env_cfg("Mjlab-Velocity-Flat-Unitree-Go1", play=True)
    config.scene.num_envs = 1
    del config.events["encoder_bias"]
    terms = config.observations["actor"].terms
    terms["joint_vel"].scale, terms["joint_vel"].clip, terms["command"].scale = 0.05, (-2.0, 2.0), (2.0, 2.0, 0.25)
    terms["base_ang_vel"].history_length, terms["joint_pos"].history_length = 3, 2
    return config


def record():
    import torch
    from checkpoints import weights_for
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.rl.exporter_utils import get_base_metadata

    env, steps = ManagerBasedRlEnv(go1_config(), device="cpu"), []
    observation = env.reset(seed=0)[0]["actor"]
    for _ in range(5):
        step = {
            "qpos": env.sim.data.qpos,
            "qvel": env.sim.data.qvel,
            "command": env.command_manager.get_command("twist"),
        }
        steps.append({key: [round(one, 6) for one in value[0].tolist()] for key, value in step.items()})
        observation = env.step(observation @ torch.from_numpy(weights_for(observation.shape[1], 12)))[0]["actor"]
        steps[-1]["targets"] = [round(one, 6) for one in env.scene["robot"].data.joint_pos_target[0].tolist()]
    model = env.sim.mj_model
    return {
        "metadata": get_base_metadata(env, "local"),
        "inputs": observation.shape[1],
        "armature": model.dof_armature.tolist(),
        "torque_limits": model.actuator_forcerange[model.actuator_trnid[:, 0].argsort(), 1].tolist(),
        "steps": steps,
    }


if __name__ == "__main__":
    Path(__file__).with_name("mjlab_go1.json").write_text(json.dumps(record()) + "\n")
