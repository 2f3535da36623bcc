"""Check the adapter in mjlab's own G1 task, on the CPU."""

import dataclasses
import pickle

import numpy as np
import pytest
from simulators import compile_kernels_quickly
from support import ROOT

from truelag import Profile, TruelagError, TruelagWarning

RELEASED = ROOT / "tests/released/injectors/0.1.0"
SENSED = ("base_lin_vel", "base_ang_vel", "projected_gravity", "joint_pos", "joint_vel")
pytestmark = pytest.mark.timeout(900)  # Warp compiles its kernels at the first start


@pytest.fixture(scope="module")
def adapter(extra):
    extra("mjlab")
    from truelag.injectors import mjlab

    return mjlab


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    path = tmp_path_factory.mktemp("mjlab") / "lab.json"
    steady = {"action": [0.012], "observation": [0.04], "fine": [0.005], "short": [0.002], "none": [0]}
    random = np.random.default_rng(0)
    jittery = np.where(random.random(500) < 0.2, np.nan, random.uniform(0, 0.04, 500))
    Profile.from_delays({**steady, "jittery": jittery}, period=0.005).save(path)
    return path


def steps_so_far(env):
    return env.episode_length_buf[:, None].float() * 0 + env.common_step_counter


def physics_steps_so_far(env):
    return env.episode_length_buf[:, None].float() * 0 + env._sim_step_counter


def episode_time(env):
    return env.sim.data.time[:, None]


def sampled_terms(adapter, profile, actor):
    """Return terms that are sampled at each physics step, and some to compare them with."""
    from mjlab.managers import ObservationTermCfg

    def sampled(term, channel, **options):
        return adapter.delay_observation(term, profile, channel, physics_step=True, **options)

    counter = ObservationTermCfg(func=physics_steps_so_far)
    sensed = {name: dataclasses.replace(actor[name], noise=None) for name in SENSED}
    sensed["joint_pos"] = dataclasses.replace(sensed["joint_pos"], params={})  # without the encoders' bias
    return {
        "age first": ObservationTermCfg(func=adapter.age, params={"channel": "jittery"}),
        **{channel: sampled(counter, channel) for channel in ("none", "short", "fine", "action", "jittery")},
        **{name: sampled(term, "jittery") for name, term in sensed.items()},
        **{f"{name} at once": sampled(term, "none") for name, term in sensed.items()},
        **{f"{name} undelayed": term for name, term in sensed.items()},
        "fused": sampled(sensed["joint_vel"], "jittery", fused=True),
        "time": sampled(ObservationTermCfg(func=episode_time), "jittery"),
        "age": ObservationTermCfg(func=adapter.age, params={"channel": "jittery"}),
    }


@pytest.fixture(scope="module")
def cfg(adapter, profile):
    from mjlab.managers import ObservationGroupCfg, ObservationTermCfg
    from mjlab.tasks.registry import load_env_cfg

    cfg = load_env_cfg("Mjlab-Velocity-Flat-Unitree-G1")
    cfg.scene.num_envs, cfg.terminations, cfg.curriculum = 3, {"time_out": cfg.terminations["time_out"]}, {}
    cfg.actions["joint_pos"] = adapter.delay_action(cfg.actions["joint_pos"], profile, "action")
    actor, counter = cfg.observations["actor"].terms, ObservationTermCfg(func=steps_so_far)
    cfg.events["push_robot"].interval_range_s = (0.04, 0.1)
    cfg.observations["sampled"] = ObservationGroupCfg(sampled_terms(adapter, profile, actor), concatenate_terms=False)
    plain = dataclasses.replace(actor["joint_vel"], noise=None)
    actor["joint_pos"] = adapter.delay_observation(actor["joint_pos"], profile, "observation")
    terms = {
        "counter": adapter.delay_observation(counter, profile, "observation"),
        "blended": adapter.delay_observation(counter, profile, "fine", interpolate=True),
        "speeds": plain,
        "late_speeds": adapter.delay_observation(plain, profile, "observation"),
        **{name: ObservationTermCfg(func=adapter.age, params={"channel": name}) for name in ("action", "observation")},
    }
    stored = pickle.loads((RELEASED / "mjlab.pickle").read_bytes())
    terms |= {"stored_speeds": stored["observation"], "stored_age": stored["age"]}
    cfg.observations["probe"] = ObservationGroupCfg(terms, concatenate_terms=False)
    return cfg


@pytest.fixture(scope="module")
def env(cfg):
    from mjlab.envs import ManagerBasedRlEnv

    compile_kernels_quickly()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(RELEASED)  # the stored terms name their profile by a relative path
        env = ManagerBasedRlEnv(cfg, "cpu")
    yield env
    env.close()


def step(env, torch, count=0):
    return env.step(torch.full((3, env.action_manager.total_action_dim), count / 100))[0]["probe"]


