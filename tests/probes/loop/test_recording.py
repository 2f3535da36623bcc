"""Test `record`, `probe loop:NAME` and `reference`."""

import json
import os
import signal
import stat
import sys
import time
import uuid
from pathlib import Path

import numpy as np
import psutil
import pytest
from overlap import overlapped
from support import TRUELAG, cli, cli_json, codes, refusal, wait_until

import truelag
from truelag.core.units import MISSING

PYTHON = (sys.executable, "-c")
ENDLESS = """
import os, sys, time, truelag
with truelag.Loop(sys.argv[1], 0.005) as loop:
    for cycle in range(10**6):
        loop.tick()
        if cycle == 20:
            print(os.getpid(), os.environ.get("TRUELAG_RINGS"), flush=True)
        time.sleep(0.005)
"""


def ticks_in(run, name="arm"):
    """Return how many periods of the loop the run's folder holds so far."""
    try:
        return len(truelag.load(run)[f"{name}/period"])
    except truelag.TruelagError:
        return 0


@pytest.mark.posix
@overlapped
def test_every_loop_of_every_process_lands_in_the_commands_run(tmp_path):
    code = "import sys, truelag; loop = truelag.Loop(sys.argv[1], 0.001, output='own'); [loop.tick() for _ in range(9)]"
    script = 'echo chatter; "$0" -c "$1" arm & "$0" -c "$1" leg; wait'
    done = cli("record", "--json", "-o", "run", "--", "sh", "-c", script, sys.executable, code, cwd=tmp_path)
    assert {name: loop["cycles"] for name, loop in json.loads(done.stdout)["loops"].items()} == {"arm": 8, "leg": 8}
    assert "chatter" in done.stderr
    assert os.listdir(tmp_path) == ["run"]


def test_the_programs_status_is_passed_on(tmp_path):
    code = "import truelag; loop = truelag.Loop('arm', 0.001); loop.tick(); loop.tick(); raise SystemExit(7)"
    assert "ended with status 7" in cli("record", "-o", tmp_path / "run", *PYTHON, code, status=7).stdout


@pytest.mark.posix
def test_refusals_come_first_and_replace_no_run(tmp_path):
    run = tmp_path / "run"
    truelag.Loop("old", 0.001, output=run).close()
    assert "a run is there already" in refusal("record", "-o", run, "--", "touch", tmp_path / "ran")
    assert "cannot write the run" in refusal("record", "-o", run / "run.json/below", "--", "touch", tmp_path / "ran")
    assert "cannot run it" in refusal("record", "--force", "-o", run, "--", tmp_path / "missing")
    assert "opened no loop" in refusal("record", "--force", "-o", run, "--", "true")
    assert (os.listdir(tmp_path), list(truelag.load(run))) == (["run"], ["old/period", "old/lateness"])


@pytest.mark.linux
@overlapped
def test_a_duration_ends_it_and_the_host_is_recorded_beside_it(tmp_path):
    cli(
        "record",
        "--duration",
        "3s",
        "-o",
        tmp_path / "run",
        "--",
        "sh",
        "-c",
        '"$@" 2>&-; :',
        "-",
        *PYTHON,
        ENDLESS,
        "arm",
    )
    run = truelag.load(tmp_path / "run")
    host = run.tables["arm:host"]
    assert run.notes == ()
    assert np.ptp(host["voluntary_switches"][host["voluntary_switches"] != MISSING]) > 0
    assert min(host[0][column] for column in ("cpu_busy_ns", "minor_faults", "memory_available_bytes")) > 0
    assert run.info["clocks"]["local"]["sync"]


@pytest.mark.posix
@overlapped
def test_a_loop_that_hangs_is_not_taken_for_a_punctual_one(tmp_path, start):
    code = "import time, truelag; loop = truelag.Loop('arm', 0.001); loop.tick(); loop.tick(); time.sleep(1.2); "
    recording = start(*TRUELAG, "record", "-o", tmp_path / "run", *PYTHON, code + "print(flush=True); time.sleep(99)")
    recording.process.stdout.readline()
    recording.process.terminate()
    assert recording.process.wait() == 0
    assert codes(truelag.load(tmp_path / "run").notes) == {"loop-stopped"}


