import shutil

import pytest

from truelag import TruelagError
from truelag.analysis.evaluation.checkpoint.sources import Sources, digest, find_config, find_network, is_checkpoint


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Return a function that makes files under the working folder, which is a temporary one."""
    monkeypatch.chdir(tmp_path)

    def make(names, content=b""):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)

    return make


def test_a_checkpoint_is_told_from_a_function(make):
    make("run/exported/policy.onnx walk.py weights.npz")
    assert all(map(is_checkpoint, ("run", "absent.onnx", "absent.pt", "weights.npz")))
    assert not any(map(is_checkpoint, ("walk.py:falls", "run:falls", "package.module:falls", "walk.py", "")))


LAB = "v0/exported/policy.onnx v0/params/deploy.yaml v0/params/env.yaml v0/exported/policy.pt v0/exported/._policy.onnx"


@pytest.mark.parametrize(
    ("files", "given"),
    [
        (LAB, "v0"),
        (LAB, "v0/exported"),
        (LAB, "v0/exported/policy.onnx"),
        ("run/run.onnx run/params/env.yaml run/model_50.pt", "run"),
        ("pre_train/g1/motion.pt deploy_mujoco/configs/g1.yaml deploy_mujoco/configs/h1.yaml", "pre_train/g1"),
        ("g1/motion.pt g1/g1.yaml g1/model_50.pt", "g1"),
    ],
)
def test_the_network_and_its_configuration_are_found(make, tmp_path, files, given):
    make(files, b"kps: [20]")
    found = find_network(tmp_path / given), find_config(Sources(tmp_path / given, tmp_path))
    assert found == tuple(tmp_path / name for name in files.split()[:2])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("other", "no such file or folder"),
        ("run/notes.txt", "has no ONNX or TorchScript file"),
        ("run/model_0.pt", r"has only training checkpoints\. Export it first"),
        ("run/a.onnx run/b.onnx", r"has several networks.*a\.onnx, .*b\.onnx"),
        ("run/v0/exported/policy.onnx", r"such as .*v0/exported/policy\.onnx"),
    ],
)
def test_a_folder_without_one_network_is_refused(make, tmp_path, files, message):
    make(files)
    with pytest.raises(TruelagError, match=message):
        find_network(tmp_path / "run")


def test_the_digest_follows_each_file_that_matters_and_not_their_place(make, tmp_path):
    contents = {
        "exported/policy.onnx": b"\n\x08location\x12\x07weightsj\x0b",
        "exported/weights": b"",
        "params/deploy.yaml": b"",
        "scene.xml": b'<mujoco><include file="robot/g1.xml"/></mujoco>',
        "robot/g1.xml": b'<compiler meshdir="meshes"/><mesh name="foot" file="foot.stl"/><include file="scene.xml"/>',
        "meshes/foot.stl": b"",
        "hook.py": b"",
    }

    def digest_of(name):
        return digest(Sources(tmp_path / name, tmp_path / name / "scene.xml", hook=tmp_path / name / "hook.py"))

    for name, content in contents.items():
        make(f"a/{name}", content)
    shutil.copytree("a", "b")
    make("b/exported/notes.txt")
    digests = [digest_of("a")]
    assert digest_of("b") == digests[0]
    for name, content in contents.items():
        make(f"a/{name}", content + b" ")
        digests.append(digest_of("a"))
    assert len(set(digests)) == len(contents) + 1
