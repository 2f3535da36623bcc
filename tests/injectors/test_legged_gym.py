import os
import subprocess
from pathlib import Path

import pytest
from support import cli

from truelag import Profile


@pytest.mark.timeout(900)
def test_a_counter_on_python_38_with_the_torch_of_its_day(python38, tmp_path):
    install = ["install", "-q", "--no-deps", "--no-compile", "--only-binary", ":all:", "--target", tmp_path / "site"]
    packages = ["numpy==1.21.2", "torch==1.10.2", "typing_extensions==4.12.2"]
    subprocess.run([python38, "-m", "pip", *install, *packages], check=True, capture_output=True)
    Profile.from_delays({"action": [0.012], "observation": [0.04]}, period=1).save(tmp_path / "lab.json")
    cli("bundle", "-o", tmp_path / "truelag.pyz")
    command = [python38, "-B", Path(__file__).with_name("in_legged_gym.py"), tmp_path / "lab.json"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (tmp_path / "site", tmp_path / "truelag.pyz")))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "All is well on 3 8\n", done.stderr
