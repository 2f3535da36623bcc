"""Check where episodes begin under `focus=`, by the ages that the lines then show."""

import copy
import pickle

import numpy as np
import pytest
from lines import channel_of

import truelag
from truelag import Channel, Profile, TruelagError
from truelag.analysis.profiling.build import make_profile
from truelag.core.channel import Segments
from truelag.core.units import MS
from truelag.injectors import ChunkLine, DelayLine

DT, ENVS = 0.05, 1000


def delays(*stalls_at_s, seconds=200, length_s=0.3):
    """Return a sample for every DT, 5 ms late, with messages held for `length_s` from each of the given times."""
    sent = np.arange(round(seconds / DT)) * DT
    values = np.full(len(sent), 0.005)
    for at in stalls_at_s:
        held = (sent > at - DT / 2) & (sent < at + length_s - DT / 2)
        values[held] += at + length_s - sent[held]
    return values


def profile_of(**channels):
    return Profile.from_delays(channels, DT)


def ages(channel, seconds=4.5, envs=ENVS, **options):
    """Return the age at each step of the first episodes, shape (steps, envs)."""
    return run(DelayLine(channel, envs, DT, **options), seconds, np.zeros(envs))


def run(line, seconds, value, dt=DT):
    return np.array([(line.step(value), line.age.tolist())[1] for _ in range(round(seconds / dt))])


def stalled(seen):
    return (seen > 0.19).any(0)


@pytest.mark.parametrize("focus", [0, 0.25, 0.75, 1])
def test_that_share_of_episodes_meets_the_stall(focus):
    share = stalled(ages(channel_of(delays(100), DT), focus=focus)).mean()
    assert share == pytest.approx(focus + (1 - focus) * 4.3 / 200, abs=0.04)


@pytest.mark.parametrize("at_s", [0, 1, 100, 199.5])
def test_the_stall_begins_from_half_a_second_to_four_seconds_in_wherever_it_lies(at_s):
    seen = ages(channel_of(delays(at_s), DT), focus=1)
    begins_s = (seen > 0.19).argmax(0) * DT - 0.15
    assert stalled(seen).all()
    assert 0.5 <= begins_s.min() < 0.8
    assert 3.7 < begins_s.max() <= 4.05


def test_an_outage_of_lost_messages_is_a_stall():
    values = delays()
    values[1000:1010] = np.nan
    assert stalled(ages(channel_of(values, DT), focus=1)).all()


def test_each_reset_draws_again_and_the_other_episodes_are_as_without_focus():
    channel = channel_of(delays(100) + np.random.default_rng(0).choice([0, 0.046], 4000, p=[0.1, 0.9]), DT)
    line = DelayLine(channel, ENVS, DT, focus=0.5)
    first = run(line, 4.5, np.zeros(ENVS))
    line.reset()
    assert (stalled(first) & stalled(run(line, 4.5, np.zeros(ENVS)))).mean() == pytest.approx(0.26, abs=0.05)
    assert (first == ages(channel))[:, ~stalled(first)].all()


@pytest.mark.parametrize("values", [[0.005], [0.004, 0.02, np.nan, 0.01] * 50, [np.nan]])
def test_with_no_stall_focus_changes_nothing(values):
    channel = channel_of(values)
    lines = [DelayLine(channel, 20, 0.01, focus=focus) for focus in (0, 1)]
    assert (run(lines[0], 1, np.zeros(20)) == run(lines[1], 1, np.zeros(20))).all()
    assert lines[0].state_dict()["fingerprint"] == lines[1].state_dict()["fingerprint"]


def test_slight_stalls_and_one_long_outage_do_not_take_the_episodes():
    values = delays(50, 150)
    values[::20] += 0.025
    values[2000:2200] = np.nan
    longest = ages(channel_of(values, DT), seconds=5, focus=1).max(0)
    assert (longest > 0.19).mean() > 0.9
    assert (longest > 0.5).mean() == pytest.approx(1 / 3, abs=0.06)


def marked(values):
    """Return delays with no stall, which take two steps exactly where `values` stall, and otherwise one."""
    return np.where(values > 0.1, 0.06, 0.04)


def saved(profile, tmp_path):
    profile.save(tmp_path / "lab.json")
    return {name: Profile.load(tmp_path / "lab.json")[name] for name in profile}


def healthy():
    return profile_of(action=delays(seconds=70), observation=marked(delays(seconds=70)))


