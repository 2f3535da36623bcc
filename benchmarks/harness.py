"""What the benchmarks share: targets, and the programs that they start."""

import contextlib
import json
import socket
import subprocess
import sys
import time

import psutil

_AT_START = psutil.cpu_times()
TRUELAG = [sys.executable, "-m", "truelag"]


class Targets:
    def __init__(self):
        self.missed = 0

    def at_most(self, what, value, limit):
        self.missed += not value <= limit
        print(f"  {'met   ' if value <= limit else 'MISSED'}  {what}: {value:.3g} (at most {limit:g})")

    def exit(self):
        times = psutil.cpu_times()
        if stolen := getattr(times, "steal", 0) - getattr(_AT_START, "steal", 0):
            print(f"  The hypervisor held back {stolen / (sum(times) - sum(_AT_START)):.1%} of this machine's time.")
        sys.exit(1 if self.missed else 0)


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(socket.AF_INET, kind) as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]


@contextlib.contextmanager
def serving(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(1.5)
            yield server
        finally:
            server.terminate()


def truelag_json(*arguments):
    done = subprocess.run([*TRUELAG, *map(str, arguments), "--json"], capture_output=True, check=True)
    return json.loads(done.stdout)


def compiled(source, folder):
    """A C++ program that may use truelag.h."""
    include = subprocess.check_output([*TRUELAG, "include"], text=True).strip()
    command = ["c++", "-std=gnu++17", "-O2", f"-I{include}", "-x", "c++", "-", "-o", folder / "program"]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "program"
