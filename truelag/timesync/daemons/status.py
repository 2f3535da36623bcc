"""Query the daemons that steer this host's clock, without changing anything. Needs the standard library alone."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import tempfile
from typing import Callable, Iterable, NamedTuple

from truelag.core.clock_log import LOCKED, LOST, REFERENCE, UNREADABLE, UNSYNCHRONISED, ClockLog
from truelag.core.findings import Finding
from truelag.system.subprocesses import command_output
from truelag.timesync import clock_findings
from truelag.timesync.daemons import chrony, ntpd, ntpd_rs, pmc, timesyncd
from truelag.timesync.daemons.common import clean_lines
from truelag.timesync.daemons.discovery import Process, running_daemons
from truelag.timesync.sync_state import KERNEL, is_synchronised

_TIMEX = struct.Struct("@Illlli")  # modes, offset, frequency, maximum error, estimated error, status
_STA_UNSYNC = 0x40
# The kernel adds 0.5 ms to its error each second, and no daemon waits an hour between updates.
_MAX_KERNEL_ERROR_S = 2.0


class Status(NamedTuple):
    """Hold one reading from a daemon or the kernel. The offset, error and delay mean what they do in a `Sample`."""

    daemon: str
    state: str
    steers: bool = False
    offset_s: float | None = None
    error_s: float | None = None
    delay_s: float | None = None
    reference: str | None = None
    remark: str | None = None


class Survey(NamedTuple):
    """Hold the status of every daemon on this host. `main` is the one that describes the system clock."""

    main: Status
    all: list[Status]
    steering: list[str]  # the daemons that move the system clock
    units: dict[str, str]  # systemd's name for each daemon
    findings: list[Finding]
    quoted_remark: str | None = None  # a status's remark that one of the findings includes

    @property
    def synchronised(self) -> bool | None:
        """Return whether the system clock is synchronised, or None if this host is the reference.

        A reference cannot know whether any other host follows it.
        """
        return None if self.main.state == REFERENCE else bool(is_synchronised(self.main.state, self.main.offset_s))

    @property
    def error_s(self) -> float | None:
        """Return the maximum error that this host can claim against the lab's time, or None if it can claim none.

        A healthy grandmaster claims 0, because the lab's time is its own.
        """
        if self.synchronised is False:
            return None
        return 0.0 if any(status.state == REFERENCE for status in self.all) else self.main.error_s


def survey() -> Survey:
    """Query the kernel and every running daemon, and return their combined status."""
    processes, kernel = running_daemons(), kernel_status()
    statuses = [
        _QUERIES[process.name](process)._replace(steers=process.steers)
        for process in processes
        if process.name in _QUERIES
    ]
    return combine_statuses(processes, statuses, kernel)


def combine_statuses(processes: list[Process], statuses: list[Status], kernel: Status) -> Survey:
    """Return the survey of these daemons. `statuses` has one for each process that can be queried, in order."""
    has_phc2sys = any(process.name == "phc2sys" and process.steers for process in processes)
    queried = [process for process in processes if process.name in _QUERIES]
    statuses = [
        _check_against_kernel(status, process, kernel, has_phc2sys) for process, status in zip(queried, statuses)
    ]
    states = {status.state for status in statuses if status.daemon == "ptp4l"}
    is_grandmaster = REFERENCE in states or (
        UNREADABLE in states and any(process.may_be_grandmaster for process in processes)
    )
    statuses = [one._replace(steers=False) if is_grandmaster and one.daemon == "ptp4l" else one for one in statuses]
    steering = sorted(
        {one.name for one in processes if one.steers and not (is_grandmaster and one.name in ("ptp4l", "phc2sys"))}
    )

    findings = clock_findings.competing_now(steering)
    ranked = sorted(statuses, key=lambda one: (not one.steers, one.state != LOCKED, one.state == REFERENCE))
    main = ranked[0] if ranked else kernel
    quoted_remark = None if main.state in (LOCKED, REFERENCE) else main.remark
    if main.state == UNREADABLE and kernel.state == LOCKED:
        findings.append(
            Finding("daemon-unreadable", "info", f"{main.daemon}: {main.remark} The kernel's status is used.")
        )
        main = kernel
    findings += clock_findings.unsynchronised_now(main.daemon, main.state, main.offset_s, main.remark)
    units = {process.name: process.unit or process.name for process in processes}
    return Survey(main, [*statuses, kernel], steering, units, findings, quoted_remark)


def kernel_status() -> Status:
    """Return whether any daemon, perhaps outside this container, recently told the kernel that it is synchronised."""
    if sys.platform != "linux":
        return Status(KERNEL, UNREADABLE, remark="Only Linux can be asked. Probe this host from one, as ntp://HOST.")
    timex = ctypes.create_string_buffer(512)  # its modes are 0, which only reads
    if ctypes.CDLL(None).adjtimex(timex) < 0:
        return Status(KERNEL, UNREADABLE, remark="adjtimex is forbidden here.")
    *_, error_us, _, status = _TIMEX.unpack_from(timex)
    if status & _STA_UNSYNC or error_us / 1e6 > _MAX_KERNEL_ERROR_S:
        return Status(KERNEL, UNSYNCHRONISED)
    return Status(KERNEL, LOCKED, error_s=error_us / 1e6)


def _check_against_kernel(status: Status, process: Process, kernel: Status, has_phc2sys: bool) -> Status:
    """Return a daemon's status, demoted if it is locked but its time does not reach the system clock."""
    if status.state != LOCKED or status.daemon == "chronyd":
        return status
    if status.daemon == "ptp4l" and not process.steers:
        if not has_phc2sys:
            remark = "It follows its master, but nothing brings that time to the system clock. Run `phc2sys -a -r`."
            return status._replace(state=UNSYNCHRONISED, offset_s=None, error_s=None, remark=remark)
        status = status._replace(
            steers=True, remark="The statistics are the card's. phc2sys logs what it adds to them."
        )
    if kernel.state == UNSYNCHRONISED:
        remark = "It follows a source, but the kernel has had no word that the system clock does."
        return status._replace(state=UNSYNCHRONISED, offset_s=None, error_s=None, remark=remark)
    if status.daemon != "ptp4l":  # the others' errors reach only as far as their server
        return status._replace(error_s=max(status.error_s or 0, kernel.error_s or 0))
    return status


