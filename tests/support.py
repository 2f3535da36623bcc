"""Helpers that tests share."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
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
    """The environment of a user whose `truelag`, `python` and `pytest` are those that run these tests."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **variables}


def cli(*arguments, status=0, prefix=(), fresh=False, **options):
    """Run `truelag`, check its exit status and that it printed no traceback, and return the completed process.

    The command is forked from a server that has done its imports. It gets a new interpreter if `fresh` is true, if it
    has a `prefix`, or if it has options for `subprocess.run` other than `cwd` and `env`.
    """
    if fresh or prefix or options.keys() - {"cwd", "env"} or not fork_server.can_run(options.get("env", os.environ)):
        command = list(map(str, (*prefix, *TRUELAG, *arguments)))
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    else:
        done = fork_server.run(list(map(str, arguments)), **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def refusal(*arguments, **options):
    """The one line that bad input must give."""
    done = cli(*arguments, status=2, **options)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    return line


def codes(findings):
    return {finding["code"] if isinstance(finding, dict) else finding.code for finding in findings}


def wait_until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def recorded(run):
    """How many records of `rtt` plain numpy finds so far."""
    try:
        return len(np.load(run / "rtt.npy"))
    except (OSError, EOFError, ValueError):
        return 0


def stream_of(delays_ms, period_ms=10, sent_ms=None, name="link", **labels):
    """NaN is lost."""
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
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    sock.bind((host, 0))
    sock.settimeout(30)
    return sock


@contextlib.contextmanager
def serving(server):
    """Runs a reflector, or anything else with `serve(stop)`, in a thread."""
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
    def __init__(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(list(map(str, command)), encoding="utf-8", **pipes, **options)

    def address(self):
        """Where a reflector, an agent or a relay says that it listens."""
        for line in self.process.stderr:
            if match := re.match(r"(?:Reflecting on|Agent on|Relaying from) (\S+?)(?:\. | to )", line):
                return match[1]
        raise AssertionError("it ended without listening")

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.result()

    def result(self, status=0):
        output, errors = self.process.communicate(timeout=60)
        assert self.process.returncode == status, errors
        assert "Traceback" not in errors
        return output, errors

    def kill(self):
        self.process.kill()
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            pipe.close()


class Namespace:
    """Lives as long as a `cat` that waits in it. Its network reaches nothing but namespaces made from it."""

    def __init__(self, start, unshare):
        self._start = start
        holder = start(*unshare, "sh", "-c", "ip link set lo up && echo && cat").process
        assert holder.stdout.readline(), holder.stderr.read()
        self.pid = holder.pid
        self.prefix = ("nsenter", "-t", str(self.pid), "-U", "-n", "-m", "--preserve-credentials")

    def run(self, script):
        return subprocess.run([*self.prefix, "sh", "-ec", script], check=True, capture_output=True, text=True).stdout

    def another(self):
        return Namespace(self._start, [*self.prefix, "unshare", "-n"])

    def neighbour(self, here, there, name="cable"):
        """A second host on a cable to this one, with these addresses at each end."""
        other = self.another()
        self.run(f"ip link add name {name} type veth peer name cable netns {other.pid}")
        for host, device, addresses in ((self, name, here), (other, "cable", there)):
            for address in addresses:
                host.run(f"ip address add {address} dev {device} {'nodad' if ':' in address else ''}")
            host.run(f"ip link set dev {device} up")
        return other

    def filter(self, rule, hook="input"):
        self.run(f"nft 'add table inet t; add chain inet t {hook} {{ type filter hook {hook} priority 0; }}'")
        self.run(f"nft 'add rule inet t {hook} {rule}'")
