"""Check DelayLine's interface on numpy and torch, eager and compiled. test_engines.py checks its outputs."""

import copy
import io
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lines import CASES, ENVS, channel_of, counter, line_for
from support import ROOT

from truelag import Channel, Profile, TruelagError, TruelagWarning
from truelag.core.channel import Segments
from truelag.core.units import MISSING, MS
from truelag.injectors import DelayLine


@pytest.mark.filterwarnings("ignore:.*max_delay")
@given(CASES, st.integers(0, 30))
def test_a_checkpoint_or_a_copy_resumes_with_the_same_outputs(case, steps):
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


def test_interpolation_with_hundreds_of_messages_in_flight():
    line = DelayLine(channel_of([0.6005]), 1, 0.001, interpolate=True)
    np.testing.assert_allclose(counter(line, 1400)[601:], np.arange(601, 1400) - 600.5)


def test_a_short_interpolated_delay_fits_in_four_copies_of_the_input():
    line = DelayLine(channel_of([0.004]), 2, 0.02, interpolate=True, max_bytes=4 * 16)
    np.testing.assert_allclose(counter(line, 5, 2)[-1], 3.8)


def test_interpolation_turns_no_infinity_into_nan():
    line = DelayLine(channel_of([0.005]), 1, 0.01, interpolate=True)
    assert [line.step(np.array([value]))[0] for value in (2.0, np.inf, np.inf, 4.0, 6.0)] == [2, np.inf, np.inf, 4, 5]


def test_periods_that_are_no_whole_nanoseconds():
    assert counter(DelayLine(channel_of([0.1]), 1, 1 / 30), 10)[-1] == 6
    every_other = DelayLine(channel_of([0, np.nan], period=1 / 60), 1, 1 / 30, start=0)
    assert counter(every_other, 50).tolist() == list(range(50))


class TestPositions:
    DELAYS = np.arange(1000) * 1e-6

    def positions(self, num_envs, resets=(), dt=0.001, **options):
        """Return the sample at which each environment starts, from the weight of its first message in the output."""
        line = DelayLine(channel_of(self.DELAYS, 0.0007), num_envs, dt, initial=0, interpolate=True, **options)
        for ids in resets:
            line.step(np.ones(num_envs))
            line.reset(ids)
        return np.rint((1 - line.step(np.ones(num_envs))) * dt * 1e6)

    def test_they_are_uniform_and_independent(self):
        first, second, other_seed = (
            self.positions(20_000),
            self.positions(20_000, [None]),
            self.positions(20_000, seed=1),
        )
        for positions in (first, second, other_seed):
            assert np.abs(np.sort(positions) / 1000 - np.linspace(0, 1, 20_000)).max() < 0.015
        correlations = np.corrcoef([first, np.roll(first, 1), second, other_seed]) - np.eye(4)
        assert np.abs(correlations).max() < 0.03

    def test_they_depend_on_seed_index_and_number_of_resets_alone(self):
        whole = self.positions(10, [None, None])
        np.testing.assert_array_equal(self.positions(4, [None, None], env_offset=6), whole[6:])
        np.testing.assert_array_equal(self.positions(10, [None, None], dt=0.02), whole)
        assert self.positions(10, [[3], [5], [], [3]])[3] == whole[3]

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


def check_nonzero(indices_of, shape):
    """Check that every set of four environments can be reset by the result of a `nonzero`, and no other with it."""
    for flags in itertools.product([False, True], repeat=4):
        line = DelayLine(channel_of([0.05]), 4, 0.01)
        counter(line, 10, 4)
        line.reset(indices_of(np.reshape(flags, shape)))
        assert (line.age == 0).tolist() == list(flags)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
@pytest.mark.parametrize("indices_of", [np.nonzero, np.argwhere, np.asarray, lambda done: np.argwhere(done).tolist()])
def test_reset_takes_the_result_of_numpys_nonzero(indices_of, shape):
    check_nonzero(indices_of, shape)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
@pytest.mark.parametrize("as_tuple", [False, True])
def test_reset_takes_the_result_of_torchs_nonzero(torch, device, as_tuple, shape):
    check_nonzero(lambda done: torch.from_numpy(done).to(device).nonzero(as_tuple=as_tuple), shape)


@pytest.mark.parametrize("indices_of", [np.nonzero, np.argwhere])
def test_indices_on_several_axes_are_refused(indices_of):
    line, done = DelayLine(channel_of([0.05]), 3, 0.01), np.array([[False, False], [True, True], [False, False]])
    counter(line, 10, 3)
    with pytest.raises(TruelagError, match=r"like done\.any\(-1\)"):
        line.reset(indices_of(done))
    line.reset(done.any(-1))
    assert line.age.tolist() == [0.05, 0, 0.05]


