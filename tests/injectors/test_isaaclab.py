"""Run the scripts that check the adapter inside each supported release of Isaac Lab."""

import os
import subprocess
from pathlib import Path

import pytest
from simulators import script_command
from support import ROOT

SOURCES = {
    "2.3.2.post1": [f"isaaclab/source/isaaclab{part}" for part in ("", "_assets", "_tasks")],
    "3.0.0": ["."],
}


def run(script, arguments, path, folder):
    command = script_command(Path(__file__).with_name(script), *arguments)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (*path, ROOT, ROOT / "tests")))}
    done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    assert "All is well." in done.stdout.splitlines(), done.stderr


@pytest.mark.parametrize("version", SOURCES)
def test_new_and_stored_configurations_through_the_real_managers(extra, unpacked, version, tmp_path):
    for name in ("hydra", "lazy_loader", "prettytable", "warp"):
        extra(name)
    stored = sorted(path.parent for path in ROOT.glob(f"tests/released/injectors/*/isaaclab-{version}.yaml"))
    path = [unpacked(f"isaaclab-{version}") / source for source in SOURCES[version]]
    run("in_isaaclab.py", [version, *stored], path, tmp_path)


def test_the_recipe_trains_plays_and_exports_on_newton(extra, unpacked, tmp_path):
    for name in ("hydra", "leapp", "rsl_rl"):
        extra(name)
    run("in_isaaclab_newton.py", [], [unpacked("isaaclab-3.0.0"), unpacked("newton")], tmp_path)
