"""Run in_legged_gym.py from the bundle, in the environment that Isaac Gym needs."""

import os
import subprocess
from pathlib import Path

from support import cli, cli_json

from truelag import Profile


def test_a_counter_on_python_38_with_torch_1_10(python38, unpacked, tmp_path):
    Profile.from_delays({"action": [0.012], "observation": [0.04]}, period=1).save(tmp_path / "lab.json")
    cli("bundle", "-o", tmp_path / "truelag.pyz")
    stalling = {"action": [0.012] * 999 + [0.2], "observation": [0.04] * 1000}
    Profile.from_delays(stalling, period=1).save(tmp_path / "stalling.json")
    code = cli_json("export", tmp_path / "stalling.json")["recommendation"]["simulators"]["legged_gym"]["replay"]
    command = [python38, Path(__file__).with_name("in_legged_gym.py"), tmp_path / "lab.json", code]
    path = os.pathsep.join(map(str, (unpacked("python38"), tmp_path / "truelag.pyz")))
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.stdout == "All is well on 3 8\n", done.stderr
