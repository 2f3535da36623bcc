import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from truelag import Profile


@pytest.mark.parametrize(("release", "within"), [("2.3.2.post1", "isaaclab/source/isaaclab"), ("3.0.0", ".")])
def test_a_counter_through_the_real_managers(extra, tmp_path, release, within):
    for name in ("lazy_loader", "prettytable", "warp"):
        extra(name)
    install = ["install", "-q", "--no-deps", "--no-compile", "--ignore-requires-python", "--target", tmp_path / "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, f"isaaclab=={release}"], check=True, capture_output=True)
    Profile.from_delays({"action": [0.012], "observation": [0.04]}, period=1).save(tmp_path / "lab.json")
    command = [sys.executable, Path(__file__).with_name("in_isaaclab.py"), tmp_path / "lab.json"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (tmp_path / "site" / within, ROOT)))}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.endswith("All is well.\n"), done.stderr
