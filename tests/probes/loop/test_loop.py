"""Test `truelag.Loop` with its own collector."""

import gc
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from overlap import overlapped
from support import ROOT, codes, wait_until

import truelag
from truelag import Loop, TruelagError
from truelag.analysis.findings.analyse import analyse
from truelag.probes.loop import writer

US = 1000


@pytest.fixture
def clock(monkeypatch):
    """Replace the loop's clock with one whose time the test sets in `clock.ns`."""

    class Clock:
        ns = 10**12

    monkeypatch.setattr(writer, "now_ns", lambda: Clock.ns)
    monkeypatch.setattr(writer, "MONOTONIC_IS_COARSE", False)
    return Clock


def rows(run, name):
    """Return a stream's rows as [sequence number, delay in µs]."""
    return run[name].to_pandas().assign(us=lambda frame: (frame.delay_s * 1e6).round())[["seq", "us"]].values.tolist()


def test_streams_hold_what_happened(tmp_path, clock):
    with Loop("arm", period=0.001, output=tmp_path / "run") as loop:
        for period_us in (0, 1000, 1600, 1501, 400, 1500):
            clock.ns += period_us * US
            loop.tick()
        with loop.span("policy"):
            clock.ns += 70 * US
        loop.mark("command", 2**64 - 1)
        loop.mark("command", np.int32(7))
    run = truelag.load(tmp_path / "run")
    assert list(run) == ["arm/period", "arm/lateness", "arm/policy"]
    assert rows(run, "arm/period") == [[1, 1000], [2, 1600], [3, 1501], [4, 400], [5, 1500]]
    assert rows(run, "arm/lateness") == [[1, 0], [2, 600], [3, 501], [4, -600], [5, 500]]
    assert rows(run, "arm/policy") == [[0, 70]]
    assert run.tables["arm:mark:command"].tolist() == [(clock.ns, -1), (clock.ns, 7)]
    summary = analyse(run).loops["arm"]
    assert summary["misses"] == {"deadline_s": 0.0005, "count": 2, "share": 0.4, "longest_run": 2}
    assert (summary["marks"], summary["dropped"], run.notes) == ({"command": 2}, 0, ())


def test_lateness_against_a_plan_and_a_deadline_of_ones_own(tmp_path, clock):
    with Loop("arm", 0.001, deadline=0.002, output=tmp_path / "run") as loop:
        for cycle, late_us in enumerate((30, 2500, 1600, 700)):
            clock.ns = cycle * 1000 * US + late_us * US
            loop.tick(planned_ns=cycle * 1e6)
    run = truelag.load(tmp_path / "run")
    assert rows(run, "arm/lateness") == [[0, 30], [1, 2500], [2, 1600], [3, 700]]
    assert analyse(run).streams["arm/lateness"]["misses"]["count"] == 1


def test_planned_times_on_the_wall_clock_are_found_out(tmp_path):
    with Loop("arm", 0.001, output=tmp_path / "run") as loop:
        for _ in range(3):
            loop.tick(time.time_ns())
    assert "planned-clock" in codes(analyse(truelag.load(tmp_path / "run")).findings)


def test_garbage_collections_are_recorded_until_it_closes(tmp_path):
    before = list(gc.callbacks)
    with Loop("arm", 0.001, output=tmp_path / "run"):
        began_ns = writer.now_ns()
        gc.collect()
        ended_ns = writer.now_ns()
    table = truelag.load(tmp_path / "run").tables["arm:collections"]
    (full,) = table[(table["generation"] == 2) & (table["began_ns"] >= began_ns) & (table["ended_ns"] <= ended_ns)]
    assert full["ended_ns"] > full["began_ns"]
    assert gc.callbacks == before


def test_threads_lose_nothing(tmp_path):
    def work(name):
        for number in range(5000):
            with loop.span("shared"):
                loop.mark(name, number)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with Loop("arm", 0.001, output=tmp_path / "run") as loop:
            threads = [threading.Thread(target=work, args=(name,)) for name in "abcd"]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    run = truelag.load(tmp_path / "run")
    assert len(run["arm/shared"]) == 20_000
    assert all(run.tables[f"arm:mark:{name}"]["id"].tolist() == list(range(5000)) for name in "abcd")


def test_loops_share_a_run_and_a_name_is_handed_on(tmp_path):
    def ticked(name, ticks, period=0.001):
        loop = Loop(name, period, output=tmp_path / "run")
        for _ in range(ticks):
            loop.tick()
        return loop

    with ticked("leg", 2), ticked("leg", 3):
        for ticks in (4, 5):
            ticked("arm", ticks).close()
        ticked("arm", 7, period=0.002).close()
    run = truelag.load(tmp_path / "run")
    lengths = {name: len(stream) for name, stream in run.items() if stream.kind == "period"}
    assert lengths == {"leg/period": 1, "leg#2/period": 2, "arm/period": 7, "arm#2/period": 6}
    assert run["arm/period"].column("seq").tolist() == [1, 2, 3, 5, 6, 7, 8]


