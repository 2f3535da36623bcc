"""What steers this host's clock, and how well. Daemons are only asked. Needs the standard library alone."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import tempfile
from typing import Callable, Iterable, NamedTuple

from truelag.core.clock_log import LOCKED, LOST, REFERENCE, UNSYNCHRONISED, ClockLog
from truelag.core.findings import Finding
from truelag.core.units import format_duration
from truelag.system.subprocesses import command_output
from truelag.timesync.daemons import chrony, ntpd, pmc, timesyncd
from truelag.timesync.daemons.common import lines_of
from truelag.timesync.daemons.discovery import Process, running_daemons

UNREADABLE = "unreadable"

_TIMEX = struct.Struct("@Illlli")  # modes, offset, frequency, maximum error, estimated error, status
_STA_UNSYNC = 0x40
_STALE_S = 2.0  # the kernel adds 0.5 ms to its error each second, and no daemon waits an hour between updates
_REMEDIES = {
    "chronyd": "Check its servers with `chronyc sources -v`.",
    "ptp4l": "Check that the grandmaster runs, with the same domain and transport, and read ptp4l's log.",
    "ntpd": "Check its servers with `ntpq -p`.",
    "systemd-timesyncd": "Check its server with `timedatectl timesync-status`, or install chrony.",
}


class Status(NamedTuple):
    daemon: str
    state: str
    steers: bool = False
    offset_s: float | None = None
    error_s: float | None = None
    delay_s: float | None = None
    reference: str | None = None
    remark: str | None = None


class Survey(NamedTuple):
    """`main` speaks for the system's clock."""

    main: Status
    all: list[Status]
    steering: list[str]
    units: dict[str, str]  # systemd's name for each daemon
    findings: list[Finding]

    @property
    def synchronised(self) -> bool | None:
        """None for a host that is itself the reference, for it cannot know whether any other follows it."""
        return None if self.main.state == REFERENCE else self.main.state == LOCKED

    @property
    def error_s(self) -> float | None:
        """What can be claimed for this clock against the lab's time. That of a grandmaster in good order is its own."""
        if self.synchronised is False:
            return None
        return 0.0 if any(status.state == REFERENCE for status in self.all) else self.main.error_s


def survey() -> Survey:
    processes, kernel = running_daemons(), kernel_status()
    statuses = [
        _ASK[process.name](process)._replace(steers=process.steers) for process in processes if process.name in _ASK
    ]
    return judge(processes, statuses, kernel)


def judge(processes: list[Process], statuses: list[Status], kernel: Status) -> Survey:
    """Put together what the daemons and the kernel say."""
    relayed = any(process.name == "phc2sys" and process.steers for process in processes)
    asked = [process for process in processes if process.name in _ASK]
    statuses = [_with_kernel(status, process, kernel, relayed) for process, status in zip(asked, statuses)]
    states = {status.state for status in statuses if status.daemon == "ptp4l"}
    leading = REFERENCE in states or (UNREADABLE in states and any(process.may_lead for process in processes))
    statuses = [one._replace(steers=False) if leading and one.daemon == "ptp4l" else one for one in statuses]
    steering = sorted(
        {one.name for one in processes if one.steers and not (leading and one.name in ("ptp4l", "phc2sys"))}
    )

    findings = []
    if len(steering) > 1:
        message = (
            f"{' and '.join(steering)} each steer the system clock, and will pull it to and fro. Keep one, and stop "
            "any other with `systemctl disable --now NAME`."
        )
        findings.append(Finding("competing-daemons", "warning", message))
    ranked = sorted(statuses, key=lambda one: (not one.steers, one.state != LOCKED, one.state == REFERENCE))
    main = ranked[0] if ranked else kernel
    if main.state == UNREADABLE and kernel.state == LOCKED:
        findings.append(
            Finding("daemon-unreadable", "info", f"{main.daemon}: {main.remark} The kernel's word stands in.")
        )
        main = kernel
    elif main.state not in (LOCKED, REFERENCE):
        findings.append(Finding("not-synchronised", "warning", _complaint(main)))
    return Survey(main, [*statuses, kernel], steering, {one.name: one.unit or one.name for one in processes}, findings)


def kernel_status() -> Status:
    """Whether some daemon, perhaps outside this container, has lately told the kernel that all is well."""
    if sys.platform != "linux":
        return Status("kernel", UNREADABLE, remark="Only Linux can be asked. Probe this host from one, as ntp://HOST.")
    timex = ctypes.create_string_buffer(512)  # its modes are 0, which only reads
    if ctypes.CDLL(None).adjtimex(timex) < 0:
        return Status("kernel", UNREADABLE, remark="adjtimex is forbidden here.")
    *_, error_us, _, status = _TIMEX.unpack_from(timex)
    if status & _STA_UNSYNC or error_us / 1e6 > _STALE_S:
        return Status("kernel", UNSYNCHRONISED)
    return Status("kernel", LOCKED, error_s=error_us / 1e6)


