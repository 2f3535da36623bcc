"""Run the bundle and truelag.h on ARM64, under qemu-user, against peers on this machine.

qemu keeps this machine's memory ordering, so the barriers are checked where they stand, and not by a race.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, cli, cli_json, codes, reflecting

import truelag
from truelag.probes import doctor
from truelag.system import packet_socket, perf_events, udp
from truelag.timesync.daemons import status

pytestmark = pytest.mark.extra

PYTHON_LOOP = """
import time, truelag
with truelag.Loop("arm", period=0.002) as loop:
    for cycle in range(300):
        loop.tick(time.monotonic_ns() - 5 * 10**9)
        with loop.span("d\\xe9lai"):
            time.sleep(0.001)
        loop.mark("command", -cycle)
"""
C_LOOP = r"""
#include <truelag.h>
int main(void) {
    truelag_loop loop;
    int cycle;
    truelag_open(&loop, "arm", 2000000, 0);
    for (cycle = 0; cycle < 300; cycle++) {
        truelag_tick_planned(&loop, truelag_now() - 5000000000);
        truelag_span(&loop, "d\303\251lai", truelag_now());
        truelag_mark(&loop, "command", -cycle);
    }
    truelag_close(&loop);
}
"""
CPP_LOOP = r"""
#include <truelag.h>
int main() {
    using namespace std::chrono;
    truelag::Loop loop("arm", milliseconds(2));
    for (int cycle = 0; cycle < 300; cycle++) {
        loop.tick(steady_clock::now() - seconds(5));
        { auto span = loop.span("d\303\251lai"); }
        loop.mark("command", -cycle);
    }
}
"""
ONE_WRITE = """
#include <truelag.h>
void one_write(truelag_loop *loop, int64_t kind, int64_t number, int64_t time_ns, int64_t value) {
    truelag_write_(loop, kind, number, time_ns, value);
}
int main(void) { return 0; }
"""
SLOT_AT_EACH_BARRIER = """
import gc, truelag
from truelag.probes.loop import writer
from truelag.wire import ring
gc.disable()
loop = truelag.Loop("arm", period=1)
ring.RECORD.pack_into(loop._memory, ring.RECORDS_AT, 9, 9, 9, 9, 9)  # as an earlier lap left it
show = writer.order_accesses = lambda: print(*ring.RECORD.unpack_from(loop._memory, ring.RECORDS_AT))
writer.now_ns = lambda: 5
loop.tick(7)
show()
"""
DELAY_LINE = """
import json, numpy, truelag
from truelag.injectors import DelayLine
channel = truelag.Profile.load("tests/released/injectors/{}/profile.json")["even"]
line = DelayLine(channel, 8, 0.005, seed=7, scale=(0.5, 2), offset=(-0.002, 0.01), interpolate=True)
print(json.dumps([[line.step(numpy.full(8, float(step))).tolist(), line.age.tolist()] for step in range(60)]))
"""


def program(name):
    """Return the path of a program that these tests need, or skip the test."""
    return shutil.which(name) or pytest.skip(f"needs {name}, from Debian's qemu-user or g++-aarch64-linux-gnu")


@pytest.fixture(scope="module")
def arm_python():
    program("qemu-aarch64")
    path = os.environ.get("TRUELAG_ARM_PYTHON") or Path(sys.prefix) / "unpacked/arm/python"
    return path if os.path.exists(path) else pytest.skip("needs .ci/arm.sh DIR, and DIR/python in TRUELAG_ARM_PYTHON")


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "truelag.pyz"
    cli("bundle", "-o", path)
    return path


def run(*command, **options):
    """Run a command, check that it succeeds with no traceback, and return the completed process."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done


def check_link(folder):
    """Check that a link's run lost nothing, and that its two directions fit in its round trip."""
    recording = truelag.load(folder)
    forward, back, wire = (recording[name].delay_ns for name in ("forward", "back", "rtt_wire"))
    assert len(wire) > 10
    assert cli_json("stats", folder)["streams"]["rtt"]["lost"] == 0
    assert np.all((wire > 0) & (wire <= recording["rtt"].delay_ns))
    assert np.all((wire <= forward + back + 10_000) & (forward + back <= recording["rtt"].delay_ns + 10_000))


