"""Test that the host's readings are those of the thread that ticks, against that thread's own counters."""

import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import cli

import truelag
from truelag.core.units import MISSING

pytestmark = pytest.mark.linux

TICKS = 200
# Each thread sleeps before each tick, which is one voluntary switch. The thread that opened the loop only waits.
PYTHON = f"""
import threading, time, truelag
def run(loop):
    for _ in range({TICKS}):
        time.sleep(0.003)
        loop.tick()
with truelag.Loop("arm", 0.003) as loop:
    loop.tick()
    time.sleep(0.2)
    for _ in range(2):
        thread = threading.Thread(target=run, args=[loop])
        thread.start()
        thread.join()
"""
C = f"""
#include <truelag.h>
static void *run(void *loop) {{
    for (int cycle = 0; cycle < {TICKS}; cycle++) {{
        usleep(3000);
        truelag_tick(loop);
    }}
    return NULL;
}}
int main(void) {{
    truelag_loop loop;
    pthread_t thread;
    truelag_open(&loop, "arm", 3000000, 0);
    truelag_tick(&loop);
    usleep(200000);
    for (int turn = 0; turn < 2; turn++)
        if (pthread_create(&thread, NULL, run, &loop) || pthread_join(thread, NULL)) return 1;
    truelag_close(&loop);
    return 0;
}}
"""


def check_readings(run_folder):
    """Check that the totals never fall, and that they rose with the ticks of both threads."""
    host = truelag.load(run_folder).tables["arm:host"]
    for column in ("voluntary_switches", "cpu_wait_ns", "cpu_used_ns", "minor_faults"):
        assert np.all(np.diff(host[column][host[column] != MISSING]) >= 0), column
    switches = host["voluntary_switches"][host["voluntary_switches"] != MISSING]
    assert TICKS * 1.1 < switches[-1] - switches[0] < TICKS * 2.2


def test_python(tmp_path):
    cli("record", "-o", tmp_path / "run", "--", sys.executable, "-c", PYTHON)
    check_readings(tmp_path / "run")


def test_c(build, tmp_path):
    cli("record", "-o", tmp_path / "run", "--", build(C, flags=["-std=gnu99", "-pthread"]))
    check_readings(tmp_path / "run")


def test_c_linked_statically(build, tmp_path):
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 34):
        pytest.skip("needs glibc 2.34")
    if not os.path.isabs(subprocess.check_output(["cc", "-print-file-name=libc.a"], text=True)):
        pytest.skip("needs a static C library")
    cli("record", "-o", tmp_path / "run", "--", build(C, flags=["-std=gnu99", "-static"]))
    check_readings(tmp_path / "run")


def test_a_program_with_thread_ids_of_its_own(tmp_path, start):
    contained = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*contained, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    name = f"arm-{os.getpid()}"
    program = start(
        *contained,
        sys.executable,
        "-c",
        "import threading, time, truelag\n"
        f"loop = truelag.Loop({name!r}, 0.003)\n"
        "def run():\n"
        "    print('ticking', flush=True)\n"
        "    while True: loop.tick(); time.sleep(0.003)\n"
        "threading.Thread(target=run).start()",
    )
    assert program.process.stdout.readline() == "ticking\n"
    cli("probe", f"loop:{name}", "--duration", "0.6s", "-o", tmp_path / "run")
    run = truelag.load(tmp_path / "run")
    switches = run.tables[f"{name}:host"]["voluntary_switches"]
    assert switches[-1] - switches[0] > len(run[f"{name}/period"]) / 2
