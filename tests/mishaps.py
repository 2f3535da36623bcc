"""Run a command, and kill it between two steps of its writing.

A step is a system call that changes the disk. Counting steps, not time, gives the same kill point on any machine.
"""

import contextlib
import functools
import io
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import fork_server
import numpy as np

OUT = "out"
"""The name of the folder whose first change starts the count."""
_STEP_CALLS = {"write", "flush", "seek", "close", "fsync", "replace", "rename", "unlink", "mkdir"}


class Outcome(NamedTuple):
    status: int
    errors: str
    steps: list[str]
    """The name of each step's call."""
    recorded: dict[str, int]
    """The most records that plain numpy found in each file at any step."""


def run_counting_steps(command, folder, kill_at=None, after_first_record=False):
    """Run a command line in `folder`, and kill it and its children just before step number `kill_at`.

    With `after_first_record`, the count starts only when the first record is on the disk.
    """
    with tempfile.NamedTemporaryFile("r") as log:
        install_hooks = functools.partial(_install_hooks, log.name, kill_at, after_first_record)
        done = fork_server.run(command.split(), cwd=folder, setup=[install_hooks])
        steps = [json.loads(line) for line in log]
    assert "Traceback" not in done.stderr, done.stderr
    recorded = {}
    for _, counts in steps:
        recorded |= {name: max(count, recorded.get(name, 0)) for name, count in counts.items()}
    return Outcome(done.returncode, done.stderr, [call for call, _ in steps], recorded)


def _install_hooks(log_path, kill_at, after_first_record):
    """Make this process log each step with the record counts on the disk, and die at step `kill_at`."""
    log, taken = os.open(log_path, os.O_WRONLY), 0

    def count_steps(_, event, function):
        nonlocal taken
        if event == "c_call" and function.__name__ in _STEP_CALLS and _changes_disk(function):
            os.write(log, json.dumps([function.__name__, counts := _count_records()]).encode() + b"\n")
            if after_first_record and not any(counts.values()):
                return
            if taken == kill_at:
                os.killpg(0, signal.SIGKILL)  # the whole group, since `record` would leave its program running
            taken += 1

    def count_from_first_change(event, details):
        is_change = event in ("os.mkdir", "os.remove") or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        if is_change and OUT in Path(str(details[0])).parts:
            sys.dont_write_bytecode = True  # or a late import would add steps, in the first run only
            sys.setprofile(count_steps)

    os.setsid()
    sys.addaudithook(count_from_first_change)


def _changes_disk(function):
    if isinstance(function.__self__, io.IOBase):
        return OUT in Path(str(getattr(function.__self__, "name", ""))).parts
    return function.__module__ == "posix" and function.__name__ not in ("write", "close")


def _count_records():
    """Return how many records plain numpy reads from each array under the output folder, by file name."""
    counts = {}
    for path in Path(OUT).rglob("*.npy"):
        with contextlib.suppress(EOFError, ValueError):
            counts[path.name] = len(np.load(path))
    return counts