@overlapped
def test_a_stall_in_the_last_cycle_passes_no_limit_that_it_would_break(tmp_path):
    with truelag.Loop("arm", 0.001, output=tmp_path / "run") as loop:
        for _ in range(10):
            loop.tick()
        time.sleep(1.5)
    budget = tmp_path / "budget.toml"
    budget.write_text('[streams."arm/lateness"]\nmax = "1.4s"\n[streams."arm/period"]\nmax = "1h"\nmin_rate = "7Hz"')
    results = cli_json("check", tmp_path / "run", "--budget", budget, status=3)["results"]
    assert [one["verdict"] for one in results] == ["inconclusive", "pass", "inconclusive"]
    assert "long-last-cycle" in codes(cli_json("stats", tmp_path / "run")["findings"])


@pytest.mark.posix
@overlapped
def test_a_loop_that_outlives_its_launcher_is_recorded_to_its_end(tmp_path):
    code = "import time, truelag; loop = truelag.Loop('arm', 0.1); print(flush=True); "
    code += "[(loop.tick(), time.sleep(0.1)) for _ in range(9)]"
    script = 'mkfifo ready; "$0" -c "$1" > ready & read line < ready'
    cli("record", "-o", "run", "--", "sh", "-c", script, sys.executable, code, cwd=tmp_path)
    assert len(truelag.load(tmp_path / "run")["arm/period"]) == 8


def test_planned_times_that_are_a_cycle_ahead_are_found_out(tmp_path):
    with truelag.Loop("arm", 1, output=tmp_path / "run") as loop:
        for _ in range(9):
            loop.tick(time.monotonic_ns() + 10**9)
    assert "planned-clock" in codes(cli_json("stats", tmp_path / "run")["findings"])


