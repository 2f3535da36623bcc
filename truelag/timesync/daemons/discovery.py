"""Find the sync daemons that run on this host, and read their settings from /proc. Needs the standard library alone."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

# /proc truncates a process's name to 15 characters.
_NAMES = {name[:15]: name for name in ("chronyd", "ptp4l", "phc2sys", "ntpd", "systemd-timesyncd")}
_NAMES["ntp-daemon"] = "ntpd-rs"
_DEFAULT_FILES = {"chronyd": ("/etc/chrony/chrony.conf", "/etc/chrony.conf"), "ntpd-rs": ("/etc/ntpd-rs/ntp.toml",)}
_NTPD_RS_SOURCE = re.compile(r"""\[*["']?source["']?[]=]""")
_PASSIVE_SERVOS = ("ntpshm", "refclock_sock", "nullf")


class Process(NamedTuple):
    """Describe a running daemon."""

    name: str
    arguments: list[str]
    configuration: list[list[str]]  # the words of each line
    unit: str | None = None  # the name of its systemd unit

    @property
    def config_file(self) -> str | None:
        """Return the configuration file that the command line names, or None."""
        arguments_only = self._replace(configuration=[])
        return arguments_only.setting("config", "c") if self.name == "ntpd-rs" else arguments_only.setting("", "f")

    def flag_count(self, letter: str) -> int:
        """Return how often a one-letter option is given."""
        return sum(word.count(letter) for word in self.arguments if word[:1] == "-" and word[1:].isalpha())

    def setting(self, key: str, short: str = "") -> str | None:
        """Return a setting's value from the command line, or else from the configuration, or None."""
        words = [part for word in self.arguments for part in word.split("=", 1)]
        given = [value for word, value in zip(words, words[1:]) if word in (f"--{key}", f"-{short}")]
        values = [line[1] for line in self.configuration if len(line) > 1 and line[0] == key] + given
        return values[-1] if values else None

    @property
    def uses_software_timestamps(self) -> bool:
        """Return whether ptp4l is set to use software timestamps."""
        return bool(self.flag_count("S")) or self.setting("time_stamping") == "software"

    @property
    def is_passive(self) -> bool:
        """Return whether the daemon is set to measure only, and to move no clock."""
        if self.name == "chronyd":
            return bool(self.flag_count("x") or self.flag_count("Q"))
        if self.name == "ntpd-rs":  # with no source it only serves
            lines = ["".join(line) for line in self.configuration]
            return bool(lines) and not any(map(_NTPD_RS_SOURCE.match, lines))
        return self.setting("free_running") == "1" or self.setting("clock_servo", "E") in _PASSIVE_SERVOS

    @property
    def may_be_grandmaster(self) -> bool:
        """Return whether the daemon is set up for a grandmaster, whose system clock PTP reads and does not move."""
        only = (self.setting(key) for key in ("masterOnly", "serverOnly"))
        return "1" in only or (self.name == "phc2sys" and self.flag_count("r") > 1)

    @property
    def steers(self) -> bool:
        """Return whether the daemon is set to move the system clock.

        With hardware timestamps, ptp4l moves only the network card's clock.
        """
        if self.name == "ptp4l":
            return self.uses_software_timestamps and not self.is_passive
        if self.name == "phc2sys":
            targets_system_clock = (
                self.flag_count("r") > 0 if self.flag_count("a") else self.setting("", "c") in (None, "CLOCK_REALTIME")
            )
            return targets_system_clock and not self.is_passive
        return not self.is_passive


def running_daemons() -> list[Process]:
    """Return the daemons in this network namespace, as no others can be queried. Helper processes are listed once."""
    found = []
    with contextlib.suppress(OSError):
        network = os.stat("/proc/self/net/dev").st_ino
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # the process may exit meanwhile
                with open(f"/proc/{pid}/comm", "rb") as file:
                    name = _NAMES.get(file.read().decode(errors="replace").strip())
                if name and os.stat(f"/proc/{pid}/net/dev").st_ino == network:
                    found.append(_read_process(name, Path("/proc", pid)))
    return [process for index, process in enumerate(found) if process not in found[:index]]


def _read_process(name: str, folder: Path) -> Process:
    """Return the arguments, configuration and systemd unit of the process with this folder in /proc."""
    arguments = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[1:-1]
    config_file = Process(name, arguments, []).config_file
    lines = [word for word in arguments if " " in word and name == "chronyd"]  # it takes its configuration there too
    for path in [config_file] if config_file else () if lines else _DEFAULT_FILES.get(name, ()):
        with contextlib.suppress(OSError):
            file = folder / "cwd" / path
            lines += file.read_text(errors="replace").splitlines() if file.is_file() else []
    unit = re.search(r"(?m)/system\.slice/(?:.*/)?(\S+)\.service$", (folder / "cgroup").read_text(errors="replace"))
    return Process(name, arguments, [line.split() for line in lines], unit[1] if unit else None)
