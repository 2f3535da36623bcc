"""Provide the helpers that tests share."""

import contextlib
import ctypes
import functools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fork_server
import numpy as np

from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.units import MISSING
from truelag.probes.link.reflector import Reflector
from truelag.system.address import Address

ROOT = Path(__file__).parents[1]
CORPUS = ROOT.parent / "shared" / "corpus"
TRUELAG = (sys.executable, "-m", "truelag")


def activated(**variables):
    """Return an environment whose `truelag`, `python` and `pytest` are those that run these tests."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **variables}


def cli(*arguments, status=0, prefix=(), fresh=False, **options):
    """Run `truelag`, check its exit status and that it printed no traceback, and return the completed process.

    The command is forked from a server that has done its imports. It gets a new interpreter if `fresh` is true, if it
    has a `prefix`, or if it has options for `subprocess.run` other than `cwd` and `env`. A forked command takes
    `setup`, a list of picklable functions to call in its process first.
    """
    can_fork = options.keys() <= {"cwd", "env", "setup"} and fork_server.can_run(options.get("env", os.environ))
    if fresh or prefix or not can_fork:
        command = list(map(str, (*prefix, *TRUELAG, *arguments)))
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    else:
        done = fork_server.run(list(map(str, arguments)), **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(*arguments, **options):
    """Run `truelag` with --json, and return its parsed output."""
    return json.loads(cli(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """Run `truelag` on bad input, check that it prints one line of error and exits with 2, and return the line."""
    done = cli(*arguments, status=2, **options)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def concurrently(function, arguments):
    """Call `function` on every argument at once, in threads, and return the results in order. It suits long waits."""
    arguments = list(arguments)
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def codes(findings):
    """Return the set of codes of findings, given as objects or as JSON."""
    return {finding["code"] if isinstance(finding, dict) else finding.code for finding in findings}


def wait_until(condition, patience=60):
    """Poll `condition` until it is true, and fail after `patience` seconds."""
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def recorded(run):
    """Return how many records of `rtt` plain numpy can read from a run's folder so far."""
    try:
        return len(np.load(run / "rtt.npy"))
    except (OSError, EOFError, ValueError):
        return 0


def stream_of(delays_ms, period_ms=10, sent_ms=None, name="link", **labels):
    """Build a stream of round trips from delays in milliseconds. NaN marks a lost message."""
    delays = np.asarray(delays_ms, dtype=float)
    times = np.arange(len(delays)) * period_ms if sent_ms is None else np.asarray(sent_ms)
    records = make_records(
        seq=np.arange(len(delays)),
        sent_ns=np.rint(times * 1e6).astype(np.int64),
        delay_ns=np.where(np.isnan(delays), MISSING, np.rint(np.nan_to_num(delays) * 1e6).astype(np.int64)),
    )
    period_s = period_ms / 1000 if sent_ms is None else None
    return Stream(name, records, **{"kind": "round_trip", "origin": "measured", "period_s": period_s, **labels})


def run_of(*streams):
    return Run("lab", streams)


def udp_socket(host="127.0.0.1"):
    """Return a UDP socket that is bound to a free port."""
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    sock.bind((host, 0))
    sock.settimeout(30)
    return sock


@contextlib.contextmanager
def serving(server):
    """Run a reflector, or anything else with `serve(stop)`, in a thread."""
    stop = threading.Event()
    thread = threading.Thread(target=server.serve, args=(stop,))
    thread.start()
    try:
        yield server
    finally:
        stop.set()
        thread.join()


def reflecting(host="127.0.0.1", port=0, **options):
    return serving(Reflector(Address(host, port), **options))


class Background:
    """Run a program in the background, with a pipe on each standard stream."""

    def __init__(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(list(map(str, command)), encoding="utf-8", **pipes, **options)

    def address(self):
        """Wait until a reflector, an agent or a relay prints the address that it listens on, and return it."""
        for line in self.process.stderr:
            if match := re.match(r"(?:Reflecting on|Agent on|Relaying from) (\S+?)(?:\. | to )", line):
                return match[1]
        raise AssertionError("it ended without listening")

    def interrupt(self):
        """Send SIGINT, and return the program's result."""
        if os.name != "posix":
            raise unittest.SkipTest("needs a POSIX system")  # Windows sends Ctrl-C only to a whole console
        self.process.send_signal(signal.SIGINT)
        return self.result()

    def result(self, status=0):
        """Wait for the program to exit with this status and no traceback. Return its output and its errors."""
        output, errors = self.process.communicate(timeout=60)
        assert self.process.returncode == status, errors
        assert "Traceback" not in errors
        return output, errors

    def kill(self):
        self.process.kill()
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            pipe.close()


def _enter_namespaces(pid):
    """Move this process into the user, network and mount namespaces of another, as `nsenter` does."""
    for kind in ("user", "net", "mnt"):
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter the {kind} namespace")


class Namespace:
    """Hold the namespaces of a test host open. Its network reaches only the namespaces that are made from it.

    To run a program on the host, put `prefix` before it. For `truelag`, `cli(..., setup=[host.enter])` is quicker.
    """

    def __init__(self, start, unshare):
        self._start = start
        holder = start(*unshare, "sh", "-c", "ip link set lo up && echo && cat").process
        assert holder.stdout.readline(), holder.stderr.read()
        self.pid = holder.pid
        self.prefix = ("nsenter", "-t", str(self.pid), "-U", "-n", "-m", "--preserve-credentials")
        self.enter = functools.partial(_enter_namespaces, self.pid)

    def run(self, script):
        """Run a shell script on this host, and return its output."""
        return subprocess.run([*self.prefix, "sh", "-ec", script], check=True, capture_output=True, text=True).stdout

    def another(self):
        """Return a new host with a network of its own, and this host's users and mounts."""
        return Namespace(self._start, [*self.prefix, "unshare", "-n"])

    def neighbour(self, here, there, name="cable"):
        """Return a new host that a veth pair joins to this one, with these addresses at each end."""
        other = self.another()
        self.run(f"ip link add name {name} type veth peer name cable netns {other.pid}")
        for host, device, addresses in ((self, name, here), (other, "cable", there)):
            for address in addresses:
                host.run(f"ip address add {address} dev {device} {'nodad' if ':' in address else ''}")
            host.run(f"ip link set dev {device} up")
        return other

    def filter(self, rule, hook="input"):
        """Add an nftables rule to this host."""
        self.run(f"nft 'add table inet t; add chain inet t {hook} {{ type filter hook {hook} priority 0; }}'")
        self.run(f"nft 'add rule inet t {hook} {rule}'")
