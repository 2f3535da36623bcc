"""Start the reference lab, open a shell on its workstation or run a command there, and then end the lab.

The four hosts are network namespaces, inside one more. They need no root, and reach nothing but each other.
"""

import argparse
import contextlib
import importlib.util
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOSTS = {  # from 10.9.0.1 on: seconds that the wall clock is ahead, seconds that the monotonic one is, and ppm
    "workstation": (0.3, 100, 20),
    "mocap": (-3600, 2000, -45),
    "robot": (-1.7, 30_000, 80),
    "server": (37, 400_000, -30),
}
PROGRAMS = {"mocap": "mocap", "policy": "server", "estimator": "workstation", "robot": "robot"}
UNSHARE = ("unshare", "--net", *(("--user", "--map-root-user") if os.geteuid() else ()))
START_TIMEOUT_S = 90


class Lab(contextlib.ExitStack):
    """Hold the lab's hosts and programs, and end them on exit."""

    def __init__(self):
        super().__init__()
        self._holders, self._epoch_ns = {}, time.time_ns()

    def build(self):
        """Create the hosts and their links, and start the agents and programs."""
        for number, host in enumerate(HOSTS, 1):
            self._holders[host] = pid = self._start(host, "unshare", "--net", "sh", "-c", "echo; exec cat").pid
            shell(f"ip link add {host} type veth peer name eth0 netns {pid}; ip link set {host} up")
            inside = f"ip link set lo up; ip address add 10.9.0.{number}/24 dev eth0; ip link set eth0 up"
            shell(f"nsenter --net --target {pid} sh -ec '{inside}; ip route add 224.0.0.0/4 dev eth0'")
        self._start("switch", sys.executable, HERE / "switch.py", *HOSTS)
        for host in ("robot", "server"):
            agent = f"exec '{sys.executable}' -m truelag agent --key keys/agent.key 2>&1"
            self._start(f"agent-on-{host}", *self.prefix_for(host), "sh", "-c", agent)
        for program, host in PROGRAMS.items():
            self._start(program, *self.prefix_for(host), sys.executable, HERE / f"{program}.py")

    def prefix_for(self, host):
        """Return the prefix that runs a command on a host, with that host's wrong clock."""
        wall_s, monotonic_s, ppm = HOSTS[host]
        clock = f"WRONG_CLOCK={self._epoch_ns} {round(wall_s * 1e9)} {round(monotonic_s * 1e9)} {ppm}"
        return "nsenter", "--net", f"--target={self._holders[host]}", "env", clock, f"PYTHONPATH={HERE / 'wrong_clock'}"

    def _start(self, name, *command):
        """Start a program, wait for its first line of output, and return its process.

        The program ends with this one, and no Ctrl-C in the shell reaches it.
        """
        log = Path("logs", f"{name}.log")
        with log.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            process = subprocess.Popen(("setpriv", "--pdeathsig=KILL", *command), **pipes, start_new_session=True)
        self.enter_context(process)
        self.callback(process.kill)
        if not (select.select([process.stdout], (), (), START_TIMEOUT_S)[0] and process.stdout.readline()):
            sys.exit(f"The lab's {name} did not start. {log.resolve()} says:\n{log.read_text()}")
        return process


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def check_host():
    """Exit with advice if this machine lacks something that the lab needs."""
    if missing := [name for name in ("rclpy", "mujoco") if not importlib.util.find_spec(name)]:
        sys.exit(f"This Python lacks {' and '.join(missing)}. `make lab` sets up one that has both.")
    if missing := [tool for tool in ("ip", "unshare", "nsenter", "setpriv") if not shutil.which(tool)]:
        sys.exit(f"The lab needs Linux with iproute2 and util-linux, and finds no {', '.join(missing)}.")
    if subprocess.run([*UNSHARE, "true"]).returncode:
        sys.exit("This kernel does not let you make user namespaces, as on Ubuntu 24.04. Run it with sudo.")


def prepare(folder):
    """Enter the working folder, and give it the lab's files and keys. Only `wifi.json` is overwritten."""
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for name in ("lab.toml", "budget.toml", "worse-wifi.json", "wifi.json"):
        if name == "wifi.json" or not Path(name).exists():
            shutil.copyfile(HERE / name, name)
    if not Path("keys").exists():
        subprocess.run([sys.executable, "-m", "truelag", "keys", "-o", "keys"], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("truelag-lab"), help="the folder to work in")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.inside:
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
        check_host()
        os.execvp("unshare", [*UNSHARE, sys.executable, __file__, "--inside", *sys.argv[1:]])
    # With shared memory, ROS would go around the emulated links.
    os.environ.update(LAB=str(HERE), FASTDDS_BUILTIN_TRANSPORTS="UDPv4", OPENBLAS_NUM_THREADS="1")
    prepare(arguments.output)
    with Lab() as lab:
        lab.build()
        print(f"The lab is running. This is its workstation, in {Path.cwd()}.", file=sys.stderr)
        if not arguments.command:
            print("Try: truelag measure lab.toml -o run. Leaving this shell ends the lab.", file=sys.stderr)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is meant for the command
        return subprocess.run([*lab.prefix_for("workstation"), *(arguments.command or ["bash", "--norc"])]).returncode


if __name__ == "__main__":
    sys.exit(main())