FORMS = {
    "as made": lambda profile, _: profile,
    "loaded for each channel": saved,
    "scaled": lambda profile, _: profile.scaled(1.1, stalls=True),
    "one channel scaled": lambda profile, _: {**profile, "observation": profile["observation"].scaled(1.1)},
    "mixed": lambda profile, _: healthy().mix(profile, weights=[3, 1]),
    "mixed and loaded": lambda profile, path: saved(healthy().mix(profile), path),
    "one mixed channel scaled": lambda profile, _: {k: v.scaled(1.1) for k, v in healthy().mix(profile).items()},
    "pickled": lambda profile, _: pickle.loads(pickle.dumps(profile)),
    "channels pickled apart": lambda profile, _: {k: pickle.loads(pickle.dumps(v)) for k, v in profile.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_channel_with_no_stall_stays_at_its_siblings_position(form, tmp_path):
    profile = FORMS[form](profile_of(action=delays(30, 120), observation=marked(delays(30, 120))), tmp_path)
    action, observation = (ages(profile[name], envs=200, focus=1) for name in ("action", "observation"))
    assert stalled(action).all()
    assert ((action > 0.06).argmax(0) == (observation > 0.06).argmax(0)).all()


def test_the_episodes_are_shared_between_a_rare_stall_and_a_siblings_frequent_ones():
    profile = profile_of(action=delays(190), observation=delays(*range(10, 150)), mild=delays(170, length_s=0.03))
    action, observation = (stalled(ages(profile[name], focus=1)) for name in ("action", "observation"))
    assert not (action & observation).any()
    assert (action.mean(), observation.mean()) == pytest.approx((0.5, 0.5), abs=0.05)
    assert stalled(ages(Profile([profile["action"]])["action"], focus=1)).all()
    assert stalled(ages(profile["action"], focus=1)).mean() == action.mean()  # the new profile left this one alone


def test_a_reduced_and_uneven_channel_is_focused_on_the_stalls_as_played():
    stored = np.rint(delays(15, seconds=20) * 1e9).astype(np.int64)
    order = np.array([0] * 7 + [1] + [0] * 12)
    channel = Channel("link", stored, 10 * MS, np.tile([4, 6], 200), Segments(1000, order))
    assert stalled(ages(channel, focus=1)).all()


@pytest.mark.parametrize("focus", [-0.1, 1.5, float("nan"), True, "0.5", None, (0, 1)])
def test_focus_must_be_a_share(focus):
    with pytest.raises(TruelagError, match="focus is the share of episodes"):
        DelayLine(channel_of([0.01]), 1, DT, focus=focus)


def test_focus_with_start_is_refused():
    with pytest.raises(TruelagError, match="focus= and start= both"):
        DelayLine(channel_of([0.01]), 1, DT, focus=0.5, start=0)
    DelayLine(channel_of([0.01]), 1, DT, focus=0, start=0)


def test_a_pickle_and_a_checkpoint_keep_the_focus():
    channel, value = profile_of(action=delays(30), observation=delays(90))["action"], np.zeros(50)
    line, resumed = (DelayLine(channel, 50, DT, focus=0.75) for _ in range(2))
    run(line, 1, value)
    resumed.load_state_dict(line.state_dict())
    lines = line, resumed, pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(line))))
    for one in lines:
        one.reset()
    wanted, *others = (run(one, 4.5, value) for one in lines)
    assert stalled(wanted).sum() > 10
    assert all((other == wanted).all() for other in others)
    for focus in (0, 0.5):
        with pytest.raises(TruelagError, match="another DelayLine"):
            DelayLine(channel, 50, DT, focus=focus).load_state_dict(line.state_dict())


def test_a_pickle_without_focus_holds_nothing_of_it():
    channel = profile_of(action=delays(30), observation=delays(90))["action"]
    stored = pickle.dumps(DelayLine(channel, 2, DT))
    assert not any(word in stored for word in (b"focus", b"siblings", b"observation"))


def test_a_chunk_line_takes_focus():
    line = ChunkLine(channel_of(delays(100), DT), 100, DT, policy_period=DT, focus=1)
    assert stalled(run(line, 4.5, np.zeros((100, 3)))).all()


def mixed_channel():
    return profile_of(action=delays(20, seconds=70)).mix(profile_of(action=delays(30, 120)))["action"]


