"""What on this host hurts timing. Everything is only read. A new check is a function and a line in `_CHECKS`."""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import shlex
import socket
import struct
import sys
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from truelag.core.clock_log import REFERENCE
from truelag.core.units import format_duration
from truelag.system.subprocesses import command_output
from truelag.system.udp import BUFFER_BYTES
from truelag.timesync.daemons.status import UNREADABLE, survey

OK, WARNING, INFO, UNKNOWN = "ok", "warning", "info", "unknown"

# From linux/sockios.h, linux/ethtool.h and linux/net_tstamp.h.
_SIOCETHTOOL, _GET_TS_INFO = 0x8946, 0x41
_TX_SOFTWARE, _HARDWARE = 2, 1 | 4 | 64
_TS_INFO = struct.Struct("@IIi32x")
_LOCKED_BYTES = 256 << 20


class Check(NamedTuple):
    name: str
    status: str
    value: str
    why: str
    fix: str | None = None  # a command; None where nothing needs fixing, or no command would
    subject: str | None = None  # a network interface


def examine(root: Path = Path("/")) -> list[Check]:
    """`root` holds the /sys and /proc to read."""
    checks = _CHECKS if sys.platform == "linux" else (_sync,)
    return [check._replace(fix=None) if check.status == OK else check for one in checks for check in one(root)]


