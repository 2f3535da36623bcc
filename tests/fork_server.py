"""Run `python -m truelag` without paying for its imports each time.

A server imports the package and its dependencies once, and forks for each command. The command therefore has a process
of its own, with real pipes, signals and exit status, and shares no state with the test or with other commands.

Run as a script, this file stands in for `truelag` in a shell. It prints the output once the command has ended.
"""

import atexit
import contextlib
import gc
import importlib
import io
import os
import pickle
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_SERVE = "--serve"
_ADDRESS_VARIABLE = "TRUELAG_TEST_FORK_SERVER"
_LAZY_DEPENDENCIES = ("matplotlib.backends.backend_svg", "pandas", "typer.rich_utils")
_NOT_PRELOADED = {"__main__", "injectors", "pytest_plugin"}
"""Parts of the package that run on import, or import a large framework."""
_NO_POOLS = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
"""Settings against per-core threads and arenas, whose address space would count towards a test's memory limit."""

_STARTUP_ENVIRONMENT = dict(os.environ)
_starting = threading.Lock()


def can_run(environment):
    """Return whether a forked command would behave as a new interpreter does in this environment."""

    def read_at_startup(variables):
        return {name: value for name, value in variables.items() if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))}

    return sys.platform == "linux" and read_at_startup(environment) == read_at_startup(_STARTUP_ENVIRONMENT)


def start():
    """Start the server unless one is running, and return its address. Child processes share it; it ends with ours."""
    with _starting:
        if _ADDRESS_VARIABLE not in _STARTUP_ENVIRONMENT:
            folder = tempfile.mkdtemp()
            with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
                server = subprocess.Popen(
                    [sys.executable, __file__, _SERVE, str(listener.fileno())],
                    pass_fds=[listener.fileno()],
                    stdin=subprocess.PIPE,
                    env={**_STARTUP_ENVIRONMENT, **_NO_POOLS},
                )
            atexit.register(lambda: (server.kill(), server.communicate(), shutil.rmtree(folder)))
            os.environ[_ADDRESS_VARIABLE] = _STARTUP_ENVIRONMENT[_ADDRESS_VARIABLE] = f"{folder}/socket"
    return _STARTUP_ENVIRONMENT[_ADDRESS_VARIABLE]


def run(arguments, cwd=None, env=None, setup=()):
    """Run the command with an empty standard input, and return what `subprocess.run` would.

    `setup` holds picklable functions, which the command's process calls first.
    """
    request = (arguments, os.path.abspath(cwd or "."), dict(os.environ if env is None else env), setup)
    # Closing the connection kills the command, so a test that times out does not leave it running.
    with ThreadPoolExecutor() as pool, socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reply:
        connection.connect(start())
        readers, writers = zip(os.pipe(), os.pipe())
        socket.send_fds(connection, [b"."], writers)
        for writer in writers:
            os.close(writer)
        connection.sendall(pickle.dumps(request))
        outputs = pool.map(_read_text, readers)
        return subprocess.CompletedProcess(arguments, pickle.load(reply), *outputs)


def _read_text(descriptor):
    with open(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def _run_truelag(arguments):
    """Run the package as `python -m` does, and return its exit status."""
    sys.argv[1:] = arguments
    try:
        runpy.run_module("truelag", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        return ending.code
    return 0


def _preload():
    package = Path(importlib.import_module("truelag").__file__).parent
    paths = [path.relative_to(package).with_suffix("").parts for path in sorted(package.rglob("*.py"))]
    modules = [".".join(("truelag", *parts)) for parts in paths if parts[0] not in _NOT_PRELOADED]
    for name in (*_LAZY_DEPENDENCIES, *modules):
        with contextlib.suppress(ImportError):  # the command that needs a missing package reports it
            importlib.import_module(name.removesuffix(".__init__"))
    with contextlib.redirect_stdout(io.StringIO()):
        _run_truelag(["--version"])  # typer imports more when it first parses
    gc.freeze()


def _accept_and_fork(listener):
    """Fork for each connection, and return the connection in the child. The parent serves until its input closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _supervise(pid, connection):
    """Send the command's exit status and exit. Kill the command if the test hangs up first."""

    def kill_on_hangup():
        select.select([connection], [], [])
        os.kill(pid, signal.SIGKILL)

    threading.Thread(target=kill_on_hangup, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(BrokenPipeError):
        connection.sendall(pickle.dumps(status))
    os._exit(0)


def _redirect(*descriptors):
    """Make these descriptors the standard input, output and error."""
    for number, (descriptor, name) in enumerate(zip(descriptors, ("stdin", "stdout", "stderr"))):
        os.dup2(descriptor, number)
        os.close(descriptor)
        old, buffering = getattr(sys, name), 1 if name == "stderr" else -1
        new = os.fdopen(number, old.mode, buffering, old.encoding, old.errors, closefd=False)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def _serve():
    listener = socket.socket(fileno=int(sys.argv[2]))
    _preload()
    with _accept_and_fork(listener) as connection, connection.makefile("rb") as request:
        _, pipes, _, _ = socket.recv_fds(connection, 1, 2)
        _redirect(os.open(os.devnull, os.O_RDONLY), *pipes)
        arguments, cwd, environment, setup = pickle.load(request)
        if pid := os.fork():
            _supervise(pid, connection)
    os.environ.clear()
    os.environ.update(environment)
    for function in setup:
        function()
    os.chdir(cwd)
    sys.path[0] = cwd
    status = _run_truelag(arguments)
    # Do what the interpreter does at exit, short of freeing every module, which takes longer than most commands.
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    if sys.argv[1] == _SERVE:
        _serve()
    done = run(sys.argv[1:])
    sys.stderr.write(done.stderr)
    sys.stdout.write(done.stdout)
    sys.exit(done.returncode)
