"""Run ROS programs and truelag on a test host. Always in a namespace, because discovery multicasts."""

import functools
import os
import sys

import numpy as np
from support import ROOT, cli_json

import truelag


def read_log(path):
    """Return the two columns of a peer's log, with shape (2, messages). The last line may be unfinished."""
    *lines, _ = path.read_text().split("\n")
    return np.array([line.split() for line in lines], dtype=np.int64).T


def _start_workers_with(python, path):
    sys.executable, os.environ["PYTHONPATH"] = python, path


class Host:
    """Run ROS programs and truelag in a namespace."""

    def __init__(self, namespace, start, python, folder):
        self.prefix, self._start, self.python, self.folder = namespace.prefix, start, python, folder
        self._enter, self.environment = namespace.enter, {**os.environ, "PYTHONPATH": str(ROOT)}

    def peer(self, *commands, words=(), python=None):
        """Start these commands of ros_peers.py in one process, behind the prefix `words`. Wait until all are ready."""
        script = (python or self.python, ROOT / "tests/ros_peers.py", *" + ".join(commands).split())
        program = self._start(*self.prefix, *words, *script, env={**os.environ, "PEER_LOGS": str(self.folder)})
        for _ in commands:
            assert program.process.stdout.readline(), program.process.stderr.read()
        return program

    def published_ns(self, topic):
        """Return the publisher's wall times just before and just after each message, with shape (2, messages)."""
        return read_log(self.folder / f"{topic.replace('/', '_')}.log")

    def seen_ns(self, topic):
        """Return each message's stamp, and when the plain subscriber saw it, with shape (2, messages)."""
        return read_log(self.folder / f"{topic.replace('/', '_')}.seen")

    def check_stamp_to_publish(self, topic, age_ns):
        """Check each recorded delay from stamp to publication against the publisher's own log."""
        run = truelag.load(self.folder / "run")
        stream, table = run[f"{topic}:stamp_to_publish"], run.tables[f"topic:{topic}"]
        before_ns, after_ns = self.published_ns(topic)
        rows = np.searchsorted(before_ns, table["stamp_ns"] + age_ns)
        assert np.array_equal(before_ns[rows], table["stamp_ns"] + age_ns)
        delays_ns = stream.delay_ns[~stream.lost]
        assert np.all((age_ns < delays_ns) & (delays_ns <= age_ns + (after_ns - before_ns)[rows]))

    def customise(self, code):
        """Have each of truelag's processes on ROS's Python run this code first."""
        (self.folder / "sitecustomize.py").write_text(code)
        self.environment["PYTHONPATH"] += f":{self.folder}"

    def truelag(self, *arguments):
        return self._start(*self.prefix, self.python, "-m", "truelag", *arguments, env=self.environment)

    def start_probe(self, target, run="run"):
        """Start a probe into this folder, on ROS's Python. It prints JSON when it is interrupted."""
        return self.truelag("probe", target, "--duration", "5min", "-o", self.folder / run, "--json")

    def probe(self, target, *options, run="run"):
        """Probe into this folder, for 3 s unless the options say otherwise, and return the printed JSON.

        Only the recorder needs ROS's Python. The command itself is forked, which saves a second of imports.
        """
        setup = [self._enter, functools.partial(_start_workers_with, str(self.python), self.environment["PYTHONPATH"])]
        return cli_json("probe", target, "--duration", "3s", *options, "-o", self.folder / run, setup=setup)


def ros_host(namespace, start, ros_python, tmp_path):
    """Return the namespace as a `Host`, with shared memory of its own."""
    namespace.run("mount -t tmpfs none /dev/shm")
    return Host(namespace, start, ros_python, tmp_path)
