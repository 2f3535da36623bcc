"""Run `python -m truelag` without paying for its imports each time.

A server imports the package and its dependencies once, and forks for each command. The command therefore has a process
of its own, with real pipes, signals and exit status, and shares no state with the test or with other commands.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LAZY_DEPENDENCIES = (
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "pandas",
    "typer.rich_utils",
)
NOT_PRELOADED = {"__main__", "injectors", "pytest_plugin"}
"""Parts of the package that run on import, or import a large framework."""

_STARTUP_ENVIRONMENT = dict(os.environ)
_starting = threading.Lock()


def can_run(environment):
    """Return whether a forked command would behave as a new interpreter does in this environment."""

    def read_at_startup(variables):
        return {name: value for name, value in variables.items() if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}

    return sys.platform == "linux" and read_at_startup(environment) == read_at_startup(_STARTUP_ENVIRONMENT)


def run(arguments, cwd=None, env=None):
    """Run the command with no standard input, and return what `subprocess.run` would."""
    with _starting:
        server = _start_server()
    ours, theirs = socket.socketpair()
    readers, writers = zip(os.pipe(), os.pipe())
    with theirs:
        socket.send_fds(server, [b"."], [theirs.fileno(), *writers])
    for writer in writers:
        os.close(writer)
    # Closing the connection kills the command, so a test that times out leaves nothing behind.
    with ThreadPoolExecutor() as pool, ours, ours.makefile("rb") as reply:
        ours.sendall(pickle.dumps((arguments, os.path.abspath(cwd or "."), dict(os.environ if env is None else env))))
        outputs = pool.map(_read_text, readers)
        return subprocess.CompletedProcess(arguments, pickle.load(reply), *outputs)


def _read_text(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


@functools.cache
def _start_server():
    """Start the server, which ends with this process, and return the socket that takes its requests."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, __file__, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            env=_STARTUP_ENVIRONMENT,
        )
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def _preload():
    package = Path(importlib.import_module("truelag").__file__).parent
    paths = [path.relative_to(package).with_suffix("").parts for path in sorted(package.rglob("*.py"))]
    modules = [".".join(("truelag", *parts)) for parts in paths if parts[0] not in NOT_PRELOADED]
    for name in (*LAZY_DEPENDENCIES, *modules):
        with contextlib.suppress(ImportError):  # the command that needs an optional package reports it
            importlib.import_module(name.removesuffix(".__init__"))
    gc.freeze()


def _serve(requests):
    """Fork a supervisor for each request. Return, in the supervisor, the request's connection and output pipes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return socket.socket(fileno=descriptors[0]), descriptors[1:]
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _supervise(pid, connection):
    """Send the command's exit status, or kill the command if the test hangs up first."""

    def kill_on_hangup():
        select.select([connection], [], [])
        os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_on_hangup, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(BrokenPipeError):
        connection.sendall(pickle.dumps(status))
    os._exit(0)


def main():
    del sys.path[0]
    _preload()
    connection, pipes = _serve(socket.socket(fileno=int(sys.argv[1])))
    with connection.makefile("rb") as request:
        arguments, cwd, environment = pickle.load(request)
    if pid := os.fork():
        _supervise(pid, connection)
    connection.close()
    for number, (pipe, name) in enumerate(zip(pipes, ("stdout", "stderr")), start=1):
        os.dup2(pipe, number)
        os.close(pipe)
        old = getattr(sys, name)
        new = open(number, "w", 1 if name == "stderr" else -1, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    status = 0
    try:
        runpy.run_module("truelag", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        status = ending.code
    # Do what the interpreter does at exit, short of freeing every module, which takes longer than most commands.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
