"""Build labs to measure: on loopback, simulated, or in network namespaces with known delays and clocks."""

import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from support import ROOT, TRUELAG, cli

from truelag.core.recording import MANIFEST
from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.table_schemas import CLOCK_COLUMNS

EPOCH_NS = 10**15

_TEST_PORTS = range(20_000, 26_000, 2)
"""Ports below the ephemeral range, which the kernel never hands out. A lab's load arrives on the odd ones."""
_LOCK_PORT_OFFSET = 6000


def toml(lab):
    """Return a lab, given as a dict, as the text of a lab file with inline tables."""

    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(one)}" for key, one in item.items()) + "}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item, default=str)

    return "".join(f"{key} = {value(item)}\n" for key, item in lab.items())


def probes(**links):
    """Return a lab file's `probes` table, given each probe's (host, target)."""
    return {name: {"from": host, "target": target} for name, (host, target) in links.items()}


def lasting(duration):
    """Return a lab file's `phases`: one idle phase of this duration."""
    return [{"name": "idle", "duration": duration}]


def free_port(kind=socket.SOCK_DGRAM):
    """Return a free port that stays reserved, with the next one, for the life of this process.

    The kernel gives it to no other socket. Other test processes skip it, because this one holds a matching lock port.
    """
    for port in random.SystemRandom().sample(_TEST_PORTS, len(_TEST_PORTS)):
        with (
            socket.socket(type=socket.SOCK_DGRAM) as lock,
            socket.socket(type=kind) as trial,
            contextlib.suppress(OSError),
        ):
            lock.bind(("127.0.0.1", port + _LOCK_PORT_OFFSET))
            trial.bind(("127.0.0.1", port))
            lock.detach()
            return port
    raise AssertionError("every test port is reserved")


def on_loopback(*names):
    """Return a lab file's `hosts` table: local hosts on 127.0.0.1, 127.0.0.2 and so on, each with a reserved port."""
    return {
        name: {"address": f"127.0.0.{at}", "reach": "local", "port": free_port()} for at, name in enumerate(names, 1)
    }


def rows_in(run, stream):
    """Return how many records of a stream plain numpy can read from a run's folder so far."""
    try:
        return len(np.load(run / json.loads((run / MANIFEST).read_text())["streams"][stream]["file"]))
    except (OSError, EOFError, ValueError, KeyError):
        return 0


def descendants(program):
    """Return every process that a background program has started, directly or not."""
    return psutil.Process(program.process.pid).children(recursive=True)


def probes_sent(streams, probe):
    """Return how many packets a link probe sent, by its own log of send times. A busy host makes it skip some."""
    return streams[f"{probe}/send_lateness"]["count"]


def all_gone(processes):
    """Return whether all of these processes have exited."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def simulated_lab(clocks, links, seed=0, seconds=10, phases=()):
    """Return a simulated lab's run as it is stored, and the true times in seconds of each link's four timestamps.

    `clocks` has each host's (offset in s, skew in ppm), and `links` each link's (from, to, forward, back). The delay of
    a direction is a minimum in ms, which gets a little jitter, or a function from send times in s to delays in ms.
    """
    rng, streams, truths, probes, anchors, tables = np.random.default_rng(seed), [], {}, {}, {}, {}

    def read(host, true_s, anchor_ns=0):
        offset_s, ppm = clocks[host]
        return anchor_ns + round(offset_s * 1e9) + np.rint(true_s * (1 + ppm * 1e-6) * 1e9).astype(np.int64)

    def after(sent, delay):
        return sent + (delay(sent) if callable(delay) else delay + rng.exponential(0.05, len(sent))) / 1000

    for name, (host, to, out, back) in links.items():
        here, there = map(int, EPOCH_NS + rng.integers(10**9, size=2))
        arrived = after(sent := np.arange(0, seconds, 0.01) + rng.uniform(0, 0.01), out)
        truths[name] = times = sent, arrived, arrived + 2e-5, after(arrived + 2e-5, back)
        t1, t2, t3, t4 = map(read, (host, to, to, host), times, (here, there, there, here))
        stamps = {"t1_ns": t1, "t2_ns": t2, "t3_ns": t3, "t4_ns": t4, "lead_here_ns": 0 * t1, "lead_there_ns": 0 * t1}
        records = make_records(seq=np.arange(len(t1)), sent_ns=t1, delay_ns=t4 - t1 - (t3 - t2), **stamps)
        for part, details in (("rtt", {}), ("rtt_wire", {"same_messages_as": "rtt"})):
            streams.append(Stream(f"{name}/{part}", records, "round_trip", "measured", 0.0, 0.01, details=details))
        probes[name] = {"from": host, "to": to, "target": to, "state": "measured"}
        anchors[name] = {"local": {"anchor_ns": here}, "remote": {"anchor_ns": there}}
    for host in clocks:
        met = after(beats := np.arange(-1, seconds + 1, 0.25), 3)
        columns = EPOCH_NS + beats * 1e9 // 1, read(host, met, EPOCH_NS), EPOCH_NS + after(met, 1) * 1e9 // 1, met
        tables[f"{host}:clock"] = np.rec.fromarrays(columns, [(name, "<i8") for name in CLOCK_COLUMNS]).view(np.ndarray)
    spans = [
        {"name": name, "begin_ns": EPOCH_NS + begin * 10**9, "end_ns": EPOCH_NS + end * 10**9, "loads": []}
        for name, begin, end in phases
    ]
    hosts = {name: {"state": "measured", "reach": "agent", "anchor_ns": EPOCH_NS} for name in clocks}
    info = {"hosts": hosts, "clocks": anchors, "lab": {"probes": probes, "phases": spans}}
    return Run("lab", streams, info, tables=tables), truths


class Clock(NamedTuple):
    """Describe how wrong a test host's clocks are."""

    wall_ahead_s: float
    raw_ahead_s: float
    ppm: int

    def words(self):
        """Return the words that, put before a Python command, give it these clocks."""
        error = f"{time.time_ns()} {round(self.wall_ahead_s * 1e9)} {round(self.raw_ahead_s * 1e9)} {self.ppm}"
        return "env", f"PYTHONPATH={ROOT / 'examples/lab/wrong_clock'}", f"WRONG_CLOCK={error}"

    def true_raw(self, stamps_ns, anchor_ns):
        """Return what the machine's real raw clock read, in ns, when this clock gave these timestamps."""
        return (stamps_ns - anchor_ns - round(self.raw_ahead_s * 1e9)) / (1 + self.ppm * 1e-6)


