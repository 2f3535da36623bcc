"""Check what is particular to `fused=True`. test_engines.py holds its outputs to the model."""

import collections
import copy
import doctest
import pickle
import re
import sys

import numpy as np
import pytest
from engines import random_arguments
from hypothesis import given, settings
from hypothesis import strategies as st
from lines import channel_of

from truelag import Profile, TruelagError
from truelag.injectors import DelayLine

ENVS = 6
MODES = {
    "plain": {},
    "recommended": {"offset": (0, 0.02), "focus": 0.75, "interpolate": True},
    "everything": {"scale": (0.5, 2), "offset": (0, 0.01), "focus": 0.5, "send_every": 2.5, "initial": -1.0},
}
NO_KERNEL = {"alias", "detach", "empty", "select", "view", "_unsafe_view"}  # torch operations that launch nothing


def mixed_channel():
    random = np.random.default_rng(0)
    delays = np.where(random.random((2, 400)) < 0.1, np.nan, random.uniform(0, 0.03, (2, 400)))
    delays[0, 200:220] = np.linspace(0.2, 0.01, 20)
    return Profile.mix(*(Profile.from_delays({"a": row}, 0.01) for row in delays))["a"]


def pair(**options):
    """Return a fused line, and the same line without."""
    return [DelayLine(mixed_channel(), ENVS, 0.01, fused=fused, **options) for fused in (True, False)]


@pytest.fixture
def inputs(torch, device):
    return torch.randn(40, ENVS, 5, generator=torch.Generator().manual_seed(0)).to(device)


def assert_same_steps(torch, lines, inputs):
    for value in inputs:
        outputs = [line.step(value) for line in lines]
        torch.testing.assert_close(*outputs, rtol=0, atol=0, equal_nan=True)
        assert torch.equal(*(line.age for line in lines))


@pytest.mark.filterwarnings("ignore:.*max_delay")
@settings(max_examples=40)
@given(arguments=random_arguments(), steps=st.integers(0, 30))
def test_its_checkpoint_is_the_unfused_lines_and_either_resumes_from_it(torch, device, arguments, steps):
    fused, plain, *resumed = (DelayLine(num_envs=ENVS, fused=flag, **arguments) for flag in (True, False) * 2)
    inputs = torch.arange(40.0 * ENVS, device=device).reshape(40, ENVS).sin()
    assert_same_steps(torch, (fused, plain), inputs[:steps])
    for line in (fused, plain):
        line.step(inputs[0])
        line.reset([1, 4])
    state, wanted = fused.state_dict(), plain.state_dict()
    assert state.keys() == wanted.keys()
    for key, one in state.items():
        assert torch.equal(one, wanted[key]) if torch.is_tensor(one) else one == wanted[key], key
    for line in resumed:
        line.load_state_dict(state)
    for line in (copy.deepcopy(fused), *resumed):
        assert_same_steps(torch, (line, copy.deepcopy(plain)), inputs[steps:])


@pytest.mark.parametrize("mode", MODES)
def test_a_step_is_two_launches_and_a_reset_one(torch, extra, monkeypatch, inputs, mode):
    from torch.utils._python_dispatch import TorchDispatchMode

    warp, seen = extra("warp"), collections.Counter()

    class Counted(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            seen[operation.overloadpacket.__name__] += 1
            return operation(*arguments, **(options or {}))

    def launches(call, argument):
        seen.clear()
        with Counted():
            call(argument)
        return {name: count for name, count in seen.items() if name not in NO_KERNEL}

    fused, plain = pair(**MODES[mode])
    fused.step(inputs[0, :, :3])
    launch = warp.Launch.launch
    monkeypatch.setattr(warp.Launch, "launch", lambda *arguments: (seen.update(["warp"]), launch(*arguments)))
    done = inputs[0, :, 0] > 0
    for env_ids in (done, done.nonzero(), done.nonzero()[:, 0].int(), done.byte(), None, slice(None)):
        assert launches(fused.reset, env_ids) == {"warp": 1}
        assert launches(fused.step, inputs[1, :, 1:4]) == {"warp": 2}
    assert launches(plain.step, inputs[0])  # so torch's kernels would have been counted


@pytest.mark.parametrize("mode", MODES)
def test_a_captured_graph_replays_steps_and_resets(torch, extra, device, inputs, mode):
    """Use a CUDA graph on a GPU, and otherwise Warp's graph for the CPU. Replaying either runs no Python."""
    warp, (fused, plain) = extra("warp"), pair(**MODES[mode])
    value, done, index = inputs[0].clone(), inputs[0, :, 0] > 9, torch.zeros(2, dtype=torch.long, device=device)
    assert_same_steps(torch, (fused, plain), [value])
    cuda_graph = torch.cuda.CUDAGraph() if device == "cuda" else None
    with torch.cuda.graph(cuda_graph) if cuda_graph else warp.ScopedCapture("cpu") as capture:
        fused.reset(done)
        fused.reset(index)
        output = fused.step(value)
    for number, sent in enumerate(inputs):
        value[:], done[:], index[:] = sent, sent[:, 0] > 1.5, number // 20
        if number == 10:
            fused.randomise(scale=(0.2, 0.6))
            plain.randomise(scale=(0.2, 0.6))
        cuda_graph.replay() if cuda_graph else warp.capture_launch(capture.graph)
        plain.reset(done)
        plain.reset(index)
        assert torch.equal(output, plain.step(sent))
        assert torch.equal(fused.age, plain.age)
    assert fused.state_dict()["step"] == 41


@pytest.mark.parametrize("mode", MODES)
def test_with_a_thread_for_each_column_as_on_a_gpu(torch, monkeypatch, inputs, mode):
    from truelag.injectors._engine.fused import launcher

    lanes = launcher._lanes
    monkeypatch.setattr(launcher, "_lanes", lambda _, width: lanes(torch.device("cuda"), width))
    assert_same_steps(torch, pair(**MODES[mode]), inputs)


def test_the_kernels_compile_for_a_gpu_with_no_fused_multiply_add(extra, tmp_path):
    warp = extra("warp")
    from truelag.injectors._engine.fused import kernels

    warp.compile_aot_module(kernels, arch=90, module_dir=tmp_path, use_ptx=True)
    (code,) = (path.read_text() for path in tmp_path.rglob("*.ptx"))
    assert all(
        f".entry {name}" in code for name in ("plan_latest", "plan_interpolating", "follow_plans", "reset_masked")
    )
    assert "mul.rn.f32" in code
    assert not re.search(r"fma\.rn\.f(32|64)|mul\.b?f(16|32|64)", code)  # the driver may fuse a `mul` that lacks `.rn`


def test_every_way_to_name_environments(torch, device, inputs):
    lines = pair()
    on_device = [torch.tensor(ids, device=device) for ids in ([1, 1, -5, 3], [[2], [0]], [], [True, False] * 3)]
    for env_ids in (*on_device, on_device[0].short(), [4], np.array([5, 5]), slice(None, None, -2), None, 2, []):
        assert_same_steps(torch, lines, inputs[:5])
        for line in lines * 2:  # each of two resets counts
            line.reset(env_ids)
        assert torch.equal(*(line.state_dict()["resets"] for line in lines))


def test_an_index_out_of_range_on_a_device_writes_nowhere(torch, device, inputs):
    line, _ = pair()
    line.step(inputs[0])
    line._launcher.reset(torch.tensor([ENVS, -ENVS - 1, 2**40, 2], device=device))  # the host cannot check a GPU's
    assert line.state_dict()["resets"].tolist() == [0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "bfloat16", "complex64", "complex128"])
