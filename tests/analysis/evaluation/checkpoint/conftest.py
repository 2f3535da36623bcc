import pytest
from checkpoints import quadruped_xml


@pytest.fixture(scope="session")
def mujoco(extra):
    """Return MuJoCo, once all that writes and runs a checkpoint is there."""
    for name in ("onnx", "onnxruntime", "yaml"):
        extra(name)
    return extra("mujoco")


@pytest.fixture
def go2(mujoco, write):
    """Return the path of a small quadruped's scene."""
    return write(quadruped_xml(), "go2.xml")


@pytest.fixture
def g1(mujoco, corpus):
    """Return the folder of Unitree's 29-joint G1 policy, and its scene."""
    return corpus / "policies/g1_29dof", corpus / "policies/g1_29dof.xml"