def test_a_counter_reaches_the_actuators_three_physics_steps_late(env, torch, monkeypatch):
    from mjlab.envs.mdp.actions import JointPositionAction

    env.reset()
    controls, physics = [], env.sim.step
    monkeypatch.setattr(env.sim, "step", lambda: (controls.append(float(env.sim.data.ctrl[0, 0])), physics()))
    seen = [step(env, torch, count) for count in range(4)][-1]
    counts = (torch.tensor(controls) - controls[0]) / (controls[-1] - controls[0]) * 3
    assert counts.round().tolist() == [0] * 7 + [1] * 4 + [2] * 4 + [3]
    assert seen["action"].flatten().tolist() == pytest.approx([0.015] * 3)
    assert torch.equal(seen["stored_age"], seen["action"])
    term = env.action_manager.get_term("joint_pos")
    assert isinstance(term, JointPositionAction)  # its ONNX export insists
    assert term.raw_action[0, 0] == pytest.approx(0.03)


def test_observations_are_late_by_their_age_through_every_kind_of_reset(env, torch):
    def lags(seen):
        assert torch.allclose(seen["observation"], (env.common_step_counter - seen["counter"]) * 0.02)
        return (env.common_step_counter - seen["counter"]).flatten().tolist()

    assert lags(env.reset()[0]["probe"]) == [0, 0, 0]
    history = [step(env, torch) for _ in range(4)]
    assert [lags(history[-1]), torch.equal(history[-1]["late_speeds"], history[-3]["speeds"])] == [[2, 2, 2], True]
    assert torch.equal(history[-1]["stored_speeds"], history[-3]["speeds"])
    assert history[-1]["blended"][0] == env.common_step_counter - 0.25
    assert lags(env.reset(env_ids=torch.tensor([1]))[0]["probe"]) == [2, 0, 2]
    assert lags(env.observation_manager.compute(update_history=True)["probe"]) == [2, 0, 2]
    env.episode_length_buf[2] = env.max_episode_length
    assert [lags(step(env, torch)) for _ in range(3)] == [[2, 1, 0], [2, 2, 1], [2, 2, 2]]


def test_a_counter_is_late_by_whole_physics_steps_through_every_kind_of_reset(env, torch):
    def lags(seen):
        """Return each environment's lag under delays of 0, 2, 5 and 12 ms."""
        counts = torch.cat([seen["sampled"][channel] for channel in ("none", "short", "fine", "action")], 1)
        return (env._sim_step_counter - counts).tolist()

    action, late, fresh = torch.zeros(3, 29), [0, 1, 1, 3], [0] * 4
    assert lags(env.reset()[0]) == [fresh] * 3
    assert [lags(env.step(action)[0]) for _ in range(2)] == [[late] * 3] * 2
    assert lags(env.reset(env_ids=torch.tensor([1]))[0]) == [late, fresh, late]
    assert lags(env.observation_manager.compute(update_history=True)) == [late, fresh, late]
    env.episode_length_buf[2] = env.max_episode_length
    assert [lags(env.step(action)[0]) for _ in range(2)] == [[late, late, fresh], [late] * 3]


def true_observations(model, qpos, qvel):
    """Return what the G1 senses in a state, according to plain MuJoCo."""
    import mujoco

    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    mujoco.mj_forward(model, data)
    return {
        "base_lin_vel": data.sensor("robot/imu_lin_vel").data,
        "base_ang_vel": data.sensor("robot/imu_ang_vel").data,
        "projected_gravity": -data.body("robot/pelvis").xmat[6:],
        "joint_pos": qpos[7:] - model.key_qpos[0, 7:],
        "joint_vel": qvel[6:],
    }


def test_each_message_is_the_true_state_of_the_instant_that_its_age_names(env, torch, monkeypatch):
    """The robots flail and are pushed, under jitter and loss, and two are reset on the way."""
    data, states, apply_action, lags = env.sim.data, {}, env.action_manager.apply_action, set()

    def record(step):
        states[step] = [field.numpy().copy() for field in (data.qpos, data.qvel, data.time)]

    monkeypatch.setattr(env.action_manager, "apply_action", lambda: (record(env._sim_step_counter - 1), apply_action()))
    env.reset()
    for count in range(14):
        if count == 5:
            env.episode_length_buf[2] = env.max_episode_length
        seen = env.step(torch.randn(3, 29, generator=torch.Generator().manual_seed(count)))[0]["sampled"]
        if count == 8:
            seen = env.reset(env_ids=torch.tensor([0]))[0]["sampled"]
        record(now := env._sim_step_counter)
        for robot in range(3):
            lags.add(lag := round(float(seen["age"][robot]) / 0.005))
            qpos, qvel, time = (field[robot] for field in states[now - lag])
            assert [seen["jittery"][robot], seen["time"][robot]] == [now - lag, time]
            for name, value in true_observations(env.sim.mj_model, qpos, qvel).items():
                np.testing.assert_allclose(seen[name][robot], value, atol=2e-5, err_msg=name)
        assert all(torch.equal(seen[f"{name} at once"], seen[f"{name} undelayed"]) for name in SENSED)
        assert torch.equal(seen["age first"], seen["age"])
        assert torch.equal(seen["fused"], seen["joint_vel"])
    assert {lag % 4 for lag in lags} == {0, 1, 2, 3}
    assert max(lags) > 4


