"""What the package promises about imports and dependencies."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, cli_json

import truelag

HEAVY = {"jinja2", "matplotlib", "numpy", "pandas", "rich", "scapy", "scipy", "torch", "typer"}


def loaded_by(code):
    report = "\nimport sys; print(*{name.partition('.')[0] for name in sys.modules})"
    done = subprocess.run([sys.executable, "-c", code + report], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split()) & HEAVY


def test_injectors_load_nothing_heavier_than_numpy():
    assert loaded_by("import truelag.injectors; from truelag import Profile") == {"numpy"}


def test_help_loads_no_numerical_library():
    code = "from truelag.cli import app; app(['--help'], standalone_mode=False)"
    assert loaded_by(code) <= {"typer", "rich"}


def test_every_public_name_resolves():
    assert all(getattr(truelag, name) for name in truelag.__all__)
    with pytest.raises(AttributeError):
        _ = truelag.nothing


def test_ci_pins_each_declared_lower_bound():
    declared = re.search(r"\ndependencies = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.DOTALL)[1]
    pinned = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", (ROOT / ".ci/oldest.txt").read_text()))
    bounds = dict(re.findall(r'"([\w-]+)>=([\d.]+)[";]', declared))
    assert {name: version.removesuffix(".0") for name, version in pinned.items()} == bounds


def test_probe_and_reflector_run_on_bare_python_38(python38, tmp_path):
    code = """
import sys, threading
from truelag.probes.address import Address
from truelag.probes.link.recorder import record_link
from truelag.probes.link.reflector import Reflector
from truelag.probes.link.settings import Settings
reflector = Reflector(Address("127.0.0.1", 0), key="k")
threading.Thread(target=reflector.serve, args=(threading.Event(),), daemon=True).start()
record_link(Settings(str(reflector.address), 50, 10**9, key="k"), sys.argv[1])
"""
    subprocess.run([python38, "-S", "-B", "-c", code, tmp_path / "run"], cwd=ROOT, check=True)
    rtt = cli_json("stats", tmp_path / "run")["streams"]["rtt"]
    assert rtt["count"] > 25
    assert rtt["lost"] == 0


def test_core_and_delay_line_run_on_python_38(python38, tmp_path):
    install = ["install", "-q", "--only-binary", ":all:", "--target", tmp_path, "numpy==1.21.2"]
    subprocess.run([python38, "-m", "pip", *install], check=True, capture_output=True)
    code = """
import numpy, truelag
from truelag.core.run import open_run
from truelag.injectors import DelayLine
line = DelayLine(truelag.Profile.load("tests/formats/profile-1.json")["plain"], 1, 0.01, start=0)
print([int(line.step(numpy.array([k]))[0]) for k in range(4)], len(open_run("tests/formats/run-1")["rtt"]))
"""
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([python38, "-B", "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stdout.strip() == "[0, 0, 1, 1] 5", done.stderr


@pytest.mark.parametrize("name", ["gymnasium", "isaaclab", "jax", "mjlab", "mujoco"])
def test_a_missing_simulator_gives_one_line(name):
    code = f"import sys; sys.modules[{name!r}] = None; import truelag.injectors.{name}"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert re.search(rf"MissingPackageError: .* finds no module '.*(pip install {name}|AppLauncher)", said)
