import numpy as np
import pytest
from engines import check_against_numpy, run_jax
from lines import channel_of
from recipes import blocks

from truelag import TruelagError


@pytest.fixture(scope="module")
def jax(extra):
    return extra("jax")


@pytest.fixture(scope="module")
def pure(jax):
    from truelag.injectors.jax import DelayLine

    return DelayLine


@pytest.mark.parametrize("wide", [False, True])
def test_positions_agree_far_past_32_bits(jax, wide):
    channel = channel_of(np.random.default_rng(0).uniform(0, 0.03, 300_000), period=0.019_999_999)
    with jax.enable_x64(wide):
        check_against_numpy(run_jax, {"channel": channel, "dt": 0.004_000_001}, envs=200)


@pytest.mark.usefixtures("unoptimised_jax")
def test_a_counter_through_mjx(jax, pure, extra):
    mujoco, mjx = extra("mujoco"), extra("mujoco.mjx")
    xml = """<mujoco><worldbody><body><joint name="j"/><geom size="1"/></body></worldbody>
    <actuator><motor joint="j"/></actuator></mujoco>"""
    model, line = mjx.put_model(mujoco.MjModel.from_xml_string(xml)), pure(channel_of([0.007]), 0.002, send_every=5)

    def substep(carry, count):
        state, applied = line.step(carry[1], count[None])
        data = mjx.step(model, carry[0].replace(ctrl=applied))
        return (data, state), count - data.actuator_force[0]

    def episode(key):
        return jax.lax.scan(substep, (mjx.make_data(model), line.init(np.zeros(1), key)), jax.numpy.arange(20.0))[1]

    ages = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 2))
    assert np.asarray(ages)[:, 9:].tolist() == [[4, 5, 6, 7, 8, 4, 5, 6, 7, 8, 4]] * 2


def test_pytrees_keys_and_a_traced_curriculum(jax, pure):
    line = pure(channel_of([0.1]), 0.01, scale=(0, 2))
    value = {"image": np.zeros((2, 2), np.uint8), "speed": 0.0}

    @jax.jit
    def age(key, top):
        state = line.randomise(line.init(value, key), scale=(top / 2, top))
        return line.age(jax.lax.fori_loop(0, 30, lambda _, state: line.step(state, value)[0], state))

    keys = jax.random.split(jax.random.PRNGKey(0), 200)
    for top, wanted in ((1.0, (0.06, 0.1)), (9.0, (0.2, 0.2))):
        ages = np.asarray(jax.vmap(age, (0, None))(keys, top))
        assert (ages.min(), ages.max()) == pytest.approx(wanted)
    state = line.init(value)
    with pytest.raises(TruelagError, match="widest"):
        line.randomise(state, scale=3)
    with pytest.raises(TruelagError, match=r"carries .*uint8\[2, 2\]"):
        line.step(state, {**value, "image": np.zeros(2, np.uint8)})
    with pytest.raises(TruelagError, match="vmap"):
        line.step(jax.vmap(line.init, (None, 0))(value, keys), value)


def test_reset_takes_a_column_of_flags_and_no_indices(jax, pure):
    line, done = pure(channel_of([0.05]), 0.01), np.array([[False], [True], [False]])
    states = jax.vmap(line.init)(np.zeros(3), np.arange(3))
    for reset in (line.reset, jax.vmap(line.reset)):
        assert reset(states, done).resets.tolist() == [0, 1, 0]
    with pytest.raises(TruelagError, match="one flag for each environment"):
        line.reset(states, done.nonzero())


@pytest.mark.usefixtures("unoptimised_jax")
def test_a_pytree_is_blended_leaf_by_leaf_and_an_infinity_does_not_spread(jax, pure):
    line, counts = pure(channel_of([0.0125]), 0.01, interpolate=True), np.arange(8.0)
    values = {
        "half": counts.astype(np.float16),
        "range": np.stack([counts, np.where(counts == 2, np.inf, counts)], 1).astype(np.float32),
    }
    _, outputs = jax.lax.scan(line.step, line.init({key: one[0] for key, one in values.items()}), values)
    wanted = (counts - 1.25).clip(0)
    assert outputs["half"].dtype == np.float16
    assert outputs["half"].tolist() == wanted.tolist()
    assert outputs["range"].T.tolist() == [wanted.tolist(), [0, 0, 0.75, np.inf, 3, 3.75, 4.75, 5.75]]
    with pytest.raises(TruelagError, match="needs floating-point input, not uint8"):
        line.init({"image": np.zeros(2, np.uint8), "speed": 0.0})


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.usefixtures("unoptimised_jax")
def test_blends_stay_precise_late_in_a_run_and_after_a_long_lag(jax, pure, wide):
    """A lag of 200 steps is past 32 bits in units of 2**-24 steps, and so is any time after step 128."""
    with jax.enable_x64(wide):
        line = pure(channel_of([0.20025]), 0.001, interpolate=True)
        state = line.init(0.0)._replace(step=np.int32(2**30 - 300))
        state, outputs = jax.lax.scan(line.step, state, jax.numpy.arange(250.0))
        assert outputs.tolist() == (np.arange(250) - 200.25).clip(0).tolist()
        assert line.age(state) == pytest.approx(0.20025, rel=1e-6)


@pytest.mark.usefixtures("unoptimised_jax")
def test_the_recipe_runs(jax):
    def recipe(rng, action, done, progress):
        names = {"profile": {"action": channel_of([0.01])}, "rng": rng, "action": action, "done": done}
        exec(*blocks("JAX", "python"), names := {**names, "progress": progress})
        return names["applied"]

    assert jax.jit(recipe)(jax.random.key(0), np.ones(12, np.float32), True, 0.5).tolist() == [1] * 12


def test_one_initial_number_fills_a_pytree(jax, pure):
    line, value = pure(channel_of([0.05]), 0.01, initial=-1), {"speed": np.float32(3), "angles": np.ones(2, np.float32)}
    output = line.step(line.init(value), value)[1]
    assert (output["speed"], output["angles"].tolist()) == (-1, [-1, -1])