@pytest.mark.posix
@overlapped
def test_ctrl_c_reaches_the_program_once(tmp_path, start):
    code = """
import signal, time, truelag
presses = []
signal.signal(signal.SIGINT, lambda *_: presses.append(1))
with truelag.Loop("arm", 0.005) as loop:
    print("ready", flush=True)
    while not presses:
        loop.tick(); time.sleep(0.005)
time.sleep(2)
print("presses", len(presses))
"""
    master, slave = os.openpty()
    on_terminal = ("sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(slave))  # the session's first terminal
    recording = start(*on_terminal, *TRUELAG, "record", "-o", tmp_path / "run", *PYTHON, code, start_new_session=True)
    with open(master, "r+b", buffering=0) as screen:
        with open(slave, "rb"):
            assert b"ready" in screen.readline()
        screen.write(b"\x03")
        assert b"presses 1" in screen.readline()
        while b"Wrote" not in screen.readline():
            pass
        assert recording.process.wait() == 0


@pytest.mark.linux
@overlapped
def test_shared_memory_is_private_and_is_cleaned_up_even_after_kill_9(tmp_path, start):
    recording = start(*TRUELAG, "record", "-o", tmp_path / "run", *PYTHON, ENDLESS, "arm", start_new_session=True)
    try:
        pid, folder = recording.process.stdout.readline().split()
        rings = [path for path in Path(f"/proc/{pid}/fd").iterdir() if ".ring" in os.readlink(path)]
        assert [stat.S_IMODE(os.stat(path).st_mode) for path in (folder, *rings)] == [0o700, 0o600]
        wait_until(lambda: ticks_in(tmp_path / "run") > 20)
        recording.process.kill()
        recording.process.wait()
        switches = psutil.Process(int(pid)).num_ctx_switches
        before = switches().voluntary
        wait_until(lambda: switches().voluntary > before + 20)  # the loop runs on
    finally:
        os.killpg(recording.process.pid, signal.SIGKILL)
    assert codes(truelag.load(tmp_path / "run").notes) == {"incomplete-run"}
    own = cli("record", "-o", tmp_path / "none", "--", "printenv", "TRUELAG_RINGS", status=2).stdout.strip()
    wait_until(lambda: not os.path.exists(folder))  # another test's collector may be in the midst of removing it
    assert not os.path.exists(own)


def test_a_full_disk_ends_the_recording_and_not_the_program(namespace, tmp_path):
    namespace.run(f"mount -t tmpfs -o size=200k none {tmp_path}")
    code = """
import time, truelag
with truelag.Loop("arm", 0.001) as loop:
    for _ in range(30):
        [loop.tick() for _ in range(1000)]
        time.sleep(0.05)
print("finished")
"""
    done = cli("record", "-o", tmp_path / "run", *PYTHON, code, setup=[namespace.enter], status=2)
    assert (done.stdout, "No space left" in done.stderr) == ("finished\n", True)


@pytest.mark.linux
@overlapped
def test_the_collector_keeps_off_the_loops_core_and_priority(tmp_path, start):
    core = max(os.sched_getaffinity(0))
    recording = start("taskset", "-c", core, *TRUELAG, "record", "-o", tmp_path / "run", *PYTHON, ENDLESS, "arm")
    pid = int(recording.process.stdout.readline().split()[0])
    wait_until(lambda: ticks_in(tmp_path / "run"))
    assert (os.sched_getaffinity(pid), os.sched_getscheduler(pid)) == ({core}, os.SCHED_OTHER)
    assert os.sched_getscheduler(recording.process.pid) == os.SCHED_BATCH
    assert core not in os.sched_getaffinity(recording.process.pid) or os.cpu_count() == 1
    recording.process.terminate()
    assert recording.process.wait() == 0


@overlapped
def test_attaching_records_from_then_on_and_leaves_the_program_alone(tmp_path, start):
    name = f"arm-{uuid.uuid4().hex}"
    program = start(*PYTHON, ENDLESS, name)
    program.process.stdout.readline()
    assert f"Did you mean '{name}'?" in refusal("probe", f"loop:{name}x", "-o", tmp_path / "run")
    assert "takes no --rate" in refusal("probe", f"loop:{name}", "--rate", "5", "-o", tmp_path / "run")
    summary = cli_json("probe", f"loop:{name}", "--duration", "1s", "-o", tmp_path / "run")["loops"][name]
    seq = truelag.load(tmp_path / "run")[f"{name}/period"].column("seq")
    assert (seq[0] > 20, summary["dropped"], set(np.diff(seq))) == (True, 0, {1})

    probe = start(*TRUELAG, "probe", f"loop:{name}", "--duration", "99s", "-o", tmp_path / "again")
    wait_until(lambda: ticks_in(tmp_path / "again", name))
    program.kill()
    assert "crashed" in probe.result()[0]


@pytest.mark.linux
@overlapped
def test_the_reference_loop_makes_every_cycle_where_it_is_told_to(tmp_path, start):
    core = max(os.sched_getaffinity(0))
    options = ("--rate", "200", "--duration", "2s", "--cpu", core, "--load", "1", "--json")
    reference = start(*TRUELAG, "reference", "-o", tmp_path / "run", *options)
    wait_until(lambda: (tmp_path / "run/run.json").exists())
    children = psutil.Process(reference.process.pid).children()
    assert [core] in [child.cpu_affinity() for child in children]
    lateness = json.loads(reference.result()[0])["streams"]["reference/lateness"]
    assert (lateness["count"], lateness["min_s"] > 0, len(children) >= 2) == (400, True, True)
    assert not any(child.is_running() for child in children)


@pytest.mark.parametrize(
    "option", [("--rate", "0"), ("--rate", "nan"), ("--priority", "100"), ("--cpu", "9999"), ("--load", "-1")]
)
def test_the_reference_loop_refuses(tmp_path, option):
    assert option[0] in refusal("reference", "-o", tmp_path / "run", *option)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_more_loops_than_half_the_open_files(tmp_path):
    program = """
import time, truelag
loops = [truelag.Loop(f"joint{number}", 0.1) for number in range(120)]
for cycle in range(3):
    time.sleep(0.1)
    for loop in loops:
        loop.tick()
        with loop.span("work"):
            pass
for loop in loops:
    loop.close()
"""
    cli("record", "--json", "-o", tmp_path / "run", "--", *PYTHON, program, prefix=("prlimit", "--nofile=256"))
    run = truelag.load(tmp_path / "run")
    assert {(len(run[f"joint{n}/period"]), len(run[f"joint{n}/work"])) for n in range(120)} == {(2, 3)}
