"""Test `probe pid:` and `record --threads` on real programs, against a truth that is recorded in the same run."""

import ctypes
import errno
import json
import os
import platform
import re
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import pytest
from overlap import overlapped
from support import TRUELAG, cli, cli_json, codes, refusal, wait_until

import truelag
from truelag.core.errors import TruelagError
from truelag.core.run import open_run
from truelag.lab.bundle import bundle
from truelag.probes.loop.host import process_tree
from truelag.probes.process.command import record_threads
from truelag.system import perf_events
from truelag.system.signals import stop_on_signals

pytestmark = [pytest.mark.extra, pytest.mark.usefixtures("perf_is_allowed")]

LAB = """
[hosts.here]
reach = "local"
[probes]
robot = {{ from = "here", target = "pid:{pid}" }}
[[phases]]
name = "idle"
duration = "6s"
"""
PYTHON = (sys.executable, "-S", "-c")
NOBODY = 65534
# A real-time priority, where it is allowed, keeps a loop periodic beside any number of other tests.
PRIORITY = ("chrt", "-f", "10")
if not shutil.which("chrt") or subprocess.run([*PRIORITY, "true"], capture_output=True).returncode:
    PRIORITY = ()
TICKING = """
import ctypes, sys, threading, time
def loop(name, period, cycles):
    if name:
        ctypes.CDLL(None).prctl(15, name.encode())
    began = time.monotonic()
    for cycle in range(1, cycles + 1):
        time.sleep(max(began + cycle * period - time.monotonic(), 0))
def later(*arguments):
    thread = threading.Thread(target=loop, args=arguments)
    thread.start()
    return thread
"""
ENDLESS = TICKING + "later('servo', 0.075, 10**6); print(flush=True); loop('', 0.05, 10**6)"
INSTRUMENTED = """
#include <truelag.h>
int main(void) {
    truelag_loop loop;
    truelag_open(&loop, "arm", 25000000, 0);
    printf("%d\\n", getpid());
    fflush(stdout);
    getchar();
    int64_t planned = truelag_now();
    for (int cycle = 0; cycle < 400; cycle++) {
        /* Catching up after a stall would run cycles with no sleep between them, which cannot be seen from outside. */
        if (truelag_now() > planned + 10000000) planned = truelag_now();
        planned += cycle % 20 == 10 ? 32000000 : 25000000;
        struct timespec due = {planned / 1000000000, planned % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        truelag_tick_planned(&loop, planned);
        for (int64_t done = truelag_now() + 100000; truelag_now() < done;) {}
    }
    truelag_close(&loop);
}
"""


@pytest.fixture(scope="module")
def perf_is_allowed():
    setting = Path("/proc/sys/kernel/perf_event_paranoid")
    if not setting.exists() or (os.geteuid() and int(setting.read_text()) > 2):
        pytest.skip("needs Linux, and root or `sudo sysctl kernel.perf_event_paranoid=2`")


def running(start, code, *prefix, **options):
    """Start a Python program that prints a line once it is ready, and return its process."""
    process = start(*PRIORITY, *prefix, *PYTHON, code, **options).process
    process.stdout.readline()
    return process


def attached(start, target, folder):
    probe = start(*TRUELAG, "probe", target, "--duration", "5min", "-o", folder, "--json")
    assert "Recording pid:" in probe.process.stderr.readline()
    return probe


def periods_ms(stats):
    """Return the periods to the nearest 25 ms. These loops are slow enough to stay periodic on a busy host."""
    streams = stats["streams"].items()
    return {name: round(one["p50_s"] * 40) * 25 for name, one in streams if one["kind"] == "period"}


@pytest.mark.alone
@pytest.mark.parametrize("busy", [0, 2])
def test_the_periods_are_those_that_the_header_records(tmp_path, start, build, busy):
    for _ in range(busy):
        start(*PYTHON, "while True: pass")
    program = start(*TRUELAG, "record", "-o", tmp_path / "own", "--", build(INSTRUMENTED))
    probe = attached(start, f"pid:{program.process.stdout.readline().strip()}", tmp_path / "watched")
    print(file=program.process.stdin, flush=True)
    program.result()
    probe.result()
    true_ns = truelag.load(tmp_path / "own")["arm/period"].delay_ns
    seen_ns = truelag.load(tmp_path / "watched")["main/period"].delay_ns
    assert len(seen_ns) == pytest.approx(len(true_ns), rel=0.05)
    p50_ns, p99_ns = np.quantile(true_ns, [0.5, 0.99])
    assert p99_ns > 1.1 * p50_ns  # so the usual period cannot pass for both
    assert np.quantile(seen_ns, [0.5, 0.99]) == pytest.approx([p50_ns, p99_ns], rel=0.05)


