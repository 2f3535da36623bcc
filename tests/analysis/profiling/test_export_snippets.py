"""Run the code that `truelag export` recommends in the real simulators, and measure the delays that it gives.

Isaac Lab and legged_gym need other processes: in_isaaclab.py and in_legged_gym.py, in tests/injectors, run theirs.
"""

import numpy as np
import pytest
from simulators import OLD_XLA_EMITTERS, compile_kernels_quickly
from support import cli_json

from truelag import Profile

OBSERVATION_S, ACTION_S = 0.03, 0.011
SENSORS = ("base_ang_vel", "projected_gravity", "joint_pos", "joint_vel")


@pytest.fixture(scope="module")
def advice(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("snippets"), "observation")


def exported(folder, observation, *arguments):
    """Return the recommendation for a link with one short stall in an hour, and 8 ms of inference."""
    path, action = folder / "lab.json", np.full(36_000, ACTION_S)
    action[5000] = 0.09
    Profile.from_delays({observation: np.full(36_000, OBSERVATION_S), "action": action}, period=0.1).save(path)
    found = cli_json("export", path, "--inference", "8ms", *arguments)["recommendation"]
    assert found["replay_options"]["focus"] > 0
    assert found["replay_options"]["offset"][0] >= 0.008 / 2
    return found


def run(advice, simulator, **names):
    exec(advice["simulators"][simulator]["replay"], names)
    return names


def check_delays(advice, measured_s, recorded_s, step_s=0.0):
    """Check that episodes differ, and that each has the recorded delay plus an offset, rounded up to a step."""
    low, high = advice["replay_options"]["offset"]
    added_s = np.asarray(measured_s) - recorded_s
    assert low - 1e-4 <= added_s.min() < added_s.max() <= high + step_s + 1e-4


def check_range(advice, measured_s, step_s):
    """Check that delays reach both ends of the recommended range, to within a step."""
    assert [np.min(measured_s), np.max(measured_s)] == pytest.approx(advice["range_s"], abs=step_s)


def slider(mujoco, actuator):
    body = '<worldbody><body><joint name="j" type="slide" axis="1 0 0"/><geom size="1"/></body></worldbody>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{body}<actuator>{actuator}</actuator></mujoco>")
    return model, mujoco.MjData(model)


def test_mujoco_replays(advice, extra):
    mujoco, seen = extra("mujoco"), []
    model, data = slider(mujoco, '<motor joint="j" gear="0"/>')

    def policy(readings):
        seen.append(data.time - readings["state"][0])
        return [data.time]

    stepper, observations, actions = run(advice, "mujoco", model=model, data=data, policy=policy)["stepper"], [], []
    for _ in range(10):
        mujoco.mj_resetData(model, data)
        stepper.reset()
        data.qvel[0], ages = 1, []  # so that the position is the time
        for _ in range(100):
            now = data.time
            stepper.step()
            ages.append(now - data.ctrl[0])
        observations.append(seen[-1])
        actions.append(min(ages[50:]))
    check_delays(advice, observations, OBSERVATION_S, 0.002)
    check_delays(advice, actions, ACTION_S, 0.002)


def test_mujocos_own_delay_takes_the_range(advice, extra):
    mujoco, (actuator, draw) = extra("mujoco"), advice["simulators"]["mujoco"]["built_in"]["usage"].splitlines()
    model, data = slider(mujoco, actuator.replace("...", 'joint="j" kp="1"'))
    np.random.seed(0)
    delays = []
    for _ in range(200):
        mujoco.mj_resetData(model, data)
        exec(draw, {"model": model, "np": np})
        for count in range(100):
            data.ctrl[0], data.qpos[0] = count, 0
            mujoco.mj_step(model, data)
        delays.append((count - data.actuator_force[0]) * 0.002)
    check_range(advice, delays, 0.0021)


def test_gymnasium_replays(advice, extra):
    env = run(advice, "gymnasium", env=extra("gymnasium").make("Pendulum-v1"))["env"]
    infos = []
    for seed in range(10):
        env.reset(seed=seed)
        infos.append([env.step(np.zeros(1, dtype=np.float32)) for _ in range(5)][-1][-1])
    check_delays(advice, [info["observation_age"] for info in infos], OBSERVATION_S)
    check_delays(advice, [info["action_age"] for info in infos], ACTION_S)


