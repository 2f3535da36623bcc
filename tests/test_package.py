"""What the package promises about imports and dependencies."""

import re
import subprocess
import sys

import pytest
from support import ROOT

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
    # Where a package has a bound for each version of Python, the oldest Python's comes first.
    bounds = dict(reversed(re.findall(r'"([\w-]+)>=([\d.]+)[";,]', declared)))
    assert {name: version.removesuffix(".0") for name, version in pinned.items()} == bounds


@pytest.mark.parametrize("name", ["gymnasium", "isaaclab", "jax", "mjlab", "mujoco"])
def test_a_missing_simulator_gives_one_line(name):
    code = f"import sys; sys.modules[{name!r}] = None; import truelag.injectors.{name}"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert re.search(rf"MissingPackageError: .* finds no module '.*(pip install {name}|AppLauncher)", said)