@pytest.mark.parametrize("is_mix", [False, True])
def test_torch_gives_numpys_ages_with_indices_on_the_device(torch, monkeypatch, is_mix):
    from truelag.injectors._engine import backends

    on_device = backends.TorchBackend(torch.device("cpu"), indices_on_host=False)
    monkeypatch.setattr(backends, "_torch_backend", lambda *_: on_device)
    channel = mixed_channel() if is_mix else channel_of(delays(100), DT)
    seen = run(DelayLine(channel, 50, DT, focus=0.6), 4.5, torch.zeros(50))
    np.testing.assert_allclose(seen, ages(channel, envs=50, focus=0.6), atol=1e-6)


def test_focus_reads_nothing_back_from_the_device(torch):
    line, value = DelayLine(mixed_channel(), 8, DT, focus=0.6), torch.empty(8, device="meta")
    line.step(value)
    line.reset(torch.empty(8, dtype=torch.bool, device="meta"))
    assert line.step(value).device.type == "meta"  # a meta tensor has no values, so reading one would raise


def test_focus_works_under_torch_compile(torch):
    line, twin = (DelayLine(mixed_channel(), 50, DT, focus=0.6) for _ in range(2))

    def advance(line, value, done):
        line.reset(done)
        return line.step(value)

    compiled = torch.compile(lambda value, done: advance(line, value, done), backend="aot_eager", fullgraph=True)
    for step in range(90):
        given = torch.full((50,), float(step)), torch.arange(50) == step
        assert torch.equal(compiled(*given), advance(twin, *given))


@pytest.mark.parametrize("focus", [0.6, 1])
def test_jax_gives_numpys_ages_under_jit(extra, unoptimised_jax, focus):
    jax = extra("jax")
    from truelag.injectors.jax import DelayLine as JaxLine

    line = pickle.loads(pickle.dumps(JaxLine(mixed_channel(), DT, focus=focus)))

    def step(state, _):
        state = line.step(state, 0.0)[0]
        return state, line.age(state)

    seen = jax.jit(jax.vmap(lambda env: jax.lax.scan(step, line.init(0.0, env), length=90)[1]))(np.arange(50))
    np.testing.assert_allclose(seen.T, ages(mixed_channel(), envs=50, focus=focus), atol=1e-6)


def test_gymnasium_takes_focus(extra):
    gymnasium = extra("gymnasium")
    from truelag.injectors.gymnasium import ReplayTiming

    profile = profile_of(action=delays(100), observation=delays(100))
    env = ReplayTiming(gymnasium.make("Pendulum-v1"), **profile, focus=1, interpolate=True)
    for seed in range(3):
        env.reset(seed=seed)
        infos = [env.step(np.zeros(1, dtype=np.float32))[-1] for _ in range(90)]
        assert all(max(info[f"{name}_age"] for info in infos) > 0.19 for name in profile)


def test_the_mujoco_stepper_takes_focus(extra):
    mujoco = extra("mujoco")
    from truelag.injectors.mujoco import Stepper

    model = mujoco.MjModel.from_xml_string(f'<mujoco><option timestep="{DT}"/></mujoco>')
    channel = channel_of(delays(100), DT)
    stepper = Stepper(model, mujoco.MjData(model), lambda _: [], period=DT, action=channel, focus=1)
    for _ in range(3):
        stepper.reset()
        assert max((stepper.step(), stepper.ages["action"])[1] for _ in range(90)) > 0.19


@pytest.mark.parametrize("number", ["02", "08", "10"])
def test_on_real_wifi_the_episodes_meet_the_scans_spikes(corpus, number):
    recording = truelag.load(corpus / "wifi" / f"scan_{number}.csv")
    profile = make_profile([recording], splits=["observation,action"]).profile

    def share_that_meets_one(focus):
        lines = [DelayLine(one, 500, 0.01, send_every=2, focus=focus, max_delay=5) for one in profile.values()]
        return np.any([run(line, 5, np.zeros(500), 0.01) > 0.095 for line in lines], axis=(0, 1)).mean()

    assert share_that_meets_one(0) < 0.25
    assert share_that_meets_one(0.75) > 0.6


def test_a_copy_of_a_profile_is_equal_to_it():
    profile = Profile.from_delays({"observation": [0.01], "action": [0.02]}, period=0.01)
    assert copy.copy(profile) == profile == Profile(profile.values())
    assert [one.name for one in Profile([profile["action"]])["action"].siblings] == []
