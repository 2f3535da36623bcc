"""Drive each engine of the delay line through the same calls, and compare it with the model or with numpy.

An engine is a function of a line's arguments and a list of calls. It returns the output and the age after each call.
"""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from lines import CASES, ENVS, Model, arguments_for, channel_of, channels

from truelag import Profile
from truelag.injectors import DelayLine


class Call(NamedTuple):
    """Describe a reset, and the call of `step` that follows it."""

    done: np.ndarray  # a flag for each environment
    values: np.ndarray
    advance: bool = True


def run_eager(arguments, calls, convert=np.asarray, **options):
    line, results = DelayLine(num_envs=len(calls[0].done), **arguments, **options), []
    for number, (done, values, advance) in enumerate(calls):
        if done.any():
            line.reset(convert(done if number % 2 else np.flatnonzero(done)))
        results.append((line.step(convert(values), advance=advance).tolist(), line.age.tolist()))
    return tuple(map(np.array, zip(*results)))


def run_jax(arguments, calls, compiler_options=None):
    """Run the JAX line under jit, vmap and scan. It has no `advance=False`."""
    import jax

    from truelag.injectors.jax import DelayLine

    line, (done, values, advances) = DelayLine(**arguments), map(np.array, zip(*calls))
    assert advances.all()

    def step(state, given):
        state, output = line.step(line.reset(state, given[0]), given[1])
        return state, (output, line.age(state))

    def episode(env, done, values):
        return jax.lax.scan(step, line.init(values[0], env), (done, values))[1]

    compiled = jax.jit(jax.vmap(episode, (0, 1, 1), 1), compiler_options=compiler_options)
    results = compiled(np.arange(done.shape[1]), done, values.astype(np.float32))
    return tuple(map(np.asarray, results))


_CONSTANTS = st.just({}) | st.fixed_dictionaries({"scale": st.integers(0, 3), "offset": st.integers(-5, 9)})
MODEL_CASES = st.builds(lambda case, constants: {**case, **constants}, CASES, _CONSTANTS)


def full_buffer(send_every):
    """Return a case in which every message has the longest delay, so that an interpolating buffer is always full."""
    case = {"channel": channel_of([0.016]), "dt": 6, "send_every": send_every, "start": 0, "max_delay": 1000}
    return {**case, "initial": -5, "interpolate": True, "again": False, "resets": {40: [1]}}


def check_against_the_model(engine, case):
    """Check every output and age of 80 steps of one of `MODEL_CASES` against `Model`."""
    models, calls, wanted = [Model(case) for _ in range(ENVS)], [], []
    for k, values in enumerate(np.random.default_rng(0).integers(0, 1000, (80, ENVS)).astype(float)):
        done = np.isin(np.arange(ENVS), case["resets"].get(k, []))
        for env in np.flatnonzero(done):
            models[env].reset()
        again = [Call(done, values + 1, False), Call(done & False, values)]
        for call in again if k and case["again"] else [Call(done, values)]:
            calls.append(call)
            step = k if call.advance else k - 1
            wanted.append([model.step(step, value, call.advance) for model, value in zip(models, call.values)])
    outputs, ages = engine(arguments_for(case), calls)
    wanted_outputs, wanted_ages_ms = np.transpose(wanted, (2, 0, 1))
    # A randomised delay is a float32. At 270 steps its last bit is 3e-5 of a step, and so of a value up to 1000.
    slack = 60 if "scale" in case and case["interpolate"] else 1
    np.testing.assert_allclose(outputs, wanted_outputs, rtol=0, atol=slack * 1e-3 if case["interpolate"] else 0)
    np.testing.assert_allclose(ages, wanted_ages_ms / 1000, rtol=0, atol=slack * 1e-6)


@st.composite
def random_arguments(draw):
    """Draw a line's arguments with the options that the model lacks: random positions, mixes, ranges and focus."""
    arguments = {**arguments_for(draw(CASES)), "seed": draw(st.integers(0, 2**63))}
    if draw(st.booleans()):
        arguments["channel"] = Profile([arguments["channel"]]).mix(Profile([draw(channels())]))["link"]
    if draw(st.booleans()):
        arguments |= {"scale": (0.5, 2), "offset": (-0.002, 0.01)}
    return arguments | draw(st.sampled_from([{"start": None}, {"start": None, "focus": 0.6}, {}]))


def check_against_numpy(engine, arguments, envs=16, atol=0.0):
    """Check that an engine gives numpy's ages, and its outputs within `atol`, through random resets."""
    random = np.random.default_rng(0)
    values = random.integers(0, 1000, (80, envs, 2)).astype(np.float32)
    calls = list(map(Call, random.random((80, envs)) < 0.03, values))
    (outputs, ages), (wanted_outputs, wanted_ages) = engine(arguments, calls), run_eager(arguments, calls)
    np.testing.assert_allclose(outputs, wanted_outputs, rtol=0, atol=atol)
    np.testing.assert_allclose(ages, wanted_ages, rtol=0, atol=1e-6)