def _query(command: list[str], read: Callable[[Iterable[str], ClockLog], None]) -> ClockLog | None:
    """Run a daemon's client and return its parsed output, or None if the client is not installed."""
    text, log = command_output(command), ClockLog()
    read(clean_lines(text or ""), log)
    return None if text is None else log


def _latest_status(name: str, log: ClockLog | None, program: str, hint: str) -> Status:
    """Return the last sample of a client's output, or an unreadable status with `hint` if it has none."""
    if log is None or not any(track.samples for track in log.tracks.values()):
        return Status(name, UNREADABLE, remark=hint if log else f"Install `{program}`, through which it answers.")
    track = next(track for track in log.tracks.values() if track.samples)
    last = track.samples[-1]
    reference = track.references[-1][1] if track.references else None
    return Status(name, last.state, False, last.offset_s, last.error_s, last.delay_s, reference)


def _query_chrony(process: Process) -> Status:
    address, port = process.setting("bindcmdaddress") or "", process.setting("cmdport")
    where = ["-h", f"{address},127.0.0.1,::1"] if len(address) > 1 and address[0] == "/" else []
    command = ["chronyc", "-c", "-n", *where, *(["-p", port] if port and port != "0" else []), "-m"]
    hint = "Run this as root, or leave chrony's `cmdport` open on loopback."
    log = _query([*command, "tracking", "sources"], chrony.read)
    status = _latest_status("chronyd", log, "chronyc", hint)
    if log and status.offset_s is not None:
        sources = [track.samples[-1] for track in log.tracks.values()][1:]
        if all(source.offset_s is None for source in sources):
            return Status("chronyd", LOST, reference=status.reference)
    if log and status.state != LOCKED and (reasons := [note.message for note in log.notes if note.is_warning]):
        return status._replace(remark=" ".join(reasons))
    if process.is_passive and status.state == LOCKED:
        return status._replace(remark="It runs with -x, so it only measures.")
    return status


def _query_ptp4l(process: Process) -> Status:
    sockets = [process.setting("uds_ro_address"), process.setting("uds_address")]
    sockets = sockets if any(sockets) else ["/var/run/ptp4lro", "/var/run/ptp/ptp4lro", "/var/run/ptp/ptp4l"]
    socket = next((path for path in sockets if path and os.path.exists(path)), "/var/run/ptp4l")
    domain, transport = process.setting("domainNumber") or "0", process.setting("transportSpecific") or "0"
    hint = f"Run this as root, or as a member of the group that may write to {socket}."
    try:
        with tempfile.TemporaryDirectory() as folder:  # for pmc's own socket, which it would put in /var/run
            command = ["pmc", "-u", "-b", "0", "-s", socket, "-i", f"{folder}/pmc", "-d", domain, "-t", transport]
            status = _latest_status("ptp4l", _query([*command, *pmc.QUERIES], pmc.read), "pmc", hint)
    except OSError:
        return Status("ptp4l", UNREADABLE, remark="pmc needs a writable temporary folder. Set TMPDIR.")
    is_passive = process.is_passive and status.offset_s is not None
    return status._replace(remark="It is set up only to measure, and moves no clock.") if is_passive else status


def _query_ntpd(process: Process) -> Status:
    return _latest_status(
        "ntpd", _query(["ntpq", "-pn"], ntpd.read), "ntpq", "Let it answer, with `restrict 127.0.0.1`."
    )


def _query_ntpd_rs(process: Process) -> Status:
    command = ["ntp-ctl", "status", "-f", "prometheus", *(["-c", process.config_file] if process.config_file else [])]
    hint = "Set `observation-path` under [observability] in its ntp.toml, and let this user open that socket."
    return _latest_status(process.name, _query(command, ntpd_rs.read), "ntp-ctl", hint)


def _query_timesyncd(process: Process) -> Status:
    hint = "`timedatectl timesync-status` gave no answer."
    return _latest_status(process.name, _query(["timedatectl", "timesync-status"], timesyncd.read), "timedatectl", hint)


_QUERIES = {
    "chronyd": _query_chrony,
    "ptp4l": _query_ptp4l,
    "ntpd": _query_ntpd,
    "ntpd-rs": _query_ntpd_rs,
    "systemd-timesyncd": _query_timesyncd,
}
