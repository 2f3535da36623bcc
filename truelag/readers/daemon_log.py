"""Read the logs and status output of sync daemons.

A new format is a module in `timesync.daemons`, and an entry in `_FORMATS`.
"""

from __future__ import annotations

import re
from types import ModuleType

from truelag.core.clock_log import ClockLog
from truelag.core.errors import TruelagError
from truelag.core.run import Run
from truelag.readers.option_sets import CLOCK_LOG
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.timesync.daemons import chrony, linuxptp, ntpd, ntpd_rs, pmc, ptpd, timesyncd
from truelag.timesync.daemons.common import clean_lines

OPTIONS = CLOCK_LOG

_FORMATS = (ntpd_rs, pmc, timesyncd, chrony, ntpd, ptpd, linuxptp)
_NO_READING_REMEDIES = {
    pmc: "pmc got no answer: run it as root, with -s and -d as ptp4l has them",
    ptpd: "Give its statistics file as `ptpd -S FILE` writes it",
}
_SNIFFED_CHARACTERS = 20_000
_NTP_MESSAGE = re.compile(r" (?:chronyd|ntpd|systemd-timesyncd)\[\d+\]: ")
_SYSTEM_LOG = re.compile(r'(?m)^\S+ (?:\S+ +){1,3}[\w.-]+\[\d+\]: |"__CURSOR"')


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text is a daemon's output. `read` refuses an NTP daemon's plain messages with advice."""
    return _detect_format(source.text) is not None or bool(_NTP_MESSAGE.search(source.text[:_SNIFFED_CHARACTERS]))


def read(source: Source, options: Options) -> Run:
    """Return a run that has only a clock log."""
    text, path = source.text, source.name
    daemon, log = _detect_format(text), ClockLog()
    if daemon is None:
        raise TruelagError(
            f"{path}: an NTP daemon's messages, which hold no offsets. Give chrony's tracking.log, ntpd's loopstats, "
            "or the output of `timedatectl timesync-status`."
        )
    lines = list(clean_lines(text))
    daemon.read(lines, log)
    log.is_mostly_unread = 2 * (log.skipped + log.unrecognised) > len(lines) - log.unrelated
    if not any(track.samples or track.details for track in log.tracks.values()):
        raise TruelagError(
            f"{path}: looks like the output of {log.format}, but holds no whole reading of a clock. "
            f"{_NO_READING_REMEDIES.get(daemon, 'Give more of it, as it was written')}."
        )
    return Run(path, [], clock_log=log)


def _detect_format(text: str) -> ModuleType | None:
    """Return the module that parses the text, judged by its start, or None.

    In a whole system log, linuxptp's lines may come anywhere, so all of that is searched.
    """
    start = "\n".join(clean_lines(text[:_SNIFFED_CHARACTERS]))
    found = next((daemon for daemon in _FORMATS if daemon.SIGNATURE.search(start)), None)
    return linuxptp if found is None and _SYSTEM_LOG.search(start) and linuxptp.SIGNATURE.search(text) else found
