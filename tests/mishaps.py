"""Runs truelag's commands in forks of one process, and kills them between two steps of their writing.

A moment is counted in calls to the system, not in time, so that it is the same on a machine of any speed.
"""

import contextlib
import importlib
import io
import json
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support import Background

OUT = "out"
"""The folder whose first change begins the count."""
_STEPS = {"write", "flush", "seek", "close", "fsync", "replace", "rename", "unlink", "mkdir"}


class Outcome(NamedTuple):
    status: int
    errors: str
    steps: list[str]
    recorded: dict[str, int]  # the most records that plain numpy found in each file at any step


class Commands:
    def __init__(self, prefix=()):
        self._program = Background((*prefix, sys.executable, __file__), env={**os.environ, "OPENBLAS_NUM_THREADS": "1"})
        self._server = self._program.process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._program.kill()

    def run(self, command, folder, kill_at=None, once_recorded=False):
        """`once_recorded` counts the steps only from when the first record is on the disk."""
        print(json.dumps([command.split(), str(folder), kill_at, once_recorded]), file=self._server.stdin, flush=True)
        outcome = Outcome(*json.loads(self._server.stdout.readline() or self._server.stderr.read()))
        assert "Traceback" not in outcome.errors, outcome.errors
        return outcome


def _serve():
    for package in map(importlib.import_module, ("truelag.analysis", "truelag.cli", "truelag.readers")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for line in sys.stdin:
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as log:
            if not (pid := os.fork()):
                _be_command(*json.loads(line), errors.fileno(), log.fileno())
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)  # `record` leaves its program running
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            errors.seek(0)
            log.seek(0)
            steps, recorded = [json.loads(row) for row in log], {}
            for name, count in (item for _, counts in steps for item in counts.items()):
                recorded[name] = max(count, recorded.get(name, 0))
            print(json.dumps([status, errors.read().decode(), [step for step, _ in steps], recorded]), flush=True)


def _be_command(arguments, folder, kill_at, once_recorded, errors, log):
    from truelag.cli import main

    taken = 0

    def count_steps(_, event, function):
        nonlocal taken
        if event == "c_call" and function.__name__ in _STEPS and _is_on_disk(function):
            os.write(log, json.dumps([function.__name__, records := _records()]).encode() + b"\n")
            if once_recorded and not any(records.values()):
                return
            if taken == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            taken += 1

    def await_change(event, details):
        is_change = event in ("os.mkdir", "os.remove") or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and OUT in Path(str(details[0])).parts:
            sys.dont_write_bytecode = True  # or a late import would take steps, the first time alone
            sys.setprofile(count_steps)

    try:
        os.setsid()
        os.chdir(folder)
        for descriptor, number in ((nothing := os.open(os.devnull, os.O_RDWR), 0), (nothing, 1), (errors, 2)):
            os.dup2(descriptor, number)
        sys.argv = ["truelag", *arguments]
        sys.addaudithook(await_change)
        main()
    except SystemExit as ending:
        os._exit(ending.code or 0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _is_on_disk(function):
    if isinstance(function.__self__, io.IOBase):
        return OUT in Path(str(getattr(function.__self__, "name", ""))).parts
    return function.__module__ == "posix" and function.__name__ not in ("write", "close")


def _records():
    counts = {}
    for path in Path(OUT).rglob("*.npy"):
        with contextlib.suppress(EOFError, ValueError):
            counts[path.name] = len(np.load(path))
    return counts


if __name__ == "__main__":
    _serve()
