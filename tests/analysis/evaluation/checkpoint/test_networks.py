"""Run networks as Isaac Lab's and rsl-rl's own exporters write them."""

import functools
import os
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from checkpoints import go2_config, load, save_script, standing, write_export, write_linear_onnx

from truelag import TruelagError
from truelag.analysis.evaluation.checkpoint.networks import load_network
from truelag.analysis.evaluation.checkpoint.sources import Sources, digest

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore::DeprecationWarning")  # from the exporters


def export_with_isaac_lab(torch, kind, path, monkeypatch):
    """Export a recurrent policy, and return a function from a sequence of observations to its actions."""
    unpacked = Path(os.environ.get("TRUELAG_UNPACKED") or Path(sys.prefix, "unpacked"))
    if not (source := unpacked / "isaaclab-3.0.0/isaaclab_rl/rsl_rl/exporter.py").exists():
        pytest.skip(f"needs {source}: make extras")
    exporter = types.ModuleType("exporter")
    monkeypatch.setitem(sys.modules, "exporter", exporter)
    vars(exporter).update(runpy.run_path(str(source), run_name="exporter"))
    monkeypatch.setattr(torch.onnx, "export", functools.partial(torch.onnx.export, dynamo=False))  # ten times as quick
    rnn, actor = getattr(torch.nn, kind)(45, 8, num_layers=2), torch.nn.Linear(8, 12)
    policy = types.SimpleNamespace(is_recurrent=True, actor=actor, memory_a=types.SimpleNamespace(rnn=rnn))
    export = exporter.export_policy_as_onnx if path.suffix == ".onnx" else exporter.export_policy_as_jit
    export(policy, normalizer=None, path=str(path.parent), filename=path.name)
    return lambda observations: actor(rnn(observations)[0])


def export_with_rsl_rl(torch, kind, path, monkeypatch):
    from rsl_rl.models import RNNModel
    from tensordict import TensorDict

    def grouped(observation):
        return TensorDict({"actor": observation[None]}, [1])

    model = RNNModel(
        grouped(torch.zeros(45)), {"actor": ["actor"]}, "actor", 12, [8], rnn_type=kind.lower(), rnn_hidden_dim=8
    )
    if path.suffix == ".onnx":
        wrapped = model.as_onnx(verbose=False)
        names = {"input_names": wrapped.input_names, "output_names": wrapped.output_names}
        torch.onnx.export(wrapped, wrapped.get_dummy_inputs(), path, dynamo=False, **names)
    else:
        save_script(model.as_jit(), path)
    return lambda observations: torch.cat([model(grouped(one)) for one in observations])


@pytest.mark.parametrize("export", [export_with_isaac_lab, export_with_rsl_rl])
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("name", ["policy.onnx", "policy.pt"])
def test_recurrent_state_is_carried_and_reset(go2, torch, extra, tmp_path, monkeypatch, export, kind, name):
    extra("rsl_rl")
    torch.manual_seed(0)
    config = write_export(tmp_path, go2_config()) / "params/deploy.yaml"
    observations = torch.randn(4, 45)
    expected = export(torch, kind, tmp_path / name, monkeypatch)(observations).detach().numpy()
    network = load_network(tmp_path / name)
    network.bind(["obs"])
    for _ in range(2):
        network.reset()
        assert np.array([network([one]) for one in observations.numpy()]) == pytest.approx(expected, abs=1e-5)
    assert load(tmp_path / name, go2, config).description.endswith("45 inputs, recurrent")


def test_weights_may_be_in_a_file_beside_the_network(go2, tmp_path):
    external = {"save_as_external_data": True, "location": "policy.onnx.data", "size_threshold": 0}
    robots = [
        load(write_export(tmp_path / name, go2_config(), **how), go2) for name, how in (("a", {}), ("b", external))
    ]
    whole, split = (robot.act(robot.read(standing(robot)), np.ones(3)).tolist() for robot in robots)
    assert whole == split
    before = digest(Sources(tmp_path / "b", go2))
    (tmp_path / "b/exported/policy.onnx.data").write_bytes(b"retrained")
    assert digest(Sources(tmp_path / "b", go2)) != before
    (tmp_path / "b/exported/policy.onnx.data").unlink()
    with pytest.raises(TruelagError, match=r"cannot load it: .* policy\.onnx\.data is beside it"):
        load(tmp_path / "b", go2)


def test_an_input_that_nothing_feeds_is_named(go2, tmp_path):
    with pytest.raises(TruelagError, match="its input 'time_step' is neither an observation group nor recurrent"):
        load(write_export(tmp_path, go2_config(), {"obs": 45, "time_step": 1}), go2)


def test_torchscript_of_another_size_or_with_noise_is_refused(go2, torch, tmp_path):
    class Noisy(torch.nn.Module):
        def forward(self, observation):
            return torch.randn(1, 12)

    config = write_export(tmp_path, go2_config()) / "params/deploy.yaml"
    for module, message in (
        (torch.nn.Linear(48, 12), r"fails on the 45 observations .*48x12"),
        (Noisy(), "sampling noise"),
    ):
        with pytest.raises(TruelagError, match=message):
            load(save_script(module, tmp_path / "policy.pt"), go2, config)


def test_a_training_checkpoint_is_refused_with_how_to_export_it(torch, tmp_path):
    torch.save({"model_state_dict": torch.nn.Linear(2, 2).state_dict()}, tmp_path / "model_1000.pt")
    with pytest.raises(TruelagError, match=r"model_1000\.pt: is a training checkpoint.* play\.py"):
        load_network(tmp_path / "model_1000.pt")


@pytest.mark.parametrize("name", ["policy.onnx", "policy.pt"])
def test_a_git_lfs_pointer_is_refused_with_the_remedy(mujoco, write, name):
    with pytest.raises(TruelagError, match="git lfs pull"):
        load_network(write("version https://git-lfs.github.com/spec/v1\n", name))


def test_a_network_alone_is_refused_with_the_remedy(go2, tmp_path):
    with pytest.raises(TruelagError, match=r"nothing describes its observations .* --config"):
        load(write_linear_onnx(tmp_path / "policy.onnx", 45, 12), go2)


@pytest.mark.parametrize("package", ["mujoco", "onnxruntime", "yaml"])
def test_a_missing_package_gives_one_line_that_names_the_extra(go2, tmp_path, package):
    program = f"""if True:
        import pathlib, sys, checkpoints
        sys.modules[{package!r}] = None
        try:
            checkpoints.load(*map(pathlib.Path, sys.argv[1:]))
        except ImportError as error:
            print(type(error).__name__, error)"""
    command = [sys.executable, "-c", program, write_export(tmp_path, go2_config()), go2]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    (line,) = subprocess.run(command, env=environment, capture_output=True, text=True).stdout.splitlines()
    assert line.startswith("MissingPackageError")
    assert "pip install '.[evaluate]'" in line
