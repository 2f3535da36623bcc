import copy
import io
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truelag import Channel, Profile, TruelagError, TruelagWarning
from truelag.core.channel import Segments
from truelag.core.units import MISSING, MS
from truelag.injectors import DelayLine

ENVS = 3


def channel_of(delays, period=0.01, **labels):
    return Profile.from_delays({"link": delays}, period=period, **labels)["link"]


def counter(line, steps, envs=1):
    return np.array([line.step(np.full(envs, float(k))) for k in range(steps)]).squeeze()


class Model:
    """One environment, message by message, as the design words it. Times are whole milliseconds."""

    def __init__(self, case):
        self.case, self.messages = case, None
        self.recording = [(time // MS, delay) for time, delay in zip(*case["channel"].samples())]

    def reset(self):
        self.messages = None

    def step(self, k, value):
        case, now = self.case, k * self.case["dt"]
        if self.messages is None:
            self.began = now
            self.messages = [(now, now, value if case["initial"] is None else case["initial"])]
        if k % case["send_every"] == 0:
            position = (case["start"] + now - self.began) % round(case["channel"].duration_s * 1000)
            delay = [delay for time, delay in self.recording if time <= position][-1]
            if delay != MISSING and delay <= case["max_delay"] * MS:
                self.messages.append((now, now + int(delay) // MS, value))
        moments = range(now, now + case["dt"]) if case["interpolate"] else [now]
        shown = [[message for message in self.messages if message[1] <= moment][-1] for moment in moments]
        mean = Fraction(1, len(shown))
        return float(sum(value for _, _, value in shown) * mean), float(sum(now - sent for sent, _, _ in shown) * mean)


@st.composite
def channels(draw):
    fates = st.one_of(st.just(MISSING), st.integers(0, 12).map(MS.__mul__), st.integers(0, 90).map(MS.__mul__))
    runs = draw(st.lists(st.tuples(fates, st.sampled_from([1, 1, 1, 2, 30])), min_size=1, max_size=20))
    delays = np.array([fate for fate, length in runs for _ in range(length)])
    gaps = segments = None
    form = draw(st.sampled_from(["even", "uneven", "reduced"]))
    if form == "uneven":
        gaps = np.array([*(draw(st.integers(0, 4)) for _ in delays[1:]), 1])
    elif form == "reduced":
        segments = Segments(len(delays), np.array(draw(st.lists(st.integers(0, 1), min_size=1, max_size=5))))
        delays = np.concatenate((delays, delays[::-1]))
    return Channel("link", delays, draw(st.integers(1, 7)) * MS, gaps, segments)


CASES = st.fixed_dictionaries(
    {
        "channel": channels(),
        "dt": st.integers(1, 10),
        "send_every": st.sampled_from([1, 1, 2, 3, 11]),
        "start": st.integers(0, 500),
        "max_delay": st.sampled_from([1000, 1000, 20]),
        "initial": st.sampled_from([None, -5]),
        "interpolate": st.booleans(),
        "resets": st.dictionaries(st.integers(0, 79), st.sets(st.integers(0, ENVS - 1)).map(sorted), max_size=5),
    }
)


def line_for(case, **options):
    seconds = {key: case[key] / 1000 for key in ("dt", "start", "max_delay")}
    others = {key: case[key] for key in ("send_every", "initial", "interpolate")}
    return DelayLine(case["channel"], ENVS, **{**seconds, **others, **options})


def check_against_the_model(case, convert):
    line, models = line_for(case), [Model(case) for _ in range(ENVS)]
    for k, values in enumerate(np.random.default_rng(0).integers(0, 1000, (80, ENVS))):
        if k in case["resets"]:
            line.reset(case["resets"][k])
            for env in case["resets"][k]:
                models[env].reset()
        output = line.step(convert(values.astype(float)))
        wanted, age_ms = np.transpose([model.step(k, int(value)) for model, value in zip(models, values)])
        np.testing.assert_allclose(output, wanted, rtol=0, atol=1e-3 if case["interpolate"] else 0)
        np.testing.assert_allclose(line.age, age_ms / 1000, rtol=0, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*max_delay")
class TestAgainstAModel:
    @settings(max_examples=300)
    @given(CASES)
    def test_numpy(self, case):
        check_against_the_model(case, np.asarray)

    @given(case=CASES)
    def test_torch(self, torch, case):
        check_against_the_model(case, torch.from_numpy)

    @given(case=CASES)
    def test_torch_with_the_bookkeeping_that_a_gpu_gets(self, torch, case):
        from truelag.injectors.arrays import arrays_of

        with pytest.MonkeyPatch.context() as patch:
            cpu = arrays_of(torch.zeros(1))
            patch.setattr(cpu, "for_indices", cpu)
            check_against_the_model(case, torch.from_numpy)
            lines = [line_for(case, start=None, seed=2**40 + 5) for _ in range(2)]
            for k in range(40):
                if k == 9:
                    lines[0].reset(torch.tensor([0, 2]))
                    lines[1].reset([0, 2])
                value = np.full(ENVS, float(k))
                np.testing.assert_allclose(lines[0].step(torch.from_numpy(value)), lines[1].step(value), atol=1e-3)

    @given(CASES, st.integers(0, 30))
    def test_a_checkpoint_or_a_copy_goes_on_alike(self, case, steps):
        line, restored = line_for(case, start=None), line_for(case, start=None)
        counter(line, steps, ENVS)
        line.reset([1])
        state, twin = line.state_dict(), copy.deepcopy(line)
        wanted = counter(line, 40, ENVS)
        restored.load_state_dict(state)
        np.testing.assert_array_equal(counter(restored, 40, ENVS), wanted)
        np.testing.assert_array_equal(counter(twin, 40, ENVS), wanted)


@pytest.mark.parametrize("delay", [0, 0.001, 0.0137, 0.02, 0.051])
def test_interpolation_shifts_a_ramp_by_the_delay(delay):
    line = DelayLine(channel_of([delay]), 1, 0.02, interpolate=True)
    np.testing.assert_allclose(counter(line, 20)[4:], np.arange(4, 20) - delay / 0.02, atol=1e-6)
    assert line.age == pytest.approx([delay], abs=1e-8)


def test_interpolation_turns_no_infinity_into_nan():
    line = DelayLine(channel_of([0.005]), 1, 0.01, interpolate=True)
    assert [line.step(np.array([value]))[0] for value in (2.0, np.inf, np.inf, 4.0, 6.0)] == [2, np.inf, np.inf, 4, 5]


def test_periods_that_are_no_whole_nanoseconds():
    assert counter(DelayLine(channel_of([0.1]), 1, 1 / 30), 10)[-1] == 6
    every_other = DelayLine(channel_of([0, np.nan], period=1 / 60), 1, 1 / 30, start=0)
    assert counter(every_other, 50).tolist() == list(range(50))


class TestPositions:
    PLACES = np.arange(1000) * 1e-6

    def where(self, num_envs, resets=(), dt=0.001, **options):
        """The sample at which each environment starts, told by how much of its first message shows at once."""
        line = DelayLine(channel_of(self.PLACES, 0.0007), num_envs, dt, initial=0, interpolate=True, **options)
        for ids in resets:
            line.step(np.ones(num_envs))
            line.reset(ids)
        return np.rint((1 - line.step(np.ones(num_envs))) * dt * 1e6)

    def test_they_are_uniform_and_independent(self):
        first, second, other_seed = self.where(20_000), self.where(20_000, [None]), self.where(20_000, seed=1)
        for places in (first, second, other_seed):
            assert np.abs(np.sort(places) / 1000 - np.linspace(0, 1, 20_000)).max() < 0.015
        correlations = np.corrcoef([first, np.roll(first, 1), second, other_seed]) - np.eye(4)
        assert np.abs(correlations).max() < 0.03

    def test_they_depend_on_seed_index_and_number_of_resets_alone(self):
        whole = self.where(10, [None, None])
        np.testing.assert_array_equal(self.where(4, [None, None], env_offset=6), whole[6:])
        np.testing.assert_array_equal(self.where(10, [None, None], dt=0.02), whole)
        assert self.where(10, [[3], [5], [], [3]])[3] == whole[3]

    def test_a_stall_hits_observation_and_action_together(self):
        delays = np.where(np.arange(200) < 60, np.nan, 0)
        profile = Profile.from_delays({"observation": delays, "action": delays}, period=0.005)
        slow, fast = DelayLine(profile["observation"], 50, 0.02), DelayLine(profile["action"], 50, 0.005, send_every=4)
        np.testing.assert_array_equal(counter(slow, 100, 50) * 4, counter(fast, 400, 50)[::4])


@pytest.mark.parametrize("ids", [[1], (1,), 1, [-2], np.array([1, 1]), np.array([False, True, False]), slice(1, 2)])
def test_every_way_to_name_an_environment(ids):
    line = DelayLine(channel_of([0.05]), 3, 0.01)
    counter(line, 10, 3)
    line.reset(ids)
    assert line.age.tolist() == [0.05, 0, 0.05]
    assert line.step(np.full(3, 10.0)).tolist() == [5, 10, 5]


@pytest.mark.parametrize(("shape", "dtype"), [((), bool), ((4, 5, 3), np.uint8), ((0,), np.float16), ((2,), np.int64)])
def test_any_shape_and_dtype_and_no_output_changes_later(shape, dtype):
    line, value = DelayLine(channel_of([0.02]), 2, 0.01), np.zeros((2, *shape), dtype)
    inputs, outputs = np.random.default_rng(0).integers(0, 2, (30, 2, *shape)).astype(dtype), []
    for frame in inputs:
        value[...] = frame  # simulators reuse their buffers
        outputs.append(line.step(value))
    assert outputs[0].dtype == dtype
    np.testing.assert_array_equal(outputs[2:], inputs[:-2])


class TestTorch:
    @pytest.mark.parametrize("interpolate", [False, True])
    @pytest.mark.parametrize("segments", [None, Segments(2, np.array([0, 1, 0]))])
    def test_nothing_waits_on_the_device(self, torch, interpolate, segments):
        """A tensor on `meta` has no values, so any attempt to read one raises."""
        channel = Channel("link", np.array([3 * MS, MISSING, 20 * MS, 0]), 3 * MS, segments=segments)
        line = DelayLine(channel, 8, 0.005, send_every=2, initial=0.0, interpolate=interpolate)
        value, ids = torch.empty(8, 3, 4, device="meta"), torch.empty(2, dtype=torch.int32, device="meta")
        for env_ids in (ids, value[:, 0, 0] > 0, [1, 2], torch.tensor([3]), slice(2), None) * 2:
            line.reset(env_ids)
            output = line.step(value)
        assert (output.device.type, output.shape, line.age.device.type) == ("meta", value.shape, "meta")
        with pytest.raises((NotImplementedError, RuntimeError)):
            line.age.tolist()

    @pytest.mark.parametrize("dtype", ["bfloat16", "uint8", "uint16", "bool"])
    def test_dtypes(self, torch, dtype):
        line = DelayLine(channel_of([0.01]), 2, 0.01)
        frames = torch.randint(2, (5, 2, 3, 4, 4)).to(getattr(torch, dtype))
        assert torch.equal(torch.stack([line.step(frame) for frame in frames])[1:], frames[:-1])

    @pytest.mark.parametrize("interpolate", [False, True])
    def test_in_and_out_of_inference_mode_and_autograd(self, torch, interpolate):
        line = DelayLine(channel_of([0.01]), 2, 0.01, interpolate=interpolate)
        with torch.inference_mode():
            line.step(torch.ones(2))
        line.reset(torch.tensor([1, 0], dtype=torch.uint8))
        output = line.step(torch.zeros(2, requires_grad=True))
        assert (output.tolist(), output.requires_grad) == ([0, 1], False)

    @pytest.mark.parametrize("steps", [0, 7])
    def test_a_checkpoint_loads_with_weights_only(self, torch, steps):
        line, restored = (DelayLine(channel_of([0.01, 0.04, np.nan]), 4, 0.01) for _ in range(2))
        values, file = torch.rand(20, 4, 2), io.BytesIO()
        for value in values[:steps]:
            line.step(value)
        torch.save(line.state_dict(), file)
        restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        assert all(torch.equal(line.step(value), restored.step(value)) for value in values[steps:])


class TestWarnings:
    def test_the_share_that_is_too_late(self):
        with pytest.warns(TruelagWarning, match="25% of the messages.*later than max_delay"):
            DelayLine(channel_of([0.01, 2, 0.01, np.nan]), 1, 0.01)

    def test_a_rate_far_from_the_measured_one(self):
        channel = channel_of([0.01], period=0.001, origin="measured")
        DelayLine(channel, 1, 0.002)
        with pytest.warns(TruelagWarning, match="measured at 1000 Hz and is replayed at 50 Hz.*Wi-Fi awake"):
            DelayLine(channel, 1, 0.005, send_every=4)

    def test_a_round_trip_used_twice(self):
        channel = channel_of([0.01], kind="round_trip")
        lines = [DelayLine(channel, 1, 0.01)]
        with pytest.warns(TruelagWarning, match="counts the delay twice"):
            lines.append(DelayLine(channel, 1, 0.01))


def stepped(**options):
    line = DelayLine(channel_of([0.5]), 2, 0.01, **options)
    line.step(np.zeros((2, 3)))
    return line


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DelayLine(channel_of([0]), 2, 0), "dt must be"),
        (lambda: DelayLine(channel_of([0]), 2.5, 0.01), "num_envs must be"),
        (lambda: DelayLine("action", 2, 0.01), "takes one channel"),
        (lambda: DelayLine(channel_of([0]), 2, 0.01).step(np.zeros(3)), r"must be \(2, \.\.\.\)"),
        (lambda: DelayLine(channel_of([0]), 2, 0.01, interpolate=True).step(np.arange(2)), "floating-point"),
        (lambda: DelayLine(channel_of([0.5]), 4096, 0.001).step(np.zeros((4096, 1000))), r"15,\d{3} MiB.*2,048 MiB"),
        (lambda: stepped().step(np.zeros((2, 4))), r"carries \(2, 3\)"),
        (lambda: stepped().reset([2]), "from 0 to 1"),
        (lambda: stepped().reset([True]), "needs 2 entries"),
        (lambda: DelayLine(channel_of([0]), 3, 0.01).reset(np.array([0, 0, 1])), "as booleans"),
        (lambda: stepped(initial=[1, 2]), "initial= does not fit"),
        (lambda: stepped().load_state_dict(stepped(seed=1).state_dict()), "another DelayLine"),
    ],
)
def test_a_mistake_is_an_error_and_never_a_silent_zero_delay(mistake, message):
    with pytest.raises(TruelagError, match=message):
        mistake()
