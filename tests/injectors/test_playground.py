"""Test the wrapper on MuJoCo Playground's own tasks, wrappers and training script."""

import copy
import os
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from lines import channel_of
from recipes import blocks
from simulators import GC_THRESHOLD, OLD_XLA_EMITTERS

from truelag import Profile, TruelagError, TruelagWarning

pytestmark = pytest.mark.usefixtures("unoptimised_jax")

SIM_DT, SUBSTEPS = 0.005, 4
CARTPOLE = {"impl": "jax", "sim_dt": SIM_DT, "ctrl_dt": SIM_DT * SUBSTEPS}


@pytest.fixture(scope="module")
def jax(extra):
    return extra("jax")


@pytest.fixture(scope="module")
def playground(extra):
    return extra("mujoco_playground")


@pytest.fixture(scope="module")
def replay(playground):
    from truelag.injectors.playground import ReplayTiming

    return ReplayTiming


@pytest.fixture(scope="module")
def cartpole(playground):
    return playground.registry.load("CartpoleSwingup", config_overrides=CARTPOLE)


@pytest.fixture
def load_without_meshes(playground, monkeypatch, tmp_path):
    """Return a function that loads a locomotion task without downloading Menagerie, whose meshes are only drawn."""
    import mujoco

    def without_meshes(xml):
        root = ElementTree.fromstring(xml)
        for parent in list(root.iter()):
            parent[:] = [child for child in parent if child.tag != "mesh" and "mesh" not in child.attrib]
        return ElementTree.tostring(root)

    def compile_model(xml, assets, original=mujoco.MjModel.from_xml_string):
        return original(xml, {name: without_meshes(one) if ".xml" in name else one for name, one in assets.items()})

    monkeypatch.setattr(playground._src.mjx_env, "MENAGERIE_PATH", tmp_path)
    monkeypatch.setattr(mujoco.MjModel, "from_xml_string", compile_model)
    return lambda name: playground.registry.load(name, config_overrides={"impl": "jax"})


def roll_out(jax, env, actions, keep):
    """Return `keep(state)` after a reset and after each step, for actions of shape (steps, envs, size)."""
    reset, step = (jax.jit(function, compiler_options=OLD_XLA_EMITTERS) for function in (env.reset, env.step))
    keys = jax.random.split(jax.random.PRNGKey(0), actions.shape[1])
    states = [jax.tree.map(np.asarray, reset(keys))]  # without weak types, for which the step would compile twice
    for action in actions:
        states.append(jax.tree.map(np.asarray, step(states[-1], action)))
    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(keep, states))