def check_loop(folder):
    """Check that a run holds all that each of the loop programs does."""
    recording = truelag.load(folder)
    assert {name: len(stream) for name, stream in recording.items()} == {
        "arm/period": 299,
        "arm/lateness": 300,
        "arm/délai": 300,  # a char is unsigned on ARM
    }
    assert np.all(recording["arm/lateness"].delay_ns // 10**9 == 5)
    assert recording.tables["arm:mark:command"]["id"].tolist() == list(range(0, -300, -1))
    assert codes(recording.notes) <= {"no-host-samples"}  # which need psutil


def test_the_bundle_reflects_for_a_probe_on_this_machine(arm_python, pyz, start, write, tmp_path):
    key = ("--key", write("a word", "lab.key"))
    reflector = start(arm_python, pyz, "reflect", "--listen", "127.0.0.1:0", *key)
    cli("probe", reflector.address(), "--rate", 50, "--duration", "1s", *key, "-o", tmp_path / "run")
    assert "and ignored 0" in reflector.interrupt()[1]
    check_link(tmp_path / "run")


def test_the_bundle_probes_a_reflector_on_this_machine(arm_python, pyz, tmp_path):
    with reflecting() as reflector:
        run(arm_python, pyz, "probe", reflector.address, "--rate", 50, "--duration", "1s", "-o", tmp_path / "run")
    check_link(tmp_path / "run")


def test_the_bundles_loop_is_recorded_from_this_machine(arm_python, pyz, tmp_path):
    cli("record", "-o", tmp_path / "run", "--", "env", f"PYTHONPATH={pyz}", arm_python, "-c", PYTHON_LOOP, cwd=tmp_path)
    check_loop(tmp_path / "run")


def test_the_bundle_records_a_loop_of_this_machine(arm_python, pyz, build, tmp_path):
    run(arm_python, pyz, "record", "-o", tmp_path / "run", "--", build(C_LOOP))
    check_loop(tmp_path / "run")


def test_a_delay_line_gives_the_same_outputs(arm_python):
    code = DELAY_LINE.format(min(os.listdir(ROOT / "tests/released/injectors")))
    on_arm, here = (json.loads(run(python, "-c", code, cwd=ROOT).stdout) for python in (arm_python, sys.executable))
    assert on_arm == here
    assert len(np.unique(here)) > 100


@pytest.mark.parametrize(
    ("source", "compiler", "standard"), [(C_LOOP, "gcc", "c99"), (CPP_LOOP, "g++", "c++11")], ids=["c", "c++"]
)
def test_the_header_is_recorded_from_this_machine(build, tmp_path, source, compiler, standard):
    built = build(source, compiler=program(f"aarch64-linux-gnu-{compiler}"), flags=[f"-std={standard}", "-static"])
    cli("record", "-o", tmp_path / "run", "--", program("qemu-aarch64"), built)
    check_loop(tmp_path / "run")


def test_the_numbers_and_layouts_that_qemu_cannot_try_are_those_of_the_arm_kernels_headers(build):
    facts = {
        "SYS_perf_event_open": perf_events._SYSTEM_CALLS["aarch64"],
        "PERF_EVENT_IOC_SET_OUTPUT": perf_events._SET_OUTPUT,
        "offsetof(struct perf_event_mmap_page, data_head)": perf_events._HEAD * 8,
        "SO_TIMESTAMPING": udp._SO_TIMESTAMPING,
        "3 * sizeof(struct timespec)": udp._TIMESPECS.size,
        "SO_TIMESTAMPNS": packet_socket._SO_TIMESTAMPNS,
        "SO_ATTACH_FILTER": packet_socket._SO_ATTACH_FILTER,
        "SIOCGIFFLAGS": packet_socket._SIOCGIFFLAGS,
        "SIOCETHTOOL": doctor._SIOCETHTOOL,
        "offsetof(struct timex, status) + sizeof(int)": status._TIMEX.size,
    }
    headers = ("stddef", "sys/syscall", "sys/socket", "sys/timex", "linux/perf_event", "linux/sockios")
    lines = [f"#include <{header}.h>" for header in headers]
    lines += [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    build("\n".join(lines), compiler=program("aarch64-linux-gnu-gcc"), flags=["-c"])  # fails on a false assertion
    assert perf_events.RING_BYTES % 65536 == packet_socket._BLOCK_BYTES % 65536 == 0  # ARM's largest page


def test_the_header_clears_the_stamp_then_has_a_barrier_then_writes_the_fields_then_releases_the_stamp(build):
    built = build(ONE_WRITE, compiler=program("aarch64-linux-gnu-gcc"))
    listing = run(program("aarch64-linux-gnu-objdump"), "--disassemble=one_write", "--no-show-raw-insn", built).stdout
    steps = []
    for operation, operands in re.findall(r":\t(st\w+|dmb)\t(.*)", listing):
        if operation == "dmb":
            steps.append(f"dmb {operands}")
        elif "[sp" not in operands:
            step = "release" if operation == "stlr" else "clear" if operands.startswith("xzr") else "field"
            steps += [step] * (2 if operation == "stp" else 1)
    assert steps == ["clear", "dmb ish", *["field"] * 4, "release"], listing


def test_the_python_loop_has_barriers_in_the_same_places(arm_python):
    slots = run(arm_python, "-c", SLOT_AT_EACH_BARRIER, cwd=ROOT).stdout.splitlines()
    assert slots[:3] == ["9 9 9 9 0", "0 0 5 7 0", "0 0 5 7 1"]
