"""Run in_isaaclab.py against each supported release of Isaac Lab."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.mark.parametrize(("version", "source"), [("2.3.2.post1", "isaaclab/source/isaaclab"), ("3.0.0", ".")])
def test_new_and_stored_configurations_through_the_real_managers(extra, unpacked, version, source):
    for name in ("lazy_loader", "prettytable", "warp"):
        extra(name)
    stored = sorted(path.parent for path in ROOT.glob(f"tests/released/injectors/*/isaaclab-{version}.yaml"))
    command = [sys.executable, Path(__file__).with_name("in_isaaclab.py"), version, *stored]
    path = os.pathsep.join(map(str, (unpacked(f"isaaclab-{version}") / source, ROOT)))
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True)
    assert done.stdout.endswith("All is well.\n"), done.stderr
