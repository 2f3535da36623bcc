"""Run the in_legged_gym scripts from the bundle, in the environment that Isaac Gym needs."""

import os
import subprocess
from pathlib import Path

import pytest
from recipes import blocks
from support import cli, cli_json

from truelag import Profile


@pytest.fixture
def run(python38, unpacked, tmp_path):
    """Return a function that runs a script in `tmp_path` on Python 3.8 with torch 1.10, and checks that all is well."""
    cli("bundle", "-o", tmp_path / "truelag.pyz")
    path = os.pathsep.join(map(str, (unpacked("python38"), tmp_path / "truelag.pyz")))

    def run(script, *arguments):
        command = [python38, Path(__file__).with_name(script), *arguments]
        env = {**os.environ, "PYTHONPATH": path}
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout == "All is well on 3 8\n", done.stderr

    return run


def test_columns_noise_history_and_physics_steps(run, tmp_path):
    stalling = {"action": [0.012] * 999 + [0.2], "observation": [0.04] * 1000}
    Profile.from_delays(stalling, period=1).save(tmp_path / "stalling.json")
    recommended = cli_json("export", tmp_path / "stalling.json")["recommendation"]["simulators"]["legged_gym"]
    run("in_legged_gym.py", recommended["replay"])


def test_the_habits_of_forks(run):
    run("in_legged_gym_forks.py")


def test_the_recipes_from_registering_to_exporting(run, tmp_path):
    Profile.from_delays({"action": [0.01], "observation": [0.005]}, period=1).save(tmp_path / "lab.json")
    run("in_legged_gym_recipes.py", *blocks("legged_gym, unitree_rl_gym and Humanoid-Gym", "python"))


def test_a_program_written_for_the_first_release(run, tmp_path):
    Profile.from_delays({"action": [0.012], "observation": [0.04]}, period=1).save(tmp_path / "lab.json")
    run("in_legged_gym_released.py", "lab.json")
