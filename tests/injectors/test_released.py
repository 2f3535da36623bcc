"""Check that outputs, checkpoints and pickles stored by a release still hold, through the public API alone.

Each release's files lie in tests/released/injectors/VERSION and are never rewritten. To add a release, run
`python tests/injectors/test_released.py FOLDER PART...` with that release on the path. Write the `numpy` part with
numpy 1.x, whose pickles every numpy can read.
"""

import dataclasses
import json
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

from truelag import Channel, Profile
from truelag.core.channel import Segments
from truelag.injectors import ChunkLine, DelayLine

RELEASES = sorted((Path(__file__).parents[1] / "released" / "injectors").iterdir())
FORMAT_2 = Path(__file__).parents[1] / "formats" / "delay-line-2.pickle"  # the interpolating modes at SAVED_AT
ENVS, DT, STEPS, SAVED_AT = 3, 0.005, 48, 21
RESETS = {9: [1], 20: [2], SAVED_AT: [0], 30: [0, 2], 41: [0, 1, 2]}
NARROWED_AT = 15
RANGES = {"scale": (0.5, 2), "offset": (-0.002, 0.01)}
MODES = {
    "hold": ("even", {}),
    "interpolate": ("even", {"interpolate": True}),
    "randomised": ("even", RANGES),
    "fractional": ("even", {"send_every": 2.5}),
    "start": ("even", {"start": 0.033}),
    "initial": ("even", {"initial": np.array([-1.0, -2.0])}),
    "uneven": ("uneven", {"env_offset": 5, "max_delay": float("inf")}),
    "reduced": ("reduced", {"send_every": 2}),
    "mix": ("mix", {"seed": 2**40 + 5}),
    "everything": ("mix", {"interpolate": True, "send_every": 1.25, "initial": -1.0, "may_wait": True, **RANGES}),
}
JAX_MODES = [mode for mode, (_, options) in MODES.items() if "interpolate" not in options]
JAX_BLENDING_MODES = [mode for mode in MODES if mode not in JAX_MODES]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, monkeypatch):
    """Work in one release's folder, since its files name each other by relative paths."""
    monkeypatch.chdir(request.param)


def make_profile():
    random = np.random.default_rng(0)

    def delays_ns(count):
        return np.where(random.random(count) < 0.15, np.iinfo(np.int64).min, random.integers(0, 300, count) * 100_000)

    return Profile(
        [
            Channel("even", delays_ns(40), 4_000_000),
            Channel("uneven", delays_ns(20), 3_000_000, gaps=random.integers(1, 4, 20)),
            Channel("reduced", delays_ns(24), 7_000_000, segments=Segments(8, np.array([0, 2, 1, 2, 0]))),
        ]
    )


def load_channel(name):
    profile = Profile.load("profile.json")
    if name != "mix":
        return profile[name]
    first, *others = (Profile.from_delays({"mix": profile[part].delays_s}, 0.003 * len(part)) for part in profile)
    return first.mix(*others, weights=[2, 1, 1])["mix"]


def make_line(mode):
    channel, options = MODES[mode]
    return DelayLine(load_channel(channel), ENVS, DT, **{"seed": 7, "env_offset": 0, **options})


def make_chunk_line():
    return ChunkLine(load_channel("even"), ENVS, DT, policy_period=0.02, action_period=0.01, seed=7, env_offset=0)


def input_at(step):
    return step * 10.0 + np.arange(2 * ENVS).reshape(ENVS, 2)


def drive(line, mode, steps, convert=np.asarray):
    """Step a line through the fixed scenario, and return [output, age] of each call.

    The reset that is due at a step follows the step before, so that a line saved at SAVED_AT has one pending.
    """
    results = []
    for step in steps:
        results.append([line.step(convert(input_at(step))).tolist(), line.age.tolist()])
        if step == NARROWED_AT and "scale" in MODES[mode][1]:
            line.randomise(scale=(0.25, 1))
        if step + 1 in RESETS:
            line.reset(RESETS[step + 1])
    return results


def drive_without_advancing(line, convert=np.asarray):
    """Ask for each step's output a second time after its resets, as simulators do."""
    results = []
    for step in range(STEPS):
        line.step(convert(input_at(step)))
        line.reset(RESETS.get(step, []))
        results.append([line.step(convert(input_at(step) + 0.5), advance=False).tolist(), line.age.tolist()])
    return results


def drive_chunks(line, steps, convert=np.asarray):
    results = []
    for step in steps:
        chunk = convert(step * 100.0 + np.arange(4 * ENVS).reshape(ENVS, 4)) if line.due else None
        results.append([line.step(chunk).tolist(), line.age.tolist(), line.exhausted.tolist()])
        line.reset(RESETS.get(step + 1, []))
    return results


