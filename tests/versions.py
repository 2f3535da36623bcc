"""Provide other versions of truelag to run beside this one: the first release, and a copy with one more probe."""

import os
import shutil
import subprocess

import pytest
from support import ROOT

FIRST_RELEASE = "7b1e5f6"
_LAST_PROBE = '    "truelag.probes.loop",\n'


def extract_release(folder):
    """Extract the first release's package into the folder, and return the options that make a program use it."""
    command = ["git", "-C", ROOT, "archive", "--format=zip", "-o", folder / "release.zip", FIRST_RELEASE, "truelag"]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"needs git, and a clone that has the commit {FIRST_RELEASE}")
    shutil.unpack_archive(folder / "release.zip", folder)
    return _options_for(folder)


def copy_with_sleep_probe(folder):
    """Copy truelag into the folder, add a probe's package and one line, and return the options that use the copy."""
    package = shutil.copytree(ROOT / "truelag", folder / "truelag", ignore=shutil.ignore_patterns("*.pyc.*"))
    shutil.copytree(ROOT / "tests/probes/sleep_probe", package / "probes/sleep")
    registry = package / "probes/registry.py"
    before, after = registry.read_text().split(_LAST_PROBE)
    registry.write_text(f'{before}{_LAST_PROBE}    "truelag.probes.sleep",\n{after}')
    return _options_for(folder)


def _options_for(folder):
    """Return the options for `subprocess.run` with which a program and its workers import truelag from the folder."""
    return {"cwd": folder, "env": {**os.environ, "PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}}