@overlapped
@pytest.mark.skipif(not shutil.which("cyclictest") or not PRIORITY, reason="needs cyclictest, and a real-time priority")
def test_the_periods_of_cyclictest_are_those_that_its_own_log_gives(tmp_path):
    command = ("cyclictest", "--default-system", "-q", "-v", "-N", "-p10", "-t2", "-i4000", "-d1000", "-l500")
    log = cli("record", "--threads", "--json", "-o", tmp_path / "run", "--", *command).stderr
    run = truelag.load(tmp_path / "run")
    for thread, period_ns in enumerate((4_000_000, 5_000_000)):
        late_ns = np.array(re.findall(rf"^\s*{thread}:\s*\d+:\s*(\d+)$", log, re.MULTILINE), dtype=int)
        true_ns = period_ns + np.diff(late_ns)
        true_ns += late_ns[:-1] // period_ns * period_ns  # it skips the cycles that it missed
        seen_ns = run[f"thread-{thread + 1}/period"].delay_ns
        assert len(seen_ns) > 0.9 * len(true_ns) > 300
        assert np.quantile(seen_ns, [0.1, 0.5, 0.9]) == pytest.approx(np.quantile(true_ns, [0.1, 0.5, 0.9]), rel=0.05)


@overlapped
def test_threads_may_start_late_share_a_name_and_end_before_the_process_does(tmp_path, start):
    script = "print(flush=True); input(); later('io', 0.05, 60); later('io', 0.075, 45); later('', 0.1, 40).join()"
    process = running(start, TICKING + script)
    probe = attached(start, f"pid:{process.pid}", tmp_path / "run")
    print(file=process.stdin, flush=True)
    stats = json.loads(probe.result()[0])
    assert periods_ms(stats) == {"io/period": 50, "io-2/period": 75, "thread-1/period": 100}
    assert "process-ended" in codes(stats["findings"])


@overlapped
def test_a_thread_is_chosen_by_its_name_or_its_id(tmp_path, start):
    process = running(start, ENDLESS)
    servo = max(thread.id for thread in psutil.Process(process.pid).threads())
    wait_until(lambda: Path(f"/proc/{servo}/comm").read_text() == "servo\n")
    probes = [
        start(*TRUELAG, "probe", f"pid:{process.pid}/{one}", "--duration", "4s", "-o", tmp_path / str(one), "--json")
        for one in ("servo", servo, "main")
    ]
    seen = [periods_ms(json.loads(probe.result()[0])) for probe in probes]
    assert seen == [{"servo/period": 75}, {"servo/period": 75}, {"main/period": 50}]
    assert "Did you mean 'servo'?" in refusal("probe", f"pid:{process.pid}/serv", "-o", tmp_path / "run")
    assert f"pid:{process.pid}/{servo}" in refusal("probe", f"pid:{servo}", "-o", tmp_path / "run")
    assert "like pid:1234" in refusal("probe", "pid:python", "-o", tmp_path / "run")
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert "no such process" in refusal("probe", f"pid:{process.pid}", "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@overlapped
def test_the_remedy_for_a_program_with_no_loop_records_its_children_and_its_status(tmp_path):
    command = ("-o", tmp_path / "run", "--", *PRIORITY, "sh", "-c", '"$@"; exit 7', "sh", *PYTHON)
    assert "give truelag --threads" in refusal("record", *command, "pass")
    stats = cli_json("record", "--json", "--threads", *command, TICKING + "loop('arm', 0.05, 80) #", status=7)
    assert periods_ms(stats) == {"arm/period": 50}
    assert "program-failed" in codes(stats["findings"])
    cli("report", tmp_path / "run", "--start", "100ms", "-o", tmp_path / "report.html")
    assert "arm/cpu" in (tmp_path / "report.html").read_text()


def test_a_program_is_watched_while_its_run_is_being_opened(tmp_path, monkeypatch):
    def slow_disk(_):
        wait_until((tmp_path / "done").exists)

    script = TICKING + "loop('', 0.05, 60); open(sys.argv[1], 'w')"
    monkeypatch.setattr(os, "fsync", slow_disk)
    with stop_on_signals() as stop:
        record_threads([*PRIORITY, *PYTHON, script, str(tmp_path / "done")], tmp_path / "run", stop=stop)
    assert len(truelag.load(tmp_path / "run")["main/period"]) > 45


def test_a_child_that_starts_just_before_its_parent_is_watched_is_found(tmp_path, monkeypatch):
    def slow_listing(pid):
        tree = process_tree(pid)
        (tmp_path / "go").touch()
        wait_until(psutil.Process(pid).children)
        return tree

    script = f'until [ -e {tmp_path}/go ]; do :; done; "$@"; true'
    monkeypatch.setattr("truelag.probes.process.watcher.process_tree", slow_listing)
    with stop_on_signals() as stop:
        child = (*PRIORITY, *PYTHON, TICKING + "loop('arm', 0.05, 60)")
        record_threads(["sh", "-c", script, "sh", *child], tmp_path / "run", stop=stop)
    assert "arm/period" in truelag.load(tmp_path / "run")


@overlapped
def test_a_program_that_only_waits_is_not_called_fine(tmp_path):
    output = cli("record", "--threads", "--duration", "300ms", "-o", tmp_path / "run", "--", "sleep", "60").stdout
    assert output.startswith("Inconclusive: no thread is periodic.")


@pytest.mark.slow
@overlapped
def test_compare_records_two_commands_that_open_no_loop(tmp_path):
    def command(period):
        (path := tmp_path / f"{period}.py").write_text(TICKING + f"loop('', {period}, 40)")
        return " ".join(map(str, (*PRIORITY, sys.executable, "-S", path)))

    arguments = ("--base-command", command(0.05), "--new-command", command(0.075), "--runs", "3", "--metric", "p50")
    assert "give truelag --threads" in cli("compare", *arguments, status=2).stderr
    result = cli_json("compare", *arguments, "--threads", "--stream", "*/period", status=1)
    assert [(one["stream"], one["verdict"]) for one in result["results"]] == [("main/period", "fail")]


@pytest.mark.slow
def test_switches_that_the_recorder_was_too_slow_for_are_noted(tmp_path, start):
    script = "print(flush=True); input(); [time.sleep(5e-5) for _ in range(15000)]; print(flush=True); input()"
    process = running(start, TICKING + script, "taskset", "-c", min(os.sched_getaffinity(0)))
    probe = attached(start, f"pid:{process.pid}", tmp_path / "run")
    (worker,) = psutil.Process(probe.process.pid).children()
    worker.send_signal(signal.SIGSTOP)
    print(file=process.stdin, flush=True)
    process.stdout.readline()
    worker.send_signal(signal.SIGCONT)
    process.kill()
    assert "dropped-records" in codes(json.loads(probe.result()[0])["findings"])


@pytest.fixture
def unprivileged():
    """Return a function that runs the bundle as a user who is not root, and the prefix that makes a command so."""
    if os.geteuid() or not Path("/usr/bin/python3").exists():
        pytest.skip("needs root, to become another user, and the system's Python")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        (Path(folder) / "truelag.pyz").write_bytes(bundle())
        prefix = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "prlimit", "--memlock=0")

        def probe(pid):
            command = (
                *prefix,
                "/usr/bin/python3",
                "truelag.pyz",
                "probe",
                f"pid:{pid}",
                "--duration",
                "2s",
                "-o",
                "run",
            )
            return subprocess.run(command, cwd=folder, capture_output=True, text=True), Path(folder) / "run"

        yield probe, prefix


