"""Run Windows' CPython under Wine, on a test host whose network reaches nothing."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, Background, Namespace


class WindowsHost:
    """Run programs of Windows and of Linux, which share a loopback interface and the files."""

    def __init__(self, folder, namespace):
        self.python, self.namespace = folder / "python", namespace

    def command(self, *arguments, cwd, path=ROOT):
        """Return the command that runs Windows' Python in `cwd`, with `path` as its PYTHONPATH."""
        variables = (f"PYTHONPATH={windows_path(path)}", "PYTHONUTF8=0")
        return [*self.namespace.prefix, "env", "-C", cwd, *variables, self.python, *arguments]

    def run(self, *arguments, status=0, **options):
        """Run Windows' Python, check its exit status and that it printed no traceback, and return the process."""
        command = list(map(str, self.command(*arguments, **options)))
        done = subprocess.run(command, input="", capture_output=True, encoding="cp1252", timeout=200)
        assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
        return done

    def truelag(self, *arguments, **options):
        """Run the installed `truelag` as `run` does."""
        return self.run("-m", "truelag", *arguments, **options)


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


@contextlib.contextmanager
def windows_host():
    """Start Wine's server, yield its host, and end it with all its programs. The server opens Wine's sockets."""
    folder = Path(os.environ.get("TRUELAG_WINDOWS_PYTHON") or Path(sys.prefix) / "unpacked/windows/python").parent
    if not (folder / "python").exists():
        pytest.skip("needs .ci/windows.sh DIR, and DIR/python in TRUELAG_WINDOWS_PYTHON")
    with contextlib.ExitStack() as stack:

        def start(*command):
            program = Background(command, env={**os.environ, "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"})
            stack.callback(program.kill)
            return program

        namespace = Namespace(start, ["unshare", "-Urnm"])
        # Wine's services inherit the output of its first program, and would hold a pipe open.
        in_prefix = f"exec >/dev/null 2>&1; . '{folder}/environment'"
        stack.callback(namespace.run, f"{in_prefix}; wineserver -k; wineserver -w")
        namespace.run(f"{in_prefix}; wineserver -p; wine wineboot")
        yield WindowsHost(folder, namespace)
