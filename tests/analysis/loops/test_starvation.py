"""Test `host-overloaded` on simulated loops, and on a real one beside busy processes."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from loops import lateness_us, loop_run, stalled
from support import cli, codes

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.loops.recorded import recorded_loops
from truelag.analysis.loops.starvation import find_starvation
from truelag.core.units import MS

CYCLES = 30_000
SAMPLES = CYCLES // 50
MAY_USE_CHRT = (
    bool(shutil.which("chrt")) and not subprocess.run(["chrt", "-f", "50", "true"], capture_output=True).returncode
)


def waiting(stalls, *, is_recorded=True, busy=1.0, wake_us=20):
    """Return a 1 kHz loop that waits for a core at each (cycle, length in ms). Each wake-up adds to the wait too."""
    late, waits = lateness_us(np.random.default_rng(0), CYCLES), np.full(SAMPLES, 50_000.0 * wake_us)
    for cycle, length_ms in stalls:
        late = stalled(late, cycle, length_ms)
        waits[(cycle + length_ms) // 50] += length_ms * MS * is_recorded  # the kernel counts a wait when it ends
    return loop_run(late, host={"cpu_wait_ns": waits, "cpu_busy_ns": np.full(SAMPLES, 50 * MS * busy)})


def shared(begin, end):
    """Return the waits of a loop that shares its core between two cycles: 4 ms in every 8."""
    return [(cycle, 4) for cycle in range(begin, end, 8)]


def warnings_of(run):
    return [one for one in analyse(run).findings if one.is_warning]


@pytest.mark.parametrize(
    ("stalls", "bursts", "share"),
    [
        (shared(0, CYCLES - 10), 0, 1),
        ([one for begin in (4000, 12_000, 25_000) for one in shared(begin, begin + 500)], 3, 0.05),
        ([(9000, 1500)], 1, 0.05),
    ],
    ids=["constantly", "in bursts", "one long wait"],
)
def test_a_starved_loop_is_told_so_first(stalls, bursts, share):
    run = waiting(stalls)
    found = find_starvation(*recorded_loops(run))
    assert (found.bursts, found.share) == (bursts, pytest.approx(share, abs=0.02))
    assert found.waited_ns / MS == pytest.approx(sum(length for _, length in stalls), rel=0.06)
    assert (warnings_of(run)[0].code, warnings_of(run)[0].stream) == ("host-overloaded", "arm/lateness")


def test_short_work_that_is_preempted_is_not_told_to_be_shorter():
    stalls = [(9000, 900), *((cycle, 3) for cycle in range(10_000, 11_000, 6))]
    late, waits, work = np.full(CYCLES, 50.0), np.zeros(SAMPLES), np.full(CYCLES, 0.005)
    for cycle, length_ms in stalls:
        late, work[cycle] = stalled(late, cycle + 1, length_ms - 1), length_ms - 0.1
        waits[(cycle + length_ms) // 50] += length_ms * MS
    spans = {"policy": np.column_stack([np.arange(CYCLES) + late / 1000 + 0.001, work])}
    found = {one.code: one for one in analyse(loop_run(late, spans=spans, host={"cpu_wait_ns": waits})).findings}
    assert (found["host-overloaded"].severity, found["overruns"].severity) == ("warning", "info")
    assert "waits for a core" in found["overruns"].remedy


def test_the_remedy_depends_on_whether_other_cores_were_free():
    full, pinned = (warnings_of(waiting(shared(0, 9000), busy=busy))[0].remedy for busy in (0.98, 0.15))
    assert ("`top`" in full, "`taskset`" in pinned) == (True, True)


@pytest.mark.parametrize(
    "run",
    [
        waiting([(cycle, 50) for cycle in range(500, CYCLES, 1000)]),
        waiting(shared(0, CYCLES - 10), is_recorded=False),
        waiting([], wake_us=200),
        waiting([(9000, 120)]),
    ],
    ids=["real-time throttling", "late without waiting", "slow to wake", "one stall"],
)
def test_what_is_no_overload(run):
    assert "host-overloaded" not in codes(analyse(run).findings)


def test_stray_waits_are_no_warning_and_many_or_long_misses_are():
    cycles = np.random.default_rng(1).choice(np.arange(100, CYCLES - 100, 20), 200, replace=False)
    stray = waiting([(cycle, 1 + cycle // 20 % 9) for cycle in cycles[:30]])
    assert "missed-deadlines" in codes(analyse(stray).findings)
    assert warnings_of(stray) == []
    for stalls in ([(cycle, 5) for cycle in cycles], [(9000, 30)]):
        assert [one.code for one in warnings_of(waiting(stalls))] == ["missed-deadlines"]


def test_the_loop_that_the_release_told_to_sleep_until_an_absolute_time(cases):
    run = truelag.load(cases / "runs/starved_loop")
    findings, found = analyse(run).findings, find_starvation(*recorded_loops(run))
    assert findings[0].code == "host-overloaded"
    assert (found.waited_ns, found.duration_ns, found.busy_share) == pytest.approx((4.63e9, 4.77e9, 0.99), rel=0.01)
    assert not any("absolute" in one.message for one in findings)
    part = truelag.load(cases / "runs/starved_loop", start=1, end=3)  # every cycle in it was due before it began
    assert analyse(part).findings[0].code == "host-overloaded"


# A thread other than the opener runs the loop, and prints its own wait for a core as a share of the time.
BESIDE_BUSY_PROCESSES = """
import os, subprocess, sys, threading, time, truelag
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
busy = "import time\\nprint(flush=True)\\nwhile time.process_time() < 5: pass"
ordinary = lambda: os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
others = [subprocess.Popen([sys.executable, "-Sc", busy], stdout=-1, preexec_fn=ordinary) for _ in range(3)]
def waited():
    return int(open("/proc/thread-self/schedstat").read().split()[1])
def run(loop):
    began = planned = time.monotonic_ns()
    before = waited()
    while time.monotonic_ns() < began + 1.5e9:
        time.sleep(max(planned - time.monotonic_ns(), 0) / 1e9)
        loop.tick(planned)
        planned += 4_000_000
        until = time.thread_time() + 0.002
        while time.thread_time() < until: pass
    print((waited() - before) / (time.monotonic_ns() - began))
try:
    [other.stdout.readline() for other in others]
    with truelag.Loop("arm", 0.004) as loop:
        thread = threading.Thread(target=run, args=[loop])
        thread.start()
        thread.join()
finally:
    [other.kill() for other in others]
"""


@pytest.mark.slow
@pytest.mark.linux
@pytest.mark.parametrize("remedy", ["", "chrt -f 50"][: 1 + MAY_USE_CHRT])
def test_a_real_loop_beside_busy_processes(tmp_path, remedy):
    command = [*remedy.split(), sys.executable, "-c", BESIDE_BUSY_PROCESSES]
    true_share = float(cli("record", "-o", tmp_path / "run", "--", *command).stdout.split()[0])
    run = truelag.load(tmp_path / "run")
    found, findings = find_starvation(*recorded_loops(run)), analyse(run).findings
    if remedy:
        assert found is None or true_share > 0.05  # as it is if another test's real-time process took the core
    else:
        assert found.waited_ns / found.duration_ns == pytest.approx(true_share, abs=0.15)
        assert findings[0].code == "host-overloaded"
        assert "chrt -f 50" in findings[0].remedy
        assert not any("absolute" in one.message for one in findings)