def simulate_cartpole(model, qpos, qvel, actions, lag):
    """Return the observation after each action, in C MuJoCo, when both directions are `lag` physics steps late."""
    import mujoco

    def observe():
        return np.hstack([data.qpos[0], data.xmat[2, 8], data.xmat[2, 2], data.qvel])

    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    mujoco.mj_forward(model, data)
    history = [observe()]
    for step in range(len(actions) * SUBSTEPS):
        data.ctrl = actions[max(step - lag, 0) // SUBSTEPS]
        mujoco.mj_step(model, data)
        history.append(observe())
    return [history[max(step - lag, 0)] for step in range(SUBSTEPS, len(history), SUBSTEPS)]


@pytest.mark.parametrize("full_reset", [False, True])
def test_each_episode_matches_mujoco_at_the_physics_step(jax, playground, replay, cartpole, full_reset):
    """Each episode draws a constant lag of 0 to 7 physics steps. Domain randomisation gives each motor its gear."""
    envs, length, episodes, channel = 8, 5, 3, channel_of([0.01])
    gears = cartpole.mj_model.actuator_gear * np.linspace(1, 2, envs)[:, None, None]

    def randomise(model):
        axes = jax.tree.map(lambda _: None, model).replace(actuator_gear=0)
        return model.replace(actuator_gear=jax.numpy.asarray(gears)), axes

    env = replay(cartpole, channel, channel, offset=(-0.02, 0.025), observe_age=True)
    assert env.observation_size == cartpole.observation_size + 2
    env = playground.wrapper.wrap_for_brax_training(env, length, randomization_fn=randomise, full_reset=full_reset)
    actions = np.random.default_rng(0).uniform(-1, 1, (length * episodes, envs, 1)).astype(np.float32)
    obs, qpos, qvel, ctrl, *ages = roll_out(
        jax,
        env,
        actions,
        lambda s: (s.obs, s.data.qpos, s.data.qvel, s.data.ctrl, s.info["observation_age"], s.info["action_age"]),
    )

    lags, model = np.rint(ages[0][length - 1 :: length] / SIM_DT).astype(int), copy.copy(cartpole.mj_model)
    for (episode, index), lag in np.ndenumerate(lags):
        first, model.actuator_gear = episode * length, gears[index]
        sent, steps = actions[first : first + length - 1, index], slice(first + 1, first + length)
        wanted = simulate_cartpole(model, qpos[first, index], qvel[first, index], sent, lag)
        np.testing.assert_allclose(obs[steps, index, :-2], wanted, atol=2e-5)
        np.testing.assert_array_equal(obs[steps, index, -2:], np.stack(ages, -1)[steps, index])
        np.testing.assert_array_equal(ctrl[steps, index], sent)
        assert ages[1][first + length - 1, index] == pytest.approx((lag // SUBSTEPS * SUBSTEPS + 3) * SIM_DT)
    assert lags.min() == 0
    assert lags.max() > SUBSTEPS
    assert {1, 2, 3} & set(lags.flat)
    assert (lags[1:] != lags[:-1]).mean() > 0.5, "each episode draws again"
    assert not obs[::length, :, -2:].any(), "an episode's first observation has no age"


def test_go1_gets_old_sensors_with_new_noise_and_its_own_commands(jax, playground, replay, load_without_meshes):
    """With one policy step of delay. The critic has the policy's undelayed columns, and then the same without noise."""
    task = load_without_meshes("Go1JoystickFlatTerrain")
    env = playground.wrapper.wrap_for_brax_training(replay(task, channel_of([0.02]), channel_of([0.006])))
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 2, 12)).astype(np.float32)
    policy, critic, action_rate = roll_out(
        jax, env, actions, lambda s: (s.obs["state"], s.obs["privileged_state"], s.metrics["reward/action_rate"])
    )

    clean = critic[..., np.r_[57:60, 48:51, 54:57, 63:87]]
    noise = critic[..., :33] - clean
    assert np.abs(np.diff(clean, axis=0)).max((0, 1)).min() > 1e-3
    assert np.abs(noise).max((0, 1)).min() > 1e-3
    np.testing.assert_allclose(policy[1:, :, :33], clean[:-1] + noise[1:], atol=1e-5)
    np.testing.assert_array_equal(policy[..., 33:], critic[..., 33:48])  # the last action, and the command
    np.testing.assert_array_equal(policy[2:, :, 33:45], actions[:-1])
    np.testing.assert_allclose(action_rate[2:], -0.01 * np.square(np.diff(actions, axis=0)).sum(-1), rtol=1e-5)


class TestRefusals:
    CHANNEL = channel_of([0.01])

    @pytest.fixture
    def variant(self, jax, cartpole):
        """Return a function that makes a cart-pole with other methods. Its reset returns shapes and no values."""
        shapes = jax.eval_shape(cartpole.reset, jax.random.PRNGKey(0))

        def variant(**methods):
            def reset(self, rng):
                state = jax.tree.map(lambda one: jax.numpy.zeros(one.shape, one.dtype), shapes)
                state.info["kept"] = jax.numpy.zeros(2)
                return state.replace(obs=self._get_obs(state.data, state.info))

            env = copy.copy(cartpole)
            env.__class__ = type("Variant", (type(cartpole),), {"reset": reset, **methods})
            return env

        return variant

    def test_h1_whose_contacts_bypass_get_obs(self, replay, load_without_meshes):
        with pytest.raises(TruelagError, match=r"present data\.sensordata.* Leave out observation="):
            replay(load_without_meshes("H1JoystickGaitTracking"), self.CHANNEL)

    def test_a_state_that_reaches_the_policy_through_info(self, replay, variant, cartpole):
        def step(self, state, action):
            state = type(cartpole).step(self, state, action)
            return state.replace(info={**state.info, "kept": state.data.qvel})

        with pytest.raises(TruelagError, match=r"present data\.qvel"):
            replay(variant(step=step, _get_obs=lambda self, data, info: data.qpos + info["kept"]), self.CHANNEL)

    def test_a_reward_that_would_be_delayed(self, replay, variant, cartpole):
        def step(self, state, action):
            state = type(cartpole).step(self, state, action)
            return state.replace(reward=state.obs[0])

        with pytest.raises(TruelagError, match="its reward"):
            replay(variant(step=step), self.CHANNEL)

    def test_an_unknown_key(self, replay, variant):
        env = variant(_get_obs=lambda self, data, info: {"actor": data.qpos, "critic": data.qvel})
        with pytest.raises(TruelagError, match=r"no observation 'state'. Give policy_obs_key= .*: actor, critic"):
            replay(env, self.CHANNEL)
        assert replay(env, self.CHANNEL, policy_obs_key="actor", observe_age=True).observation_size == {
            "actor": (3,),
            "critic": (2,),
        }

    @pytest.mark.parametrize("substeps", [[], [1] * SUBSTEPS])
    def test_other_physics(self, jax, playground, replay, variant, substeps):
        module = playground._src.mjx_env

        def step(self, state, action):
            for count in substeps:
                state = state.replace(data=module.step(self.mjx_model, state.data, action, count))
            return state

        env = replay(variant(step=step), action=self.CHANNEL)
        with pytest.raises(TruelagError, match=r"Variant.step to call mjx_env.step"):
            jax.eval_shape(lambda key: env.step(env.reset(key), np.zeros(1)), jax.random.key(0))
        assert module.step is playground.step

    def test_wrong_arguments(self, playground, replay, cartpole):
        for env, arguments, message in [
            (playground.wrapper.wrap_for_brax_training(cartpole), {"action": self.CHANNEL}, "before wrap_for_brax"),
            (replay(cartpole, action=self.CHANNEL), {"action": self.CHANNEL}, "delayed already"),
            (cartpole, {}, "nothing to delay"),
            (cartpole, {"action": "lab.json"}, "action= takes one channel"),
            (cartpole, {"action": self.CHANNEL, "may_wait": True}, "may_wait"),
        ]:
            with pytest.raises(TruelagError, match=message):
                replay(env, **arguments)


AROUND_THE_RECIPE = """
import contextlib, runpy
import jax, numpy as np
from brax.training.acme import running_statistics
from brax.training.agents.ppo import networks
from mujoco_playground import registry, wrapper

class VideoBegins(Exception):
    pass

def wrap(env, original=wrapper.wrap_for_brax_training, **options):
    print("wrapped", type(env).__name__)
    if "randomization_fn" not in options:  # the video needs OpenGL
        raise VideoBegins
    return original(env, **options)

jax.config.update("jax_disable_most_optimizations", True)
wrapper.wrap_for_brax_training, plain = wrap, registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
with contextlib.suppress(VideoBegins):
    runpy.run_path("train_delayed.py")
loaded = runpy.run_path("export.py")
network = networks.make_ppo_networks(plain.observation_size, plain.action_size, running_statistics.normalize)
policy = networks.make_inference_fn(network)((loaded["normaliser"], loaded["actor"]), deterministic=True)
action, _ = jax.jit(policy)(np.zeros(plain.observation_size), jax.random.PRNGKey(0))
print("exported", action.shape, np.isfinite(action).all())
"""


def test_the_recipe_trains_evaluates_and_exports(playground, tmp_path):
    train, export = blocks("MuJoCo Playground", "python")
    (tmp_path / "train_delayed.py").write_text(train)
    (tmp_path / "export.py").write_text(export)
    Profile.from_delays({"observation": [0.005, 0.012], "action": [0.004, 0.02]}, 0.02).save(tmp_path / "lab.json")
    sizes = {"num_timesteps": 8, "num_envs": 2, "num_eval_envs": 2, "batch_size": 2, "unroll_length": 4}
    sizes |= {"episode_length": 3, "num_minibatches": 1, "num_updates_per_batch": 1, "num_evals": 1}
    flags = ["--env_name=PendulumSwingup", *(f"--{name}={size}" for name, size in sizes.items())]
    done = subprocess.run(
        [sys.executable, "-c", f"import gc; gc.set_threshold({GC_THRESHOLD}){AROUND_THE_RECIPE}", *flags],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "MUJOCO_GL": "disable", "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false"},
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("wrapped ReplayTiming") == 3, "for training, evaluation and the video"
    assert "reward=" in done.stdout
    assert "exported (1,) True" in done.stdout


def test_it_warns_of_rounding_where_a_physics_step_is_a_policy_step(playground):
    from truelag.injectors.playground import ReplayTiming

    env = playground.registry.load("CartpoleSwingup", config_overrides={"impl": "jax"})
    ReplayTiming(env, action=channel_of([0.002]), interpolate=True)
    with pytest.warns(TruelagWarning, match="rounding up to steps of 10 ms"):
        ReplayTiming(env, observation=channel_of([0.002]), interpolate=True)