def test_a_user_who_is_not_root_watches_their_own_process_however_many_threads_it_has(start, unprivileged):
    probe, prefix = unprivileged
    crowd = TICKING + "[later('idle', 1000, 1) for _ in range(600)]; print(flush=True); loop('', 0.05, 10**6)"
    own = start(*PRIORITY, *prefix, "/usr/bin/python3", "-c", crowd, cwd="/").process
    own.stdout.readline()
    done, _ = probe(running(start, ENDLESS).pid)
    assert (done.returncode, "belongs to another user" in done.stderr) == (2, True)
    done, folder = probe(own.pid)
    assert done.returncode == 0, done.stderr
    assert periods_ms(cli_json("stats", folder)) == {"main/period": 50}
    assert len(set(open_run(folder).tables["threads"]["thread"])) == 601


def test_the_bundle_records_on_python_38(tmp_path, start, python38):
    (tmp_path / "truelag.pyz").write_bytes(bundle())
    target = f"pid:{running(start, ENDLESS).pid}"
    subprocess.run(
        [python38, "truelag.pyz", "probe", target, "--duration", "4s", "-o", "run"], cwd=tmp_path, check=True
    )
    assert periods_ms(cli_json("stats", tmp_path / "run")) == {"main/period": 50, "servo/period": 75}


def forbid_perf():
    """Make this process's calls of perf_event_open fail, as Docker's default filter does."""
    number = {"x86_64": 298, "aarch64": 241}[platform.machine()]
    rules = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | errno.EPERM), (6, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0


def test_a_seccomp_filter_is_named_before_any_program_starts(tmp_path):
    line = refusal(
        "record", "--threads", "-o", tmp_path / "run", "--", "touch", tmp_path / "ran", preexec_fn=forbid_perf
    )
    assert "seccomp" in line
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("level", "number", "named"),
    [
        ("3", errno.EACCES, "sudo sysctl kernel.perf_event_paranoid=2"),
        ("4", errno.EACCES, "kernel.perf_event_paranoid is 4"),
        ("2", errno.EACCES, "setcap"),
        (None, errno.ENOSYS, "CONFIG_PERF_EVENTS"),
    ],
)
def test_the_setting_is_named_when_a_simulated_kernel_refuses(tmp_path, monkeypatch, level, number, named):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    if level:
        (tmp_path / "paranoid").write_text(f"{level}\n")
    monkeypatch.setattr(perf_events, "_PARANOID", tmp_path / "paranoid")
    monkeypatch.setattr(perf_events.PerfEvents, "_open", refuse)
    events = perf_events.PerfEvents(b"\0")
    with pytest.raises(TruelagError, match=named):
        events.watch(os.getpid())
    events.close()


@overlapped
def test_a_lab_watches_a_process_on_its_own_host(tmp_path, start):
    (tmp_path / "lab.toml").write_text(LAB.format(pid=running(start, ENDLESS).pid))
    stats = cli_json("measure", tmp_path / "lab.toml", "-o", tmp_path / "run")
    assert periods_ms(stats) == {"robot/main/period": 50, "robot/servo/period": 75}