def test_a_row_of_two_indices_resets_both():
    line = DelayLine(channel_of([0.05]), 3, 0.01)
    counter(line, 10, 3)
    line.reset(np.array([[1, 2]]))
    assert line.age.tolist() == [0.05, 0, 0]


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
        """Run on the `meta` device, whose tensors have no values, so that any attempt to read one raises."""
        channel = Channel("link", np.array([3 * MS, MISSING, 20 * MS, 0]), 3 * MS, segments=segments)
        line = DelayLine(channel, 8, 0.005, send_every=2, initial=0.0, interpolate=interpolate)
        value, ids = torch.empty(8, 3, 4, device="meta"), torch.empty(2, dtype=torch.int32, device="meta")
        for env_ids in (ids, value[:, 0, 0] > 0, [1, 2], torch.tensor([3]), slice(2), None) * 2:
            line.reset(env_ids)
            output = line.step(value)
        assert (output.device.type, output.shape, line.age.device.type) == ("meta", value.shape, "meta")
        with pytest.raises((NotImplementedError, RuntimeError)):
            line.age.tolist()

    @pytest.mark.parametrize("interpolate", [False, True])
    def test_a_randomised_mix_agrees_with_numpy_and_never_waits(self, torch, device, interpolate):
        random = np.random.default_rng(0)
        rooms = [Profile.from_delays({"a": random.uniform(0, 0.05, 99)}, period) for period in (0.003, 0.02)]
        options = {"scale": (0.5, 2), "offset": (0, 0.01), "interpolate": interpolate}
        ours, numpy, on_meta = (DelayLine(Profile.mix(*rooms)["a"], 64, 0.005, **options) for _ in range(3))
        for value, done in zip(random.random((60, 64, 2)), random.random((60, 64)) < 0.05):
            outputs = []
            for line, place in ((ours, device), (on_meta, "meta")):
                line.reset(torch.from_numpy(done).to(place))
                outputs.append(line.step(torch.from_numpy(value).to(place)))
            numpy.reset(done)
            np.testing.assert_allclose(outputs[0].cpu(), numpy.step(value), atol=1e-5)

    @pytest.mark.parametrize("interpolate", [False, True])
    def test_with_indices_on_the_host_the_data_stays_on_its_device(self, torch, interpolate):
        line = DelayLine(channel_of([0.012]), 8, 0.005, may_wait=True, scale=(0.5, 2), interpolate=interpolate)
        for env_ids in (torch.tensor([3]), [1, 2], None) * 2:
            line.reset(env_ids)
            output = line.step(torch.empty(8, 3, device="meta"))
        assert (output.device.type, output.shape, line.age.device.type) == ("meta", (8, 3), "meta")

    def test_a_reset_from_the_host_is_copied_to_the_device_without_waiting(self, torch, monkeypatch):
        line, copy_to, waits = DelayLine(channel_of([0.01]), 3, 0.01), torch.Tensor.to, []
        line.step(torch.empty(3, device="meta"))

        def recorded(tensor, *given, **named):
            waits.extend([not named.get("non_blocking")] * tensor.is_cpu)
            return copy_to(tensor, *given, **named)

        monkeypatch.setattr(torch.Tensor, "to", recorded)
        for env_ids in (torch.tensor([1]), torch.tensor([True, False, True]), np.array([True, False, False])[::-1]):
            line.reset(env_ids)
        assert waits == [False] * 3

    @pytest.mark.parametrize("interpolate", [False, True])
    def test_torch_1_10_with_indices_on_the_device_gives_numpys_outputs(self, python38, unpacked, interpolate):
        code = f"""
import numpy as np, torch
from truelag import Profile
from truelag.injectors import DelayLine, _engine
backend = _engine.backends.backend_of(torch.zeros(1))
backend.index_backend = backend
channel = Profile.from_delays(dict(a=[0.012, np.nan, 0.031, 0.004]), period=0.01)["a"]
ours, numpy = (DelayLine(channel, 8, 0.005, scale=(0.5, 2), interpolate={interpolate}) for _ in range(2))
for value in torch.rand(40, 8, 2):
    ours.reset(value[:, 0] < 0.05), numpy.reset(value[:, 0].numpy() < 0.05)
    np.testing.assert_array_equal(ours.step(value), numpy.step(value.numpy()))
"""
        environment = {"PYTHONPATH": f"{unpacked('python38')}:{ROOT}"}
        done = subprocess.run([python38, "-c", code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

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


class TestCompiled:
    @pytest.mark.parametrize("options", [{}, {"interpolate": True, "scale": (0.5, 2), "send_every": 2}])
    def test_one_graph_serves_every_step_and_gives_the_eager_outputs(self, torch, device, options):
        from torch._dynamo.testing import CompileCounterWithBackend

        def substeps(line, value, done):
            line.reset(done)
            return torch.stack([line.step(value), line.step(value), line.step(2 * value)]) + 1, line.age

        lines = [DelayLine(channel_of([0.01, 0.04, np.nan, 0.025]), 4, 0.01, **options) for _ in range(2)]
        compiler = CompileCounterWithBackend("inductor")
        torch.compiler.reset()
        compiled = torch.compile(substeps, backend=compiler, fullgraph=True)
        for step in range(30):
            given = torch.full((4, 2), float(step), device=device), torch.arange(4, device=device) == step % 7
            torch.testing.assert_close(compiled(lines[0], *given), substeps(lines[1], *given))
        assert compiler.frame_count <= 2  # the first call finds out the device

    def test_cuda_graphs_do_not_freeze_it(self, torch, device):
        line = DelayLine(channel_of([0.03]), 2, 0.01)
        step = torch.compile(lambda value: line.step(value + 1) * 2, mode="reduce-overhead", fullgraph=True)
        outputs = [step(torch.full((2,), float(count), device=device))[0].item() for count in range(12)]
        assert outputs == [2 * (max(count - 3, 0) + 1) for count in range(12)]

    def test_reset_takes_a_tuple_of_indices_for_each_axis(self, torch):
        line = DelayLine(channel_of([0.05]), 3, 0.01)
        counter(line, 10, 3)
        torch.compile(line.reset, backend="aot_eager", fullgraph=True)((torch.tensor([1]), torch.tensor([0])))
        assert line.age.tolist() == [0.05, 0, 0.05]

    def test_a_copy_is_a_line_of_its_own(self, torch):
        line = DelayLine(channel_of([0.01]), 1, 0.01)
        twin, step = copy.deepcopy(line), torch.compile(DelayLine.step, backend="aot_eager", fullgraph=True)
        assert [step(one, torch.tensor([value])).item() for one, value in ((line, 1), (twin, 2), (line, 3))] == [
            1,
            2,
            1,
        ]


def test_each_rank_of_a_real_distributed_run_gets_its_own_positions(torch, tmp_path):
    code = f"""
import sys, numpy, torch.distributed, truelag
from truelag.injectors import DelayLine
torch.distributed.init_process_group("gloo", init_method="file://{tmp_path}/meet", rank=int(sys.argv[1]), world_size=2)
line = DelayLine(truelag.Profile.from_delays({{"a": [0.5]}}, 1)["a"], 3, 0.01, scale=(0, 1))
print(*[line.step(numpy.full(3, k)) for k in range(60)][-1])
torch.distributed.barrier()
"""
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", code, rank], stdout=subprocess.PIPE, env=environment) for rank in "01"
    ]
    whole = counter(DelayLine(channel_of([0.5], 1), 6, 0.01, scale=(0, 1)), 60, 6)[-1]
    assert [int(word) for rank in ranks for word in rank.communicate()[0].split()] == whole.tolist()
    assert whole[:3].tolist() != whole[3:].tolist()


def test_a_launchers_rank_counts_before_any_group_exists(monkeypatch):
    def last(count):
        return counter(DelayLine(channel_of([0.5]), count, 0.01, scale=(0, 1)), 60, count)[-1].tolist()

    whole = last(9)
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "2")
    assert last(3) == whole[6:]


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

    @pytest.mark.filterwarnings("error")
    @pytest.mark.parametrize("argument", ["seed", "env_offset"])
    def test_a_round_trip_for_each_seed_is_used_once(self, argument):
        channel = channel_of([0.01], kind="round_trip")
        lines = [DelayLine(channel, 2, 0.01, **{argument: number}) for number in range(4)]
        assert [line.step(np.ones((2, 3))).sum() for line in lines] == [6] * 4

    @pytest.mark.filterwarnings("error")
    def test_a_line_that_replaces_another_uses_a_round_trip_once(self):
        channel = channel_of([0.01], kind="round_trip")
        for factor in (1, 2, 3):
            line = DelayLine(channel.scaled(factor), 2, 0.01)
            assert line.step(np.ones((2, 3))).sum() == 6

    def test_a_round_trip_used_again_beside_a_line_that_has_run(self):
        channel = channel_of([0.01], kind="round_trip")
        observation = DelayLine(channel, 2, 0.01)
        observation.step(np.zeros((2, 3)))
        action = DelayLine(channel, 2, 0.01)
        with pytest.warns(TruelagWarning, match="counts the delay twice"):
            action.step(np.zeros((2, 3)))

    def test_a_round_trip_used_twice_with_two_seeds(self):
        channel = channel_of([0.01], kind="round_trip")
        observation, action = (DelayLine(channel, 2, 0.01, seed=seed) for seed in (1, 2))
        observation.step(np.zeros((2, 48)))
        with pytest.warns(TruelagWarning, match="counts the delay twice"):
            action.step(np.zeros((2, 12)))
        lines = [DelayLine(channel, 3, 0.01, seed=1, direction="observation")]
        with pytest.warns(TruelagWarning, match="counts the delay twice"):
            lines.append(DelayLine(channel, 3, 0.01, seed=2, direction="action"))


def stepped(**options):
    line = DelayLine(channel_of([0.5]), 2, 0.01, **options)
    line.step(np.zeros((2, 3)))
    return line


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DelayLine(channel_of([0]), 2, 0), "dt must be"),
        (lambda: DelayLine(channel_of([0]), 2, 5), "dt is the seconds"),
        (lambda: stepped(send_every=0.02), "send_every must be a number of steps"),
        (lambda: stepped(offset=(0, 5)), "is in seconds"),
        (lambda: stepped(scale=(2, 1)), "from low to high"),
        (lambda: stepped(scale="2"), "from low to high"),
        (lambda: stepped(scale=(0, 1.5)).randomise(scale=2), "widest"),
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