def checkpoints(mode, convert=np.asarray):
    """Return a line's state before its first step and at SAVED_AT, and the line itself."""
    line = make_line(mode)
    states = {0: line.state_dict()}
    drive(line, mode, range(SAVED_AT), convert)
    return {**states, SAVED_AT: line.state_dict()}, line


def resume(mode, step, state, convert=np.asarray):
    line = make_line(mode)
    line.load_state_dict(state)
    return drive(line, mode, range(step, STEPS), convert)


def write_numpy():
    make_profile().save("profile.json")
    outputs = {mode: drive(make_line(mode), mode, range(STEPS)) for mode in MODES}
    outputs |= {f"{mode} again": drive_without_advancing(make_line(mode)) for mode in ("hold", "everything")}
    outputs["everything from a checkpoint"] = resume("everything", 0, make_line("everything").state_dict())
    outputs["chunks"] = drive_chunks(make_chunk_line(), range(STEPS))
    rows = (f"{json.dumps(name)}:{json.dumps(rows, separators=(',', ':'))}" for name, rows in outputs.items())
    Path("outputs.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")
    chunks = make_chunk_line()
    drive_chunks(chunks, range(SAVED_AT))
    files = {
        "checkpoints": {mode: checkpoints(mode)[0] for mode in MODES},
        "lines": {mode: {0: make_line(mode), SAVED_AT: checkpoints(mode)[1]} for mode in MODES},
        "chunk_line": chunks,
        "profile": Profile.load("profile.json"),
        "channel": load_channel("mix"),
    }
    for name, content in files.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(content, protocol=4))


def write_format_2():
    states = {mode: checkpoints(mode)[0][SAVED_AT] for mode, (_, options) in MODES.items() if "interpolate" in options}
    FORMAT_2.write_bytes(pickle.dumps(states, protocol=4))


def write_torch():
    import torch

    torch.save({mode: checkpoints(mode, torch.from_numpy)[0] for mode in MODES}, "checkpoints.pt")
    torch.save({mode: checkpoints(mode, torch.from_numpy)[1] for mode in ("hold", "everything")}, "lines.pt")


def make_jax_line(mode):
    from truelag.injectors.jax import DelayLine

    channel, options = MODES[mode]
    options = {"seed": 7, **options}
    first_env = options.pop("env_offset", 0)
    options.pop("may_wait", None)
    return DelayLine(load_channel(channel), DT, **options), np.arange(ENVS) + first_env


def drive_jax(line, state, mode, steps):
    """Do as `drive` does for a JAX line. Return the last state and the results."""
    import jax

    @jax.jit
    @jax.vmap
    def advance(state, value, done):
        state, output = line.step(state, value)
        return line.reset(state, done), output, line.age(state)

    results = []
    for step in steps:
        done = np.isin(np.arange(ENVS), RESETS.get(step + 1, []))
        state, output, age = advance(state, input_at(step).astype(np.float32), done)
        results.append([output.tolist(), age.tolist()])
        if step == NARROWED_AT and "scale" in MODES[mode][1]:
            state = line.randomise(state, scale=(0.25, 1))
    return state, results


def start_jax(mode):
    import jax

    line, envs = make_jax_line(mode)
    return line, jax.vmap(line.init)(input_at(0).astype(np.float32), envs)


def write_jax():
    line, state = start_jax("randomised")
    state, _ = drive_jax(line, state, "randomised", range(SAVED_AT))
    Path("jax.pickle").write_bytes(pickle.dumps((line, state, state._fields), protocol=4))


def make_wrappers():
    """Return a single and a vector Gymnasium wrapper, each a few steps into an episode."""
    from gymnasium.envs.classic_control import CartPoleEnv
    from gymnasium.vector import SyncVectorEnv

    from truelag.injectors.gymnasium import ReplayTiming

    options = {"dt": DT, "observe_age": True, "seed": 7}
    envs = CartPoleEnv(), SyncVectorEnv([CartPoleEnv] * ENVS)
    wrappers = [ReplayTiming(env, load_channel("even"), load_channel("reduced"), **options) for env in envs]
    for wrapper in wrappers:
        wrapper.reset(seed=1)
        drive_wrapper(wrapper)
    return wrappers


def drive_wrapper(wrapper):
    return [wrapper.step(np.full(wrapper.action_space.shape, step % 2)[()])[0] for step in range(4)]


def write_gymnasium():
    Path("gymnasium.pickle").write_bytes(pickle.dumps(make_wrappers(), protocol=4))


