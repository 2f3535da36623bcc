"""Labs to measure: on loopback, and in namespaces with known delays and clocks."""

import contextlib
import json
import os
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


def toml(lab):
    """With inline tables, which JSON nearly is."""

    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(one)}" for key, one in item.items()) + "}"
        return f"[{', '.join(map(value, item))}]" if isinstance(item, list) else json.dumps(item, default=str)

    return "".join(f"{key} = {value(item)}\n" for key, item in lab.items())


def probes(**links):
    return {name: {"from": host, "target": target} for name, (host, target) in links.items()}


def lasting(duration):
    return [{"name": "idle", "duration": duration}]


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(socket.AF_INET, kind) as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]


def on_loopback(*names):
    return {
        name: {"address": f"127.0.0.{at}", "reach": "local", "port": free_port()} for at, name in enumerate(names, 1)
    }


def rows_in(run, stream):
    """How many records plain numpy finds so far."""
    try:
        return len(np.load(run / json.loads((run / MANIFEST).read_text())["streams"][stream]["file"]))
    except (OSError, EOFError, ValueError, KeyError):
        return 0


def descendants(program):
    return psutil.Process(program.process.pid).children(recursive=True)


def all_gone(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def simulated_lab(clocks, links, seed=0, seconds=10, phases=()):
    """As a run is stored. `clocks` has each host's (lead in s, ppm), and `links` each one's (from, to, out, back).

    A way's delay is a floor in ms, with a little jitter, or a function of the send times. Also gives the true times of
    each link's four stamps.
    """
    rng, streams, truths, probes, anchors, tables = np.random.default_rng(seed), [], {}, {}, {}, {}

    def read(host, true_s, anchor_ns=0):
        lead_s, ppm = clocks[host]
        return anchor_ns + round(lead_s * 1e9) + np.rint(true_s * (1 + ppm * 1e-6) * 1e9).astype(np.int64)

    def after(sent, way):
        return sent + (way(sent) if callable(way) else way + rng.exponential(0.05, len(sent))) / 1000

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
    wall_ahead_s: float
    raw_ahead_s: float
    ppm: int

    def words(self):
        """To put before a command."""
        error = f"{time.time_ns()} {round(self.wall_ahead_s * 1e9)} {round(self.raw_ahead_s * 1e9)} {self.ppm}"
        return "env", f"PYTHONPATH={ROOT / 'examples/lab/wrong_clock'}", f"WRONG_CLOCK={error}"

    def true_raw(self, stamps_ns, anchor_ns):
        """What the machine's one real raw clock read, when this one made a stamp."""
        return (stamps_ns - anchor_ns - round(self.raw_ahead_s * 1e9)) / (1 + self.ppm * 1e-6)


class Wiring:
    """Hosts, and cables between them that pass through the namespace that it is given."""

    def __init__(self, middle, start, folder):
        self._middle, self._start, self._folder = middle, start, folder
        self._cables = 0

    def cable(self, one, other, there_s=0.0, back_s=0.0, bits_per_s=None):
        """The nth has the addresses 10.9.n.1 and 10.9.n.2."""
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
        """Gives the program, and what the lab file says of it."""
        keys = self._folder / "keys"
        if not keys.exists():
            cli("keys", "-o", keys)
        program = self._start(*host.prefix, *words, *TRUELAG, "agent", "--key", keys / "agent.key")
        program.address()
        return program, {"reach": "agent", "agent_key": keys / "coordinator.key"}

    def sshd(self, host, address):
        """A real one, for a user `lab` with an empty home, whom ssh's configuration knows as `lab-pc`.

        Gives the program, that home, and an environment in which `ssh` reads that configuration.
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