def _read(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return path.read_text().strip()
    return None


def _sync(root: Path) -> Iterator[Check]:
    found = survey()
    main, codes = found.main, {finding.code for finding in found.findings}
    value = f"{main.daemon}: {main.state}" if len(found.all) > 1 or found.synchronised else "no sync daemon found"
    value += f", within {format_duration(main.error_s)}" if found.synchronised and main.error_s is not None else ""
    why = " ".join(finding.message for finding in found.findings) or "Stamps from two hosts can be compared."
    if "competing-daemons" in codes:
        fix = f"sudo systemctl disable --now {shlex.quote(found.units[found.steering[-1]])}"
    elif main.daemon == "kernel":
        fix = "sudo apt install chrony" if sys.platform == "linux" else ""
    elif main.state == UNREADABLE:
        fix = 'sudo "$(command -v truelag)" doctor'
    else:
        fix = f"sudo systemctl restart {shlex.quote(found.units[main.daemon])}"
    troubled = any(finding.severity == "warning" for finding in found.findings)
    yield Check(
        "clock-sync",
        WARNING if troubled else INFO if main.state == REFERENCE else OK,
        value,
        why,
        fix if troubled and fix else None,
    )


def _interfaces(root: Path) -> list[Path]:
    """The real cards or, where there are none, whatever else leads out."""
    every = sorted(path for path in (root / "sys/class/net").glob("*") if path.is_dir() and path.name != "lo")
    return [path for path in every if (path / "device").exists()] or every


def _timestamping(root: Path) -> Iterator[Check]:
    why = (
        "Stamps taken by the card let PTP hold a microsecond. Only another card or driver adds them. Without them, use "
        "chrony, or ptp4l's `time_stamping software` where the kernel stamps both ways."
    )
    interfaces = _interfaces(root)
    for interface in interfaces:
        flags, card = _ask_card(interface.name)
        if flags is None:
            status, value = UNKNOWN, "the driver does not say"
        elif flags & _HARDWARE == _HARDWARE and card >= 0:
            status, value = OK, f"hardware, with the clock /dev/ptp{card}"
        elif flags & _TX_SOFTWARE:
            status, value = INFO, "kernel only"
        else:
            status, value = INFO, "kernel, on receiving only"
        yield Check("timestamping", status, value, why, None, interface.name)
    if not interfaces:
        yield Check("timestamping", UNKNOWN, "no network interface", why)


def _ask_card(name: str) -> tuple[int | None, int]:
    """What `ethtool -T` asks: the kinds of stamp, and the number of the card's clock."""
    import fcntl

    answer = ctypes.create_string_buffer(_TS_INFO.pack(_GET_TS_INFO, 0, -1))
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
            fcntl.ioctl(sock, _SIOCETHTOOL, struct.pack("@16sP16x", os.fsencode(name), ctypes.addressof(answer)))
    except OSError:
        return None, -1
    _, flags, card = _TS_INFO.unpack_from(answer)
    return flags, card


def _power_save(root: Path) -> Iterator[Check]:
    why = "A sleeping radio holds packets until the next beacon, for 100 ms or more."
    radios = [path.name for path in _interfaces(root) if (path / "wireless").exists() or (path / "phy80211").exists()]
    for name in radios:
        said = (command_output(["iw", "dev", name, "get", "power_save"]) or "").partition("Power save: ")[2].strip()
        fix = f"sudo iw dev {shlex.quote(name)} set power_save off" if said else "sudo apt install iw"
        yield Check(
            "wifi-power-save",
            {"on": WARNING, "off": OK}.get(said, UNKNOWN),
            said or "`iw` gave no answer",
            why,
            fix,
            name,
        )
    if not radios:
        yield Check("wifi-power-save", OK, "no Wi-Fi interface", why)


def _governor(root: Path) -> Iterator[Check]:
    why = "A CPU that slows down when idle takes up to milliseconds to speed up, and a control loop is mostly idle."
    pattern = "sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
    governors = sorted({_read(path) or "unreadable" for path in root.glob(pattern)})
    if governors:
        status = OK if governors == ["performance"] else WARNING
        yield Check("cpu-governor", status, ", ".join(governors), why, f"echo performance | sudo tee /{pattern}")
    else:
        yield Check("cpu-governor", UNKNOWN, "no frequency control, as in a virtual machine", why)


def _kernel(root: Path) -> Iterator[Check]:
    why = "Without PREEMPT_RT, the kernel itself can hold up a real-time loop for milliseconds."
    version = _read(root / "proc/sys/kernel/version") or ""
    realtime = _read(root / "sys/kernel/realtime") == "1" or "PREEMPT_RT" in version or "PREEMPT RT" in version
    ubuntu = "ID=ubuntu" in (_read(root / "etc/os-release") or "")
    debian = f"sudo apt install linux-image-rt-{'arm64' if platform.machine() == 'aarch64' else 'amd64'}"
    fix = "sudo pro enable realtime-kernel" if ubuntu else debian
    yield Check("realtime-kernel", OK if realtime else INFO, "PREEMPT_RT" if realtime else "not PREEMPT_RT", why, fix)


def _limits(root: Path) -> Iterator[Check]:
    import resource

    held = [line.split()[1] for line in (_read(root / "proc/self/status") or "").splitlines() if line[:7] == "CapEff:"]
    limits = (  # with the capability that lifts each
        (
            "realtime-priority",
            "rtprio",
            resource.RLIMIT_RTPRIO,
            23,
            1,
            "98",
            "An ordinary process waits its turn behind every other.",
        ),
        (
            "locked-memory",
            "memlock",
            resource.RLIMIT_MEMLOCK,
            14,
            _LOCKED_BYTES,
            "unlimited",
            "A loop that cannot lock its memory stalls on page faults.",
        ),
    )
    for name, key, limit, capability, least, wanted, why in limits:
        allowed = resource.getrlimit(limit)[0]
        free = allowed == resource.RLIM_INFINITY or bool(held and int(held[0], 16) >> capability & 1)
        value = "unlimited" if free else f"up to {allowed:,}{' bytes' * (key == 'memlock')}"
        fix = f'echo "$USER - {key} {wanted}" | sudo tee -a /etc/security/limits.d/realtime.conf  # then log in again'
        yield Check(name, OK if free or allowed >= least else WARNING, value, why, fix)


def _buffers(root: Path) -> Iterator[Check]:
    why = "A burst that does not fit in a socket's buffer is dropped, as the fragments of one camera image may be."
    keys = ("rmem_max", "wmem_max")
    sizes = [int(size) for key in keys if (size := _read(root / "proc/sys/net/core" / key) or "").isdigit()]
    if len(sizes) < len(keys):
        yield Check("socket-buffers", UNKNOWN, "not shown here, as in a container", why)
        return
    fix = "sudo sysctl -w " + " ".join(
        f"net.core.{key}={max(size, 2 * BUFFER_BYTES)}" for key, size in zip(keys, sizes)
    )
    value = f"up to {sizes[0]:,} bytes in and {sizes[1]:,} out"
    yield Check("socket-buffers", OK if min(sizes) >= BUFFER_BYTES else WARNING, value, why, fix)


_CHECKS: tuple[Callable[[Path], Iterator[Check]], ...] = (
    _sync,
    _timestamping,
    _power_save,
    _governor,
    _kernel,
    _limits,
    _buffers,
)