def make_mjlab_terms():
    from mjlab.envs import mdp
    from mjlab.managers import CurriculumTermCfg, ObservationTermCfg

    from truelag.injectors import mjlab as adapter

    action = mdp.JointPositionActionCfg(entity_name="robot", actuator_names=(".*",), scale=0.25)
    speeds = ObservationTermCfg(func=mdp.joint_vel_rel)
    return {
        "action": adapter.delay_action(action, "lab.json", "action"),
        "observation": adapter.delay_observation(speeds, "lab.json", "observation", scale=(1.0, 1.0)),
        "age": ObservationTermCfg(func=adapter.age, params={"channel": "action"}),
        "ramp": CurriculumTermCfg(func=adapter.ramp, params={"steps": 100}),
    }


def dump_mjlab(path, terms):
    """Write YAML as mjlab's train script does."""
    from mjlab.utils.os import dump_yaml

    dump_yaml(path, {name: dataclasses.asdict(term) for name, term in terms.items()})


def write_mjlab():
    Profile.from_delays({"action": [0.012], "observation": [0.04], "fine": [0.005]}, period=1).save("lab.json")
    dump_mjlab(Path("mjlab.yaml"), make_mjlab_terms())
    Path("mjlab.pickle").write_bytes(pickle.dumps(make_mjlab_terms(), protocol=4))


def stored_outputs(name):
    return json.loads(Path("outputs.json").read_text())[name]


def stored_after_checkpoint(mode, step):
    """Return the outputs that follow a checkpoint.

    A checkpoint from before the first step holds lists, which load as float64. That changes the last bits of
    randomised, interpolated outputs, so those are stored separately.
    """
    return stored_outputs("everything from a checkpoint" if (mode, step) == ("everything", 0) else mode)[step:]


def unpickle(name):
    return pickle.loads(Path(f"{name}.pickle").read_bytes())


def assert_same(results, wanted):
    """Compare outputs exactly, and ages within the precision of float32, which torch and JAX give."""
    assert [row[:1] + row[2:] for row in results] == [row[:1] + row[2:] for row in wanted]
    np.testing.assert_allclose([row[1] for row in results], [row[1] for row in wanted], rtol=1e-6)


def describe(state):
    """Return a checkpoint as plain values, with the type, dtype and shape of each array."""
    return {
        key: (type(value), value.dtype, tuple(value.shape), value.tolist()) if hasattr(value, "dtype") else value
        for key, value in state.items()
    }


def in_todays_format(mode, state, convert=np.asarray):
    """Return the stored checkpoint that a line writes today in place of this one: format 2 if it interpolates."""
    if "head" not in state:
        return state
    stored = pickle.loads(FORMAT_2.read_bytes())[mode]
    return {key: convert(value) if isinstance(value, np.ndarray) else value for key, value in stored.items()}


@pytest.mark.usefixtures("release")
class TestNumpy:
    @pytest.mark.parametrize("mode", MODES)
    def test_outputs_and_ages(self, mode):
        assert drive(make_line(mode), mode, range(STEPS)) == stored_outputs(mode)

    @pytest.mark.parametrize("mode", ["hold", "everything"])
    def test_outputs_without_advancing(self, mode):
        assert drive_without_advancing(make_line(mode)) == stored_outputs(f"{mode} again")

    @pytest.mark.parametrize("mode", MODES)
    def test_a_checkpoint_resumes_and_is_what_a_new_line_writes(self, mode):
        written = checkpoints(mode)[0]
        for step, state in unpickle("checkpoints")[mode].items():
            assert describe(written[step]) == describe(in_todays_format(mode, state))
            for each in (state, in_todays_format(mode, state)):
                assert resume(mode, step, each) == stored_after_checkpoint(mode, step)

    @pytest.mark.parametrize("mode", MODES)
    def test_a_pickled_line_resumes(self, mode):
        for step, line in unpickle("lines")[mode].items():
            wanted = unpickle("checkpoints")[mode][step]
            if "head" in wanted:  # format 1 of an interpolating line, which loading converts
                loaded = make_line(mode)
                loaded.load_state_dict(wanted)
                wanted = loaded.state_dict()
            assert describe(line.state_dict()) == describe(wanted)
            twin = pickle.loads(pickle.dumps(line))
            for each in (line, twin):
                assert drive(each, mode, range(step, STEPS)) == stored_outputs(mode)[step:]

    def test_a_chunk_line_and_its_pickle(self):
        assert drive_chunks(make_chunk_line(), range(STEPS)) == stored_outputs("chunks")
        assert drive_chunks(unpickle("chunk_line"), range(SAVED_AT, STEPS)) == stored_outputs("chunks")[SAVED_AT:]

    def test_a_pickled_profile_and_channel(self, tmp_path):
        unpickle("profile").save(tmp_path / "profile.json")
        assert (tmp_path / "profile.json").read_text() == Path("profile.json").read_text()
        line = DelayLine(unpickle("channel"), ENVS, DT, **MODES["mix"][1])
        assert drive(line, "mix", range(STEPS)) == stored_outputs("mix")


