"""Test `doctor` on a made-up /sys and /proc, and on a real interface with real limits."""

import os
import re

import pytest
from support import cli, cli_json

from truelag.probes.doctor import run_checks

pytestmark = pytest.mark.linux


@pytest.mark.parametrize("tuned", [False, True])
def test_a_robot_before_and_after_tuning(tmp_path, monkeypatch, tuned):
    files = {
        "sys/class/net/wlan9/wireless": "",
        "sys/class/net/wlan9/device": "",
        "sys/class/net/docker0/type": "1",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "performance",
        "sys/devices/system/cpu/cpu1/cpufreq/scaling_governor": "performance" if tuned else "schedutil",
        "proc/loadavg": "0.31 0.20 0.10 2/190 4242" if tuned else "0.31 0.20 0.10 6/190 4242",
        "proc/stat": "cpu 0\ncpu0 0\ncpu1 0",
        "proc/sys/kernel/version": "#1 SMP PREEMPT_RT" if tuned else "#1 SMP PREEMPT_DYNAMIC",
        "proc/sys/net/core/rmem_max": "2147483647",
        "proc/sys/net/core/wmem_max": "8388608" if tuned else "212992",
        "iw": f"#!/bin/sh\n[ \"$*\" = 'dev wlan9 get power_save' ] && echo Power save: {'off' if tuned else 'on'}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    (tmp_path / "iw").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    checks = {check.name: check for check in run_checks(tmp_path)}
    fixes = {
        "wifi-power-save": "sudo iw dev wlan9 set power_save off",
        "cpu-load": "top",
        "cpu-governor": "echo performance | sudo tee /sys/",
        "realtime-kernel": "linux-image-rt",
        "socket-buffers": "rmem_max=2147483647 net.core.wmem_max=8388608",
    }
    for name, fix in fixes.items():
        assert (checks[name].status == "ok") == tuned
        assert checks[name].fix is None if tuned else fix in checks[name].fix
    assert checks["cpu-load"].value.startswith("load average 0.31 on 2 cores")
    assert (checks["timestamping"].subject, checks["timestamping"].status) == ("wlan9", "unknown")


def test_a_real_interface_and_real_limits(namespace):
    namespace.neighbour([], [])
    namespace.run("mount -t sysfs none /sys")
    plain = (*namespace.prefix, "prlimit", "--rtprio=0", "--memlock=65536", "setpriv", "--bounding-set=-all")
    checks = {check["name"]: check for check in cli_json("doctor", prefix=plain)["checks"]}
    assert (checks["timestamping"]["subject"], checks["timestamping"]["value"]) == ("cable", "kernel only")
    assert [checks[name]["value"] for name in ("realtime-priority", "locked-memory")] == [
        "up to 0",
        "up to 65,536 bytes",
    ]
    assert all(check["why"] and (check["fix"] or check["status"] != "warning") for check in checks.values())
    assert re.search(r"\$ echo .* rtprio 98.* \| sudo tee", cli("doctor", prefix=plain).stdout)
