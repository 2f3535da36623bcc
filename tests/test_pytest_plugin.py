"""Test the `loop_timing` fixture by running pytest on small test files."""

import subprocess
import sys

import pytest
from budget_oracle import keeps_budget
from support import ROOT


def run_pytest(folder, *arguments):
    """Run pytest in a folder with no configuration, and return its output."""
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-c", "/dev/null", "-rA", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8").stdout


def test_a_failure_shows_the_worst_cycles_and_nothing_passes_by_default(write):
    tests = """
import subprocess, sys, time, truelag

def control(stall_s=0):
    with truelag.Loop("arm", 0.001) as loop:
        for cycle in range(400):
            loop.tick()
            with loop.span("policy"):
                if cycle == 123 and stall_s:
                    time.sleep(stall_s)

def test_stall(loop_timing):
    control(1)
    loop_timing.check({"arm/lateness": {"max": "900ms"}})

def test_subprocess(loop_timing):
    subprocess.run([sys.executable, "-c", "import test_it; test_it.control()"], check=True)
    loop_timing.check({"arm/policy": {"p99": "10s"}})
    loop_timing.check({"arm/lateness": {"p99": "10s"}})

def test_too_short(loop_timing):
    control()
    loop_timing.check({"arm/lateness": {"p999": "10s"}})

def test_no_loop(loop_timing):
    loop_timing.check({"arm/lateness": {"max": "10s"}})
"""
    output = run_pytest(write(tests, "test_it.py").parent, "test_it.py")
    assert "3 failed, 1 passed" in output
    for words in ("::test_subprocess\n", "The worst cycles of arm", " 124 ", "'policy' took 1", "2,995", "No loop was"):
        assert words in output


def test_unused_it_loads_next_to_nothing(write):
    tests = """
import sys

def test_modules():
    ours = {name for name in sys.modules if name.startswith("truelag")}
    assert ours == {"truelag", "truelag.core", "truelag.core.errors", "truelag.core.version", "truelag.pytest_plugin"}
    assert "psutil" not in sys.modules
"""
    assert "1 passed" in run_pytest(write(tests, "test_it.py").parent, "test_it.py")


@pytest.mark.slow
def test_the_example(tmp_path):
    output = run_pytest(example := ROOT / "examples/loop", "test_timing.py", f"--basetemp={tmp_path}")
    if keeps_budget(tmp_path / "truelag0/run", example / "budget.toml"):
        assert "1 passed" in output
    else:
        assert "1 failed" in output
        assert "For plots: truelag report" in output


@pytest.mark.slow
def test_a_child_may_be_killed_at_the_end_but_not_hang_or_crash_before(write):
    tests = """
import subprocess, sys, time, pytest

CHILD = '''
import itertools, os, sys, time, truelag
loop = truelag.Loop("arm", 0.1)
for cycle in itertools.count():
    loop.tick()
    if cycle == 3:
        print(flush=True)
        eval(sys.argv[1])
    time.sleep(0.01)
'''

@pytest.mark.parametrize("then", ["None", "time.sleep(99)", "os._exit(1)"])
def test_child(loop_timing, then):
    child = subprocess.Popen([sys.executable, "-c", CHILD, then], stdout=subprocess.PIPE)
    child.stdout.readline()
    time.sleep(0 if then == "None" else 5)
    child.kill()
    loop_timing.check({"arm/period": {"mean": "10s"}})
"""
    output = run_pytest(write(tests, "test_it.py").parent, "test_it.py")
    for words in ("2 failed, 1 passed", "had not ticked for", "crashed, or ended without closing"):
        assert words in output
