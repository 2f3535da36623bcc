"""Run the checks of the direct workflow's mixin, each in a process that has one release of Isaac Lab on its path."""

import os
import subprocess
from pathlib import Path

import pytest
from simulators import script_command
from support import ROOT

SOURCES_2_3 = [f"isaaclab/source/isaaclab{suffix}" for suffix in ("", "_assets", "_rl", "_tasks")]


@pytest.fixture
def run_script(extra, tmp_path):
    for name in ("hydra", "lazy_loader", "prettytable", "rsl_rl", "warp"):
        extra(name)

    def run_script(name, folders, *arguments):
        path = os.pathsep.join(map(str, (*folders, ROOT, ROOT / "tests")))
        env = {**os.environ, "PYTHONPATH": path, "XDG_CACHE_HOME": str(tmp_path)}
        command = script_command(Path(__file__).with_name(name), *arguments)
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.stdout.endswith("All is well.\n"), done.stderr

    return run_script


@pytest.mark.parametrize(("version", "sources"), [("2.3.2.post1", SOURCES_2_3), ("3.0.0", ["."])])
def test_real_tasks_differ_from_their_undelayed_twins_only_by_the_delay(run_script, unpacked, version, sources):
    run_script("in_isaaclab_direct.py", [unpacked(f"isaaclab-{version}") / source for source in sources], version)


def test_the_recipe_trains_plays_and_exports_on_newton(run_script, extra, unpacked):
    for name in ("leapp", "onnxruntime"):
        extra(name)
    run_script("in_isaaclab_direct_newton.py", [unpacked("isaaclab-3.0.0"), unpacked("newton")])