def test_any_shape_and_dtype(torch, device, shape, dtype):
    inputs = torch.randint(0, 100, (12, ENVS, *shape), device=device).to(getattr(torch, dtype))
    assert_same_steps(torch, pair(), inputs)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_interpolation_in_each_precision_with_infinities_and_strides(torch, inputs, dtype):
    inputs = inputs.masked_fill(inputs > 1.5, torch.inf).masked_fill(inputs < -2.2, torch.nan)
    assert_same_steps(torch, pair(interpolate=True), inputs.to(getattr(torch, dtype))[:, :, ::2])


def test_in_and_out_of_inference_mode_and_compiled(torch, inputs):
    fused, plain = lines = pair(scale=(0.5, 2))
    with torch.inference_mode():
        assert_same_steps(torch, lines, inputs[:3])
    for line in lines:
        line.randomise(scale=1)
        line.reset([0])
    assert_same_steps(torch, lines, inputs[3:9].clone().requires_grad_())
    compiled = torch.compile(fused.step, backend="aot_eager", fullgraph=True)
    assert all(torch.equal(compiled(value), plain.step(value)) for value in inputs[9:])


def test_reseed_and_a_checkpoint_from_before_the_first_step(torch, inputs):
    fused, plain = lines = pair(**MODES["recommended"])
    fused.load_state_dict(plain.state_dict())
    assert_same_steps(torch, lines, inputs)
    for line in lines:
        line.reseed(3)
    assert_same_steps(torch, lines, inputs)


def test_a_pickled_line_is_still_fused_and_knows_when_input_is_due(torch, inputs):
    fused, plain = (pickle.loads(pickle.dumps(line)) for line in pair(send_every=3))
    for number, value in enumerate(inputs[:9]):
        assert fused.due == plain.due == (number % 3 == 0)
        assert_same_steps(torch, (fused, plain), [value])
    assert (bool(fused._launcher), bool(plain._launcher)) == (True, False)


@pytest.mark.parametrize("interpolate", [False, True])
def test_views_whose_memory_holds_other_values(torch, inputs, interpolate):
    numbers = torch.complex(inputs, inputs.flip(0)).conj()
    for views in [numbers.imag] + [numbers, numbers[:, :, ::2], numbers[:, :, :1]] * (not interpolate):
        *lines, reference = *pair(interpolate=interpolate), pair(interpolate=interpolate)[1]
        for view in views:
            wanted = reference.step(view.clone())
            assert all(torch.equal(line.step(view), wanted) for line in lines)


def test_numpy_input_needs_no_warp(monkeypatch):
    monkeypatch.setitem(sys.modules, "warp", None)
    line = DelayLine(channel_of([0.01]), 1, 0.01, fused=True)
    assert [line.step(np.array([value]))[0] for value in (5, 6, 7)] == [5, 5, 6]


def test_what_it_cannot_do_is_an_error(torch, monkeypatch):
    with pytest.raises(TruelagError, match="on a CPU or a CUDA GPU, not on meta"):
        pair()[0].step(torch.empty(ENVS, device="meta"))
    with pytest.raises(TruelagError, match=r"cannot interpolate torch\.complex64"):
        pair(interpolate=True)[0].step(torch.zeros(ENVS, dtype=torch.complex64))
    monkeypatch.setitem(sys.modules, "warp", None)
    monkeypatch.delitem(sys.modules, "truelag.injectors._engine.fused.launcher")
    with pytest.raises(TruelagError, match="pip install warp-lang"):
        pair()[0].step(torch.zeros(ENVS))


def test_a_rule_cannot_branch_on_a_traced_value():
    from truelag.injectors._engine.fused import tracing

    assert doctest.testmod(tracing) == (0, 3)
    with pytest.raises(TypeError, match="cannot branch"):
        max(tracing.Symbol(tracing.Code(), "delay", tracing.FLOAT), 0)