def test_odd_names_stay_names(tmp_path):
    with Loop("../a:b", 0.001, output=tmp_path / "run") as loop:
        for name in ("period", "../../x", "é" * 40, *map(str, range(260))):
            with loop.span(name):
                pass
    run = truelag.load(tmp_path / "run")
    assert list(run)[2:5] == [".._a_b/period span", ".._a_b/../../x", ".._a_b/" + "é" * 31]
    assert os.listdir(tmp_path) == ["run"]
    assert "7 records had to go" in run.notes[0].message


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(("", 0.001), "name"), (("x" * 63, 0.001), "name"), (("arm", 0), "period"), (("arm", "1ms"), "seconds")],
)
def test_bad_arguments(arguments, complaint):
    with pytest.raises(TruelagError, match=complaint):
        Loop(*arguments)


def test_a_run_is_replaced_only_by_force(tmp_path):
    Loop("old", 0.001, output=tmp_path / "run").close()
    with pytest.raises(TruelagError, match="a run is there already"):
        Loop("new", 0.001, output=tmp_path / "run")
    Loop("new", 0.001, output=tmp_path / "run", force=True).close()
    assert not [name for name in os.listdir(tmp_path / "run") if "old" in name]


def open_rings():
    """Return the path in /proc of each ring that this process has open."""
    return [path for path in Path("/proc/self/fd").iterdir() if path.is_symlink() and ".ring" in os.readlink(path)]


@pytest.mark.linux
def test_with_nobody_recording_it_leaves_no_trace_even_after_closing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.collect()  # earlier tests' garbage may hold descriptors
    children, files, rings = psutil.Process().children(), psutil.Process().num_fds(), open_rings()
    with Loop("arm", 0.001) as loop:
        for _ in range(70_000):
            loop.tick()
        assert (psutil.Process().children(), os.listdir()) == (children, [])
        (own,) = set(open_rings()) - set(rings)
        assert own.stat().st_nlink == 0  # it has no name
    loop.tick()
    loop.close()
    assert psutil.Process().num_fds() == files


def new_child(before):
    """Return the one child of this process that is not in `before`."""
    (collector,) = set(psutil.Process().children()) - set(before)
    return collector


@pytest.mark.posix
def test_a_stuck_collector_holds_nothing_up_and_what_it_missed_is_counted(tmp_path):
    before = psutil.Process().children()
    gc.disable()
    try:
        with Loop("arm", 0.001, output=tmp_path / "run") as loop:
            collector = new_child(before)
            collector.suspend()
            wait_until(lambda: collector.status() == psutil.STATUS_STOPPED)
            for _ in range(100_000):
                loop.tick()
            collector.resume()
    finally:
        gc.enable()
    run = truelag.load(tmp_path / "run")
    summary = analyse(run).loops["arm"]
    assert summary["dropped"] >= 100_000 - 65_536
    assert summary["dropped"] + summary["cycles"] + 1 == 100_000
    assert run["arm/period"].column("seq")[-1] == 99_999
    assert codes(run.notes) == {"dropped-records"}


def test_a_dead_collector_holds_nothing_up_and_is_reported_at_the_end(tmp_path):
    before = psutil.Process().children()
    loop = Loop("arm", 0.001, output=tmp_path / "run")
    new_child(before).kill()
    for _ in range(100_000):
        loop.tick()
    with pytest.raises(TruelagError, match="ended early"):
        loop.close()


PROGRAM = """
import os, signal, sys, truelag
loop = truelag.Loop("arm", 0.001, output=sys.argv[1])
for _ in range(500):
    loop.tick()
"""


@pytest.mark.parametrize(
    ("ending", "status", "notes"),
    [
        ("", 0, set()),
        ("raise RuntimeError", 1, {"program-failed"}),
        ("with loop: 1 / 0", 1, {"program-failed"}),
        ("os._exit(3)", 3, {"program-failed"}),
        pytest.param("os.killpg(0, signal.SIGKILL)", -9, {"program-failed"}, marks=pytest.mark.posix),
        pytest.param(
            "if os.fork() == 0: loop.tick(); loop.close(); sys.exit()\nos.wait()", 0, set(), marks=pytest.mark.posix
        ),
    ],
)
@overlapped
def test_all_is_kept_however_the_program_ends(tmp_path, ending, status, notes):
    command = [sys.executable, "-c", PROGRAM + ending, tmp_path / "run"]
    assert subprocess.run(command, capture_output=True, start_new_session=True).returncode == status
    run = truelag.load(tmp_path / "run")  # the collector shares the program's standard error, so it too has ended
    assert (len(run["arm/period"]), codes(run.notes)) == (499, notes)


def test_it_runs_on_bare_python_38(python38, tmp_path):
    subprocess.run([python38, "-S", "-B", "-c", PROGRAM, tmp_path / "run"], cwd=ROOT, check=True)
    run = truelag.load(tmp_path / "run")
    assert len(run["arm/period"]) == 499
    assert codes(run.notes) <= {"no-host-samples"}
