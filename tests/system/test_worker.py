"""Test that nothing which a worker's libraries read or print disturbs its protocol."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import noisy_worker
import pytest
from support import ROOT, cli, reflecting

import truelag
from truelag.system.worker import Worker, read_frames

MESSAGES = [{"first": 1}, b"second", {"third": 3}]
OUTPUT = ["print", "descriptor 1", "descriptor 2", "C library", "subprocess", "its errors"]
PARENT = """
import noisy_worker
from truelag.system.worker import Worker
print(list(Worker(noisy_worker.write_everywhere)))
"""
NOISY_START = """
import atexit, os, sys, threading, time
def chatter():
    while True:
        os.write(1, b"from a thread\\n")
        time.sleep(0.05)
if sys.argv[0] == "-c":  # a worker, and not the command
    print("buffered")
    os.write(1, b"j\\0\\0\\0\\0" + b"more than a pipe holds, and no end of line" * 9000)
    atexit.register(print, "at exit")
    threading.Thread(target=chatter, daemon=True).start()
"""


@pytest.fixture(autouse=True)
def _import_path(monkeypatch, tmp_path):
    """Let workers import `noisy_worker`, and any `sitecustomize` that a test writes."""
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (tmp_path, ROOT / "tests", ROOT))))


def test_output_goes_to_standard_error_and_every_message_arrives(capfd):
    with Worker(noisy_worker.write_everywhere) as worker:
        assert list(worker) == MESSAGES
    output, errors = capfd.readouterr()
    assert (output, errors.splitlines()) == ("", OUTPUT)


def test_output_from_before_the_worker_starts_is_skipped(write, capfd):
    write(NOISY_START, "sitecustomize.py")
    with Worker(noisy_worker.write_everywhere) as worker:
        assert [next(iter(worker)), *worker] == MESSAGES
    assert "at exit" in capfd.readouterr().err


@pytest.mark.posix
@pytest.mark.parametrize("redirection", ["2>&-", "<&- 2>&-"])
def test_standard_error_may_be_closed(redirection):
    command = ["sh", "-c", f'"$@" {redirection}', "-", sys.executable, "-c", PARENT]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == f"{MESSAGES}\n"


def test_on_bare_python_38(python38):
    done = subprocess.run([python38, "-S", "-B", "-c", PARENT], capture_output=True, text=True, check=True)
    assert (done.stdout, sorted(done.stderr.splitlines())) == (f"{MESSAGES}\n", sorted(OUTPUT))


def test_reading_the_standard_input_takes_no_message():
    with Worker(noisy_worker.read_input_then_echo) as worker:
        worker.tell("hello")
        assert list(worker) == [{"input": ""}, {"message": "hello"}]


@pytest.mark.linux
def test_a_subprocess_that_runs_on_does_not_hold_the_pipes_open():
    with Worker(noisy_worker.start_daemon) as worker:
        pid = next(iter(worker))["pid"]
        try:
            pipes = {os.fstat(pipe.fileno()).st_ino for pipe in (worker._process.stdin, worker._process.stdout)}
            assert not pipes & {path.stat().st_ino for path in Path(f"/proc/{pid}/fd").iterdir() if path.exists()}
            assert list(worker) == []
        finally:
            os.kill(pid, signal.SIGKILL)


def test_a_worker_that_dies_before_it_starts_is_reported(write):
    write("import os; os.write(1, b'dying'); os._exit(3)", "sitecustomize.py")
    with Worker(noisy_worker.start_daemon) as worker, pytest.raises(truelag.TruelagError, match="with status 3"):
        list(worker)


def test_a_frame_that_claims_gigabytes_is_refused():
    with pytest.raises(truelag.TruelagError, match="begins no message of up to 256 MB"):
        list(read_frames(io.BytesIO(b"b\xff\xff\xff\xff")))


def test_a_recording_is_whole_though_its_worker_prints_throughout(write, tmp_path):
    write(NOISY_START, "sitecustomize.py")
    with reflecting() as reflector:
        done = cli("probe", reflector.address, "--duration", "0.5s", "-o", tmp_path / "run", "--json")
    streams = json.loads(done.stdout)["streams"]
    assert streams["send_lateness"]["count"] + streams["send_lateness"]["lost"] == 50
    assert (streams["rtt"]["lost"], truelag.load(tmp_path / "run").info["complete"]) == (0, True)
    assert "from a thread" in done.stderr