def test_jax_replays(advice, extra):
    jax, made = extra("jax"), run(advice, "jax", physics_dt=0.004, decimation=5)

    def mean_ages(line):
        def step(state, time):
            state, arrived = line.step(state, time)
            return state, time - arrived

        ages = jax.vmap(lambda env: jax.lax.scan(step, line.init(0.0, env), np.arange(50) * 0.004)[1])(np.arange(20))
        return ages[:, 25:].mean(1)

    check_delays(advice, mean_ages(made["observation_line"]), OBSERVATION_S, 0.004)
    check_delays(advice, mean_ages(made["action_line"]), ACTION_S + 0.008)  # held for 0 to 4 steps, and not rounded


def test_playground_replays(advice, extra):
    jax, overrides = extra("jax"), {"impl": "jax", "sim_dt": 0.005, "ctrl_dt": 0.02}
    env = extra("mujoco_playground").registry.load("CartpoleSwingup", config_overrides=overrides)
    env = run(advice, "playground", env=env)["env"]

    def last_info(key):
        return jax.lax.fori_loop(0, 5, lambda _, state: env.step(state, np.zeros(1)), env.reset(key)).info

    compiled = jax.jit(jax.vmap(last_info), compiler_options={"xla_backend_optimization_level": 0, **OLD_XLA_EMITTERS})
    info = compiled(jax.random.split(jax.random.PRNGKey(0), 10))
    check_delays(advice, info["observation_age"], OBSERVATION_S, 0.005)
    check_delays(advice, info["action_age"], ACTION_S, 0.02)  # at the end of a policy step


@pytest.mark.timeout(900)  # Warp compiles its kernels at the first start
@pytest.mark.parametrize("is_chosen", [False, True])
def test_mjlabs_g1_task_replays(advice, extra, torch, tmp_path, is_chosen):
    extra("mjlab")
    if is_chosen:  # delay_task would not take this channel, so the code delays single terms
        advice = exported(tmp_path, "imu", "--format", "mjlab", "--dt", "20ms", "--channel", "imu", "--observation")
    from mjlab.envs import ManagerBasedRlEnv
    from mjlab.tasks.registry import load_env_cfg

    from truelag.injectors.mjlab import age

    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-G1")
    cfg.scene.num_envs, cfg.terminations, cfg.curriculum = 3, {"time_out": cfg.terminations["time_out"]}, {}
    run(advice, "mjlab", cfg=cfg)
    terms = {group: cfg.observations[group].terms for group in ("actor", "critic")}
    assert [[name for name, one in terms[group].items() if "replay" in one.params] for group in terms] == [
        [*SENSORS] if is_chosen else ["base_lin_vel", *SENSORS],
        [],
    ]
    compile_kernels_quickly()
    env = ManagerBasedRlEnv(cfg, "cpu")
    env.reset()
    for _ in range(5):
        env.step(torch.zeros(3, env.action_manager.total_action_dim))
    check_delays(advice, age(env, advice["channels"]["observation"]).numpy(), OBSERVATION_S, 0.005)
    low, high = advice["replay_options"]["offset"]
    added_s = age(env, "action") - ACTION_S  # at the end of a policy step, which the action may be older by
    assert low <= added_s.min() <= added_s.max() < high + 0.02
    env.close()


def test_mjlabs_own_delay_keeps_one_lag_from_the_range_for_each_episode(advice, extra, torch):
    usage = advice["simulators"]["mjlab"]["built_in"]["usage"]
    cfg = eval(usage.replace("...", 'target_names_expr=(".*",), stiffness=1, damping=1'), vars(extra("mjlab.actuator")))
    actuator = cfg.build(None, [0], ["knee"])
    actuator._init_delay_buffer(2000, "cpu")
    buffer = actuator._delay_buffer

    def episode():
        actuator.reset(torch.arange(2000))
        lags = np.array([buffer.append(torch.full((2000,), k)) or (k - buffer.compute()).numpy() for k in range(80)])
        assert (lags[40:] == lags[-1]).all()
        return lags[-1]

    first, second = episode(), episode()
    check_range(advice, first * 0.005, 0.005)
    assert (first != second).any()
