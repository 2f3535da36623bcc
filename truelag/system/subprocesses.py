"""Run other programs."""

from __future__ import annotations

import os
import shutil
import subprocess

_PATIENCE_S = 3


def command_output(command: list[str]) -> str | None:
    """Its standard output, which is empty if it failed or hung. None if it is not installed."""
    program = shutil.which(
        command[0], path=os.pathsep.join([*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", "/sbin"])
    )
    if program is None:
        return None
    try:
        done = subprocess.run(
            [program, *command[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,  # so that a Ctrl-C meant for us does not cut its answer short
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
