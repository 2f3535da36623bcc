"""Test the bundle on a Python 3.8 that has no packages."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, cli, cli_json, refusal

LOOP = """
import time, truelag
loop = truelag.Loop("arm", period=0.01)
for _ in range(50):
    loop.tick()
    time.sleep(0.01)
"""
FAKE_MACOS = """
import os, socket, sys, time
sys.platform = "darwin"
for module, names in (
    (os, "sched_setscheduler sched_setaffinity sched_getaffinity sched_getscheduler memfd_create"),
    (time, "CLOCK_MONOTONIC_RAW CLOCK_TAI CLOCK_BOOTTIME clock_gettime_ns"),
    (socket, "MSG_ERRQUEUE MSG_DONTWAIT AF_PACKET AF_NETLINK CMSG_SPACE"),
):
    for name in names.split():
        vars(module).pop(name, None)
"""


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "truelag.pyz"
    cli("bundle", "-o", path)
    return path


def run(*command, status=0, **options):
    """Run a command, check its exit status and that it printed no traceback, and return the completed process."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return done


def test_it_reflects_and_probes(pyz, python38, start, write, tmp_path):
    bare, key = (python38, "-S", "-B", pyz), ("--key", write("a word", "lab.key"))
    reflector = start(*bare, "reflect", "--listen", "127.0.0.1:0", *key, cwd=tmp_path)
    probe = (*bare, "probe", reflector.address(), "--rate", 50, "--duration", "1s", *key, "-o", "run")
    assert "lost 0. Round trip: p50" in run(*probe, cwd=tmp_path).stderr
    streams = cli_json("stats", tmp_path / "run")["streams"]
    assert streams["forward"]["count"] == streams["rtt"]["count"] > 25
    assert "--force" in run(*probe, status=2, cwd=tmp_path).stderr
    assert "and ignored 0" in reflector.interrupt()[1]


def test_it_records_a_loop_that_imports_from_it(pyz, python38, tmp_path):
    program = ("env", f"PYTHONPATH={pyz}", python38, "-S", "-B", "-c", LOOP)
    run(python38, "-S", "-B", pyz, "record", "-o", "run", "--", *program, cwd=tmp_path)
    assert cli_json("stats", tmp_path / "run")["streams"]["arm/period"]["count"] == 49


def test_it_needs_nothing_that_only_linux_has(pyz, python38, start, write, tmp_path):
    write("import asyncio, ctypes, subprocess, platform, uuid\n" + FAKE_MACOS, "sitecustomize.py")
    options = {"env": {**os.environ, "PYTHONPATH": str(tmp_path)}, "cwd": tmp_path}
    reflector = start(python38, "-B", pyz, "reflect", "--listen", "127.0.0.1:0", **options)
    run(python38, "-B", pyz, "probe", reflector.address(), "--duration", "1s", "-o", "run", **options)
    run(python38, "-B", "-c", f"import sys; sys.path[0] = {str(pyz)!r}; import truelag.lab.station{LOOP}", **options)
    wire = cli_json("stats", tmp_path / "run")["streams"]["rtt_wire"]
    assert (wire["count"] > 50, set(wire["details"]["timestamps"].values())) == (True, {"user"})


def test_beside_numpy_it_gives_profiles_and_injectors(pyz, python38, tmp_path):
    packages = Path(os.environ.get("TRUELAG_UNPACKED", Path(sys.prefix) / "unpacked")) / "python38"
    if not packages.is_dir():
        pytest.skip("needs numpy for Python 3.8: run `make unpacked`")
    code = f"""
import numpy, truelag
from truelag.core.run import open_run
from truelag.injectors import DelayLine
line = DelayLine(truelag.Profile.load("{ROOT}/tests/formats/profile-1.json")["plain"], 1, 0.01, start=0)
print([int(line.step(numpy.array([k]))[0]) for k in range(4)], len(open_run("{ROOT}/tests/formats/run-1")["rtt"]))
"""
    environment = {**os.environ, "PYTHONPATH": f"{pyz}:{packages}"}
    assert run(python38, "-B", "-c", code, cwd=tmp_path, env=environment).stdout.strip() == "[0, 0, 1, 1] 5"


def test_it_is_the_same_each_time_and_replaces_only_a_bundle(pyz, write):
    before = pyz.read_bytes()
    cli("bundle", "-o", pyz)
    assert pyz.read_bytes() == before
    assert run(sys.executable, "-S", pyz, "--version").stdout.split()[0] == "truelag"
    assert "bundle" in refusal("bundle", "-o", write("mine", "notes.pyz"))
