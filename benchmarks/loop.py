"""What recording costs a loop, and the reference loop beside cyclictest."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from harness import TRUELAG, Targets, compiled, truelag_json

import truelag

TICKS = """
#include <truelag.h>
#define TIMED(step) \\
    ({ int64_t t = truelag_now(); for (int i = 0; i < 20000; i++) { step; } (truelag_now() - t) / 2e4; })
int main() {
    truelag_loop loop;
    truelag_open(&loop, "bench", 1000000, 0);
    for (int turn = 0; turn < 101; turn++) {
        double clock = TIMED(truelag_now()), tick = TIMED(truelag_tick(&loop));
        printf("%f %f %f\\n", clock, tick, TIMED(truelag_span(&loop, "policy", truelag_now())));
        usleep(50000);
    }
    truelag_close(&loop);
}
"""

# It times itself, so that it can say what being recorded does to it.
WAKES = """
#include <algorithm>
#include <thread>
#include <vector>
#include <truelag.h>
int main() {
    using namespace std::chrono;
    std::vector<long> late(5000);
    truelag::Loop loop("bench", milliseconds(1));
    auto planned = steady_clock::now() + milliseconds(300);
    for (long &ns : late) {
        std::this_thread::sleep_until(planned += milliseconds(1));
        ns = (steady_clock::now() - planned).count();
        loop.tick(planned);
    }
    std::sort(late.begin(), late.end());
    printf("%ld %ld\\n", late[2500] / 1000, late[4950] / 1000);
}
"""


def recorded(program, folder):
    """Return the rows of numbers that a program prints under `record`, without the summary that follows them."""
    done = subprocess.run(
        [*TRUELAG, "record", "--force", "-o", folder / "run", program], capture_output=True, text=True
    )
    return np.loadtxt(itertools.takewhile(lambda line: line[:1].isdigit(), done.stdout.splitlines()), ndmin=2)


def c_tick(folder, targets):
    clock, tick, span = np.median(recorded(compiled(TICKS, folder), folder), axis=0)
    print(f"C, while recorded: clock read {clock:.1f} ns, tick {tick:.1f} ns, span {span:.1f} ns")
    targets.at_most("a C tick over two clock reads and 20 ns", tick / (2 * clock + 20), 1)


def python_tick(folder, targets):
    statements = ["stamps.append(time.monotonic_ns())", "loop.tick()", "with loop.span('policy'): pass"]
    with truelag.Loop("bench", 0.001, output=folder / "python") as loop:
        turns = []
        for _ in range(101):
            names = {"stamps": [], "time": time, "loop": loop}
            turns.append([timeit.timeit(one, globals=names, number=5000) / 5e-6 for one in statements])
            time.sleep(0.05)
    floor, tick, span = np.median(turns, axis=0)
    print(f"Python, while recorded: append {floor:.0f} ns, tick {tick:.0f} ns, span {span:.0f} ns")
    targets.at_most("a Python tick over an append", tick / floor, 10)


def disturbance(folder):
    program = compiled(WAKES, folder)
    turns = [
        (np.loadtxt(subprocess.check_output(program).splitlines()), recorded(program, folder)[0]) for _ in range(7)
    ]
    for label, (p50, p99) in zip(("alone", "recorded"), np.median(turns, axis=0)):
        print(f"An ordinary 1 kHz loop, {label}: lateness p50 {p50:.0f} µs, p99 {p99:.0f} µs")


def cyclictest_p50_us(priority):
    policy = ["-p", str(priority)] if priority else ["--policy=other"]
    command = ["cyclictest", "--default-system", "-q", "-v", "-N", "-i", "1000", "-l", "5000", "-t1", "-a1", *policy]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return statistics.median(int(line.split(":")[2]) for line in lines if line.lstrip().startswith("0:")) / 1000


def reference(folder, targets):
    for priority in (0, 80):
        options = ("--force", "-o", folder / "run", "--duration", "5s", "--cpu", 1, "--priority", priority)
        turns = [
            (
                truelag_json("reference", *options)["streams"]["reference/lateness"]["p50_s"] * 1e6,
                cyclictest_p50_us(priority),
            )
            for _ in range(7)
        ]
        ours, theirs = np.median(turns, axis=0)
        print(f"Priority {priority}: reference p50 {ours:.1f} µs, cyclictest {theirs:.1f} µs")
        targets.at_most("their difference, as a share", abs(ours / theirs - 1), 0.2)


def plugin(folder):
    (folder / "test_nothing.py").write_text("def test_it(): pass")
    code = "import pytest, time; t = time.perf_counter(); import truelag.pytest_plugin; print(time.perf_counter() - t)"
    ours = statistics.median(json.loads(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))
    run = [sys.executable, "-m", "pytest", "-q", "-p", "no:truelag"]
    whole = min(timeit.repeat(lambda: subprocess.check_output(run, cwd=folder), number=1, repeat=5))
    print(f"Loading the pytest plugin: {ours * 1e3:.1f} ms, where pytest takes {whole * 1e3:.0f} ms for an empty test")


if __name__ == "__main__":
    print(__doc__)
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        c_tick(Path(scratch), targets)
        python_tick(Path(scratch), targets)
        plugin(Path(scratch))
        disturbance(Path(scratch))
        reference(Path(scratch), targets)
    targets.exit()
