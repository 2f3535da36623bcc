"""Parse ping's output on Linux, BusyBox, macOS and BSD, which number their replies."""

from __future__ import annotations

import re
from collections.abc import Iterable

from truelag.core.units import MS
from truelag.readers.ping.sessions import Session, session_for

_HEADER = re.compile(r"PING6?[ (].*\d+(?:\(\d+\))? \D")
_SEQ = re.compile(r"(?:icmp_[sr]eq[= ]|\bseq=)(\d{1,10})\b")
_TIME = re.compile(r"[^\W\d]\s?[=<]\s?(\d{1,9}(?:[.,]\d+)?) ?(?:ms|\u043c\u0441|\u6beb\u79d2|\u30df\u30ea\u79d2)")
_REPLY = re.compile(r"(?:\[[\d.,]+\] )?\d+ \D")  # a reply begins with its size, in any language
_BEFORE_REPLY = re.compile(r"(.{0,60}?)(?:\[[\d.,]+\] )?\b\d+ bytes from")
_HOST = re.compile(r"bytes from (\S+?)[:,]? ")
# Counts of sent and received, then a percentage, and on Linux the time that it all took.
_FOOTER = re.compile(r"[^\d\[]{0,30}(\d{1,8})\D{1,40}, \D{0,30}(\d{1,8})\D.{0,80}%(?:.{1,40}, \D{1,20}(\d{1,12}) ?ms)?")


def is_ping_line(line: str) -> bool:
    """Return whether a line is a heading or a reply of this kind of ping."""
    return bool(_HEADER.match(line) or (_SEQ.search(line) and ("bytes from" in line or _is_reply(line))))


def _is_reply(line: str) -> bool:
    """Return whether a line has a TTL and a round-trip time, in any language."""
    return bool(re.search(r"(?:ttl|hlim)=", line) and _TIME.search(line))


def _strip_dates(lines: list[str]) -> Iterable[str]:
    """Return the lines without the date that a program such as `ts` or `date` put before each."""
    first = next((found for line in lines[:100] if (found := _BEFORE_REPLY.match(line))), None)
    if not first or not re.search(r"\d", first[1]):
        return lines
    shape = re.sub(r"(\w+)|(\s+)|.", lambda part: (re.escape(part[0]), r"\w+", r"\s+")[part.lastindex or 0], first[1])
    prefix = re.compile(shape)
    return (line[found.end() :] if (found := prefix.match(line)) else line for line in lines)


def parse_sessions(lines: list[str]) -> list[Session]:
    """Return a session for each run of ping in the lines. Some may be empty."""
    sessions = [Session()]
    for line in _strip_dates(lines):
        session = sessions[-1]
        if _HEADER.search(line):  # a heading continues a truncated line where ping was killed
            is_bsd = re.search(r": \d+ data bytes|PING6\(", line)  # BSD counts from 0, iputils from 1
            sessions.append(Session(numbered_from=0 if is_bsd else 1))
        elif seq := _SEQ.search(line):
            if time := _TIME.search(line):
                is_repeat = session.numbered_from is not None and int(seq[1]) in session.settled  # under one heading
                if not (is_repeat or "(" in line[time.end() :]):  # a bracket marks (DUP!), in any language
                    session = session_for(sessions, int(seq[1]), time[1], line)
                    session.hosts.update(_HOST.findall(line))
                session.add_reply(int(seq[1]), time[1], line)
            elif not _REPLY.match(line):  # a time-out or an error. A reply that was cut off says nothing.
                session.add(int(seq[1]))
        elif footer := _FOOTER.match(line):
            session.transmitted, session.received = int(footer[1]), int(footer[2])
            if footer[3] and session.transmitted > 1:
                session.period_ns = int(footer[3]) * MS // (session.transmitted - 1) or None
            sessions.append(Session())
    return sessions
