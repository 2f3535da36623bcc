"""The topic probe against a plain rclpy subscriber, in a network namespace of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from harness import Targets, serving

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("TRUELAG_ROS_PYTHON") or ROOT / ".venv-ros/bin/python"
PEER = (PYTHON, ROOT / "tests/ros_peers.py")
SECONDS, SETTLE_S = 20, 5


def cpu_share(program):
    """Of one core, in all its processes, once it has started."""

    def used():
        own = psutil.Process(program.pid)
        return sum(sum(process.cpu_times()[:2]) for process in (own, *own.children(recursive=True)))

    time.sleep(SETTLE_S)
    before = used()
    time.sleep(SECONDS - SETTLE_S - 1)
    return (used() - before) / (SECONDS - SETTLE_S - 1)


def probe(topic):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            PYTHON,
            "-m",
            "truelag",
            "probe",
            f"ros2:{topic}",
            "--duration",
            f"{SECONDS}s",
            "-o",
            folder,
            "--json",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=ROOT) as program:
            return cpu_share(program), json.loads(program.communicate()[0])["streams"][topic]


def main(targets):
    with serving(*PEER, "publish", "/imu", "sensor_msgs/Imu", 1000, "RELIABLE", 0):
        own, stream = probe("/imu")
        with serving(*PEER, "subscribe", "/imu", "sensor_msgs/Imu", 2 * SECONDS) as plain:
            peer = cpu_share(plain)
    print(
        f"1 kHz: truelag takes {own:.1%} of a core and reads {stream['rate_hz']:.1f} Hz; a plain subscriber {peer:.1%}"
    )
    targets.at_most("CPU over the plain subscriber's", own / peer, 0.25)
    targets.at_most("messages missed", stream["lost"], 0)
    for qos in ("RELIABLE", "BEST_EFFORT"):
        with serving(*PEER, "publish", "/image", "sensor_msgs/Image", 30, qos, 0, 1_000_000):
            own, stream = probe("/image")
        print(f"1 MB at 30 Hz, {qos}: {stream['rate_hz']:.2f} Hz, {stream['lost']} lost, {own:.1%} of a core")
        targets.at_most("Hz away from 30", abs(stream["rate_hz"] - 30), 0.1)


if __name__ == "__main__":
    if sys.argv[1:] != ["inside"]:
        setup = 'ip link set lo up && mount -t tmpfs none /dev/shm && exec "$@"'
        os.execvp("unshare", ["unshare", "-Urnm", "sh", "-c", setup, "sh", sys.executable, __file__, "inside"])
    main(targets := Targets())
    targets.exit()