def test_sampling_refuses_a_ray_cast_and_warns_of_a_term_with_state(env, cfg, adapter, profile, torch, monkeypatch):
    from mjlab.managers import ObservationManager, ObservationTermCfg

    class Filter:
        def __init__(self, cfg, env):
            pass

        def reset(self, env_ids):
            pass

        __call__ = staticmethod(steps_so_far)

    def build(term):
        sampled = adapter.delay_observation(term, profile, "fine", physics_step=True)
        ObservationManager({"more": dataclasses.replace(cfg.observations["probe"], terms={"one": sampled})}, env)

    monkeypatch.setattr(env, "_truelag_groups", [])  # the new terms are for this test only
    with pytest.warns(TruelagWarning, match="Filter keeps state"):
        build(ObservationTermCfg(func=Filter))
    build(cfg.observations["critic"].terms["foot_height"])
    monkeypatch.setattr(env, "_sim_step_counter", env._sim_step_counter + 2)  # as inside a policy step
    with pytest.raises(TruelagError, match="reads the sensor 'foot_height_scan'"):
        env.sim.step()


def test_an_age_that_a_reward_reads_sends_nothing(env, adapter, monkeypatch):
    env.reset()
    monkeypatch.setattr(env, "_sim_step_counter", env._sim_step_counter + 4)
    assert not adapter.age(env, "observation").any()


def test_inverse_kinematics_follows_the_pose_that_has_arrived(env, adapter, profile, torch):
    from mjlab.envs.mdp.actions import DifferentialIKActionCfg

    reach = DifferentialIKActionCfg(entity_name="robot", actuator_names=("waist.*",), frame_name="torso_link")
    targets = []
    for term in (reach.build(env), adapter.delay_action(reach, profile, "action").build(env)):
        targets.append([])
        for turn in (0.0, 0.1):
            term.process_actions(torch.full((3, term.action_dim), turn))
            for _ in range(4):
                term.apply_actions()
                targets[-1].append(env.scene["robot"].data.joint_pos_target.tolist())
    prompt, delayed = targets
    assert prompt[0] != prompt[4]
    assert delayed == prompt[:1] * 3 + prompt[:-3]


def test_a_curriculum(env, adapter, torch):
    assert adapter.ramp(env, None, steps=2 * (env.common_step_counter or 1)) <= 0.5
    adapter.randomise(env, scale=0.5)
    env.reset(env_ids=torch.tensor([0]))
    assert [step(env, torch) for _ in range(3)][-1]["observation"][0] == pytest.approx(0.02)
    adapter.randomise(env, scale=1)


def test_the_configuration_survives_mjlabs_command_line_its_log_and_other_processes(cfg, tmp_path):
    import mjlab
    import tyro
    from mjlab.utils.os import dump_yaml

    parsed = tyro.cli(type(cfg), default=cfg, args=["--scene.num-envs", "7"], config=mjlab.TYRO_FLAGS)
    assert parsed.actions["joint_pos"].replay == cfg.actions["joint_pos"].replay
    dump_yaml(tmp_path / "env.yaml", dataclasses.asdict(cfg))
    assert "lab.json" in (tmp_path / "env.yaml").read_text()
    assert pickle.loads(pickle.dumps(cfg.actions)) == cfg.actions


def test_mistakes(env, cfg, adapter, profile):
    action = cfg.actions["joint_pos"].action
    gravity = cfg.observations["critic"].terms["projected_gravity"]
    touched = adapter.delay_action(action, profile, "action")
    touched.scale = 2
    for make, message in (
        (lambda: adapter.delay_action(action, profile, "acton"), "lab.json: no channel 'acton'"),
        (lambda: adapter.delay_action(action, Profile.load(profile)["action"], "action"), "takes a profile"),
        (lambda: adapter.delay_action(action, profile, "action", send_every=2), "no option 'send_every'"),
        (lambda: adapter.delay_observation(gravity, profile, "fine", physics_step=True, interpolate=True), "Give one"),
        (lambda: touched.build(env), "'scale' was set after"),
        (lambda: adapter.delay_action(gravity, profile, "action"), "takes an ActionTermCfg"),
        (lambda: adapter.delay_observation(action, profile, "fine"), "takes an ObservationTermCfg"),
        (lambda: adapter.delay_observation(gravity, profile, "fine", physicsstep=True), "mean 'physics_step'"),
        (lambda: adapter.delay_observation(gravity, profile, "fine", scale=(2, 1)), "scale"),
        (lambda: adapter.age(env, "imu"), "no channel 'imu'"),
    ):
        with pytest.raises(TruelagError, match=message):
            make()