@pytest.mark.usefixtures("release")
class TestTorch:
    @pytest.mark.parametrize("mode", MODES)
    def test_outputs_and_ages(self, torch, mode):
        assert_same(drive(make_line(mode), mode, range(STEPS), torch.from_numpy), stored_outputs(mode))

    @pytest.mark.parametrize("mode", ["hold", "everything"])
    def test_outputs_without_advancing(self, torch, mode):
        assert_same(drive_without_advancing(make_line(mode), torch.from_numpy), stored_outputs(f"{mode} again"))

    def test_a_chunk_line(self, torch):
        assert_same(drive_chunks(make_chunk_line(), range(STEPS), torch.from_numpy), stored_outputs("chunks"))

    @pytest.mark.parametrize("mode", MODES)
    def test_a_checkpoint_resumes_and_is_what_a_new_line_writes(self, torch, mode):
        written = checkpoints(mode, torch.from_numpy)[0]
        for step, state in torch.load("checkpoints.pt", weights_only=True)[mode].items():
            assert describe(written[step]) == describe(in_todays_format(mode, state, torch.from_numpy))
            assert_same(resume(mode, step, state, torch.from_numpy), stored_after_checkpoint(mode, step))

    def test_a_pickled_line_resumes(self, torch):
        for mode, line in torch.load("lines.pt", weights_only=False).items():
            for each in (pickle.loads(pickle.dumps(line)), line):
                assert_same(
                    drive(each, mode, range(SAVED_AT, STEPS), torch.from_numpy), stored_outputs(mode)[SAVED_AT:]
                )


@pytest.mark.usefixtures("release")
class TestAdapters:
    @pytest.mark.parametrize("mode", JAX_MODES)
    @pytest.mark.usefixtures("unoptimised_jax")
    def test_jax_outputs_and_ages(self, mode):
        assert_same(drive_jax(*start_jax(mode), mode, range(STEPS))[1], stored_outputs(mode))

    @pytest.mark.parametrize("mode", JAX_BLENDING_MODES)
    @pytest.mark.usefixtures("unoptimised_jax")
    def test_jax_blends_as_numpy_did_within_float32(self, mode):
        line, state = pickle.loads(pickle.dumps(start_jax(mode)))
        results = drive_jax(line, state, mode, range(STEPS))[1]
        for got, wanted, unit in zip(zip(*results), zip(*stored_outputs(mode)), (10, DT)):  # outputs, and then ages
            np.testing.assert_allclose(got, wanted, rtol=1e-6, atol=unit * 1e-6)

    def test_a_pickled_jax_line_and_state_resume(self, extra):
        extra("jax")
        line, state, fields = pickle.loads(pickle.dumps(unpickle("jax")))
        assert state._fields == fields  # checkpoint libraries store a pytree's leaves under these names
        results = drive_jax(line, state, "randomised", range(SAVED_AT, STEPS))[1]
        assert_same(results, stored_outputs("randomised")[SAVED_AT:])

    def test_pickled_gymnasium_wrappers_resume(self, extra):
        extra("gymnasium")
        for stored, new in zip(unpickle("gymnasium"), make_wrappers(), strict=True):
            np.testing.assert_equal(drive_wrapper(stored), drive_wrapper(new))
            np.testing.assert_equal(stored.reset(seed=2), new.reset(seed=2))

    def test_a_dumped_mjlab_configuration_loads_and_is_what_is_dumped_today(self, extra, tmp_path, monkeypatch):
        transmission = extra("mjlab.actuator.actuator").TransmissionType  # Python 3.11.2 dumps an enum by its name
        monkeypatch.setattr(transmission, "__reduce_ex__", lambda self, _: (transmission, (self.value,)))
        terms = make_mjlab_terms()
        assert unpickle("mjlab") == terms
        loaded = extra("yaml").unsafe_load(Path("mjlab.yaml").read_text())
        assert loaded == {name: dataclasses.asdict(term) for name, term in terms.items()}
        dump_mjlab(tmp_path / "mjlab.yaml", terms)
        assert (tmp_path / "mjlab.yaml").read_text() == Path("mjlab.yaml").read_text()


if __name__ == "__main__":
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    for part in sys.argv[2:]:
        globals()[f"write_{part}"]()