def _with_kernel(status: Status, process: Process, kernel: Status, relayed: bool) -> Status:
    if status.state != LOCKED or status.daemon == "chronyd":
        return status
    if status.daemon == "ptp4l" and not process.steers:
        if not relayed:
            remark = "It follows its master, but nothing brings that time to the system clock. Run `phc2sys -a -r`."
            return status._replace(state=UNSYNCHRONISED, offset_s=None, error_s=None, remark=remark)
        status = status._replace(steers=True, remark="The figures are the card's. phc2sys logs what it adds to them.")
    if kernel.state == UNSYNCHRONISED:
        remark = "It follows a source, but the kernel has had no word that the system clock does."
        return status._replace(state=UNSYNCHRONISED, offset_s=None, error_s=None, remark=remark)
    if status.daemon != "ptp4l":  # their own figures reach only as far as their server
        return status._replace(error_s=max(status.error_s or 0, kernel.error_s or 0))
    return status


def _complaint(status: Status) -> str:
    if status.daemon == "kernel":
        return (
            "No sync daemon was found, and the kernel does not vouch for the clock, so its offset is unknown. "
            f"{status.remark or 'Set up chrony or PTP before comparing its stamps with those of another host.'}"
        )
    how = {LOST: "has lost its master", UNREADABLE: "cannot be asked"}.get(status.state, f"is {status.state}")
    offset = "unknown" if status.offset_s is None else f"{format_duration(status.offset_s)} by its own measure"
    return f"{status.daemon} {how}, and the offset is {offset}. {status.remark or _REMEDIES[status.daemon]}"


def _heard(command: list[str], read: Callable[[Iterable[str], ClockLog], None]) -> ClockLog | None:
    """None if the program that asks is not installed."""
    text, log = command_output(command), ClockLog()
    read(lines_of(text or ""), log)
    return None if text is None else log


def _latest(name: str, log: ClockLog | None, program: str, hint: str) -> Status:
    if log is None or not any(track.samples for track in log.tracks.values()):
        return Status(name, UNREADABLE, remark=hint if log else f"Install `{program}`, through which it answers.")
    track = next(track for track in log.tracks.values() if track.samples)
    last = track.samples[-1]
    reference = track.references[-1][1] if track.references else None
    return Status(name, last.state, False, last.offset_s, last.error_s, last.delay_s, reference)


def _ask_chrony(process: Process) -> Status:
    address, port = process.setting("bindcmdaddress") or "", process.setting("cmdport")
    where = ["-h", f"{address},127.0.0.1,::1"] if len(address) > 1 and address[0] == "/" else []
    command = ["chronyc", "-c", "-n", *where, *(["-p", port] if port and port != "0" else []), "-m"]
    hint = "Run this as root, or leave chrony's `cmdport` open on loopback."
    log = _heard([*command, "tracking", "sources"], chrony.read)
    status = _latest("chronyd", log, "chronyc", hint)
    if log and status.offset_s is not None:
        sources = [track.samples[-1] for track in log.tracks.values()][1:]
        if all(source.offset_s is None for source in sources):
            return Status("chronyd", LOST, reference=status.reference)
    return (
        status._replace(remark="It runs with -x, so it only measures.")
        if process.passive and status.state == LOCKED
        else status
    )


def _ask_ptp4l(process: Process) -> Status:
    sockets = [process.setting("uds_ro_address"), process.setting("uds_address")]
    sockets = sockets if any(sockets) else ["/var/run/ptp4lro", "/var/run/ptp/ptp4lro", "/var/run/ptp/ptp4l"]
    socket = next((path for path in sockets if path and os.path.exists(path)), "/var/run/ptp4l")
    domain, transport = process.setting("domainNumber") or "0", process.setting("transportSpecific") or "0"
    hint = f"Run this as root, or as a member of the group that may write to {socket}."
    try:
        with tempfile.TemporaryDirectory() as folder:  # for pmc's own socket, which it would put in /var/run
            command = ["pmc", "-u", "-b", "0", "-s", socket, "-i", f"{folder}/pmc", "-d", domain, "-t", transport]
            status = _latest("ptp4l", _heard([*command, *pmc.QUESTIONS], pmc.read), "pmc", hint)
    except OSError:
        return Status("ptp4l", UNREADABLE, remark="pmc needs a writable temporary folder. Set TMPDIR.")
    passive = process.passive and status.offset_s is not None
    return status._replace(remark="It is set up only to measure, and moves no clock.") if passive else status


def _ask_ntpd(process: Process) -> Status:
    return _latest("ntpd", _heard(["ntpq", "-pn"], ntpd.read), "ntpq", "Let it answer, with `restrict 127.0.0.1`.")


def _ask_timesyncd(process: Process) -> Status:
    hint = "`timedatectl timesync-status` gave no answer."
    return _latest(process.name, _heard(["timedatectl", "timesync-status"], timesyncd.read), "timedatectl", hint)


_ASK = {"chronyd": _ask_chrony, "ptp4l": _ask_ptp4l, "ntpd": _ask_ntpd, "systemd-timesyncd": _ask_timesyncd}
