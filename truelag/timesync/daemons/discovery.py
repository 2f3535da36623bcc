"""Which sync daemons run on this host, and how each is set up. Read from /proc, with the standard library alone."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

_NAMES = {
    name[:15]: name for name in ("chronyd", "ptp4l", "phc2sys", "ntpd", "systemd-timesyncd")
}  # as /proc cuts them
_CHRONY_FILES = ("/etc/chrony/chrony.conf", "/etc/chrony.conf")
_PASSIVE_SERVOS = ("ntpshm", "refclock_sock", "nullf")


class Process(NamedTuple):
    name: str
    arguments: list[str]
    configuration: list[list[str]]  # the words of each line
    unit: str | None = None  # systemd's

    def flag(self, letter: str) -> int:
        """How often it is given."""
        return sum(word.count(letter) for word in self.arguments if word[:1] == "-" and word[1:].isalpha())

    def setting(self, key: str, short: str = "") -> str | None:
        """A value from the command line, or else from the configuration."""
        words = [part for word in self.arguments for part in word.split("=", 1)]
        given = [value for word, value in zip(words, words[1:]) if word in (f"--{key}", f"-{short}")]
        values = [line[1] for line in self.configuration if len(line) > 1 and line[0] == key] + given
        return values[-1] if values else None

    @property
    def software_stamps(self) -> bool:
        return bool(self.flag("S")) or self.setting("time_stamping") == "software"

    @property
    def passive(self) -> bool:
        """Whether it was told to measure, and to move no clock."""
        if self.name == "chronyd":
            return bool(self.flag("x") or self.flag("Q"))
        return self.setting("free_running") == "1" or self.setting("clock_servo", "E") in _PASSIVE_SERVOS

    @property
    def may_lead(self) -> bool:
        """Whether it is set up for a grandmaster, whose system clock PTP reads and does not move."""
        only = (self.setting(key) for key in ("masterOnly", "serverOnly"))
        return "1" in only or (self.name == "phc2sys" and self.flag("r") > 1)

    @property
    def steers(self) -> bool:
        """Whether it is set up to move the system's clock. ptp4l with hardware stamps moves only the card's."""
        if self.name == "ptp4l":
            return self.software_stamps and not self.passive
        if self.name == "phc2sys":
            aimed = self.flag("r") > 0 if self.flag("a") else self.setting("", "c") in (None, "CLOCK_REALTIME")
            return aimed and not self.passive
        return not self.passive


def running_daemons() -> list[Process]:
    """Those that share this host's network: any other cannot be asked. Helper processes are not listed twice."""
    found = []
    with contextlib.suppress(OSError):
        network = os.stat("/proc/self/net/dev").st_ino
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):  # it may end meanwhile
                with open(f"/proc/{pid}/comm", "rb") as file:
                    name = _NAMES.get(file.read().decode(errors="replace").strip())
                if name and os.stat(f"/proc/{pid}/net/dev").st_ino == network:
                    found.append(_process(name, Path("/proc", pid)))
    return [process for at, process in enumerate(found) if process not in found[:at]]


def _process(name: str, folder: Path) -> Process:
    arguments = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[1:-1]
    named = Process(name, arguments, []).setting("", "f")
    lines = [word for word in arguments if " " in word]  # chronyd takes its configuration as arguments too
    for path in [named] if named else _CHRONY_FILES if name == "chronyd" and not lines else ():
        with contextlib.suppress(OSError):
            file = folder / "cwd" / path
            lines += file.read_text(errors="replace").splitlines() if file.is_file() else []
    unit = re.search(r"(?m)/system\.slice/(?:.*/)?(\S+)\.service$", (folder / "cgroup").read_text(errors="replace"))
    return Process(name, arguments, [line.split() for line in lines], unit[1] if unit else None)