class Wiring:
    """Connect test hosts by cables that pass through the namespace `middle`, and start servers on them."""

    def __init__(self, middle, start, folder):
        self._middle, self._start, self._folder = middle, start, folder
        self._cables = 0

    def cable(self, one, other, there_s=0.0, back_s=0.0, bits_per_s=None):
        """Join two hosts, with a delay each way. The ends of the nth cable are 10.9.n.1 and 10.9.n.2."""
        self._cables = number = self._cables + 1
        for host, end in ((one, 1), (other, 2)):
            port = f"port{number}-{end}"
            self._middle.run(f"ip link add name {port} type veth peer name eth{number} netns {host.pid}")
            self._middle.run(f"ip link set dev {port} up")
            host.run(f"ip address add 10.9.{number}.{end}/24 dev eth{number}; ip link set dev eth{number} up")
        bridge = (ROOT / "tests/lopsided_bridge.py", f"port{number}-1", f"port{number}-2", there_s, back_s)
        rate = [bits_per_s] if bits_per_s else []
        assert self._start(*self._middle.prefix, sys.executable, *bridge, *rate).process.stdout.readline()

    def agent(self, host, *words):
        """Start an agent on a host, with `words` before its command. Return it, and its keys for the lab file."""
        keys = self._folder / "keys"
        if not keys.exists():
            cli("keys", "-o", keys)
        program = self._start(*host.prefix, *words, *TRUELAG, "agent", "--key", keys / "agent.key")
        program.address()
        return program, {"reach": "agent", "agent_key": keys / "coordinator.key"}

    def sshd(self, host, address):
        """Start a real sshd for a user `lab` with an empty home. The ssh configuration calls that login `lab-pc`.

        Return the program, that home, and an environment in which `ssh` reads that configuration.
        """
        sshd, ssh = shutil.which("sshd"), shutil.which("ssh")
        if not sshd or not ssh:
            pytest.skip("needs OpenSSH's server and client")
        folder, home = self._folder / "ssh", self._folder / "home"
        (home / "tmp").mkdir(parents=True)
        folder.mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        files = {
            "passwd": f"root:x:0:0::/:/bin/sh\nlab:x:1234:1234::{home}:/bin/sh\n",
            "known": f"[{address}]:2222 {(folder / 'host.pub').read_text()}",
            "sshd_config": f"Port 2222\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"StrictModes no\nPidFile none\nSetEnv TMPDIR={home}/tmp\n"
            'ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"\n',
            "config": f"Host lab-pc\nHostName {address}\nUser lab\nIdentityFile {folder}/user\n"
            f"Host *\nPort 2222\nUserKnownHostsFile {folder}/known\n",
            "ssh": f'#!/bin/sh\nexec {ssh} -F {folder}/config "$@"\n',
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "ssh").chmod(0o755)
        host.run(f"mount --bind {folder}/passwd /etc/passwd")
        as_lab = ("unshare", "-U", "--map-user=1234", "--map-group=1234")
        program = self._start(*host.prefix, *as_lab, sshd, "-D", "-e", "-f", folder / "sshd_config")
        assert "listening" in (said := program.process.stderr.readline()), said
        return program, home, {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}"}
