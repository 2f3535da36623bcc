"""Run other programs."""

from __future__ import annotations

import os
import shutil
import subprocess

_TIMEOUT_S = 3


def command_output(command: list[str]) -> str | None:
    """Run a command and return its standard output.

    Return None if the program is not installed, and an empty string if it cannot start or times out.
    """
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
            timeout=_TIMEOUT_S,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,  # so that a Ctrl-C meant for us does not truncate its output
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
