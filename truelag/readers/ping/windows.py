"""Parse ping's output on Windows, which numbers nothing.

Only ASCII is relied on, so any language and code page work.
"""

from __future__ import annotations

import re

from truelag.readers.ping.sessions import Session

_ADDRESS = re.compile(r"\d{1,3}\.\d{1,3}\.\d{1,3}\.\d{1,3}|[0-9a-f]{0,4}::[0-9a-f]*|(?:[0-9a-f]{1,4}:){7}")
_TIME = re.compile(r"[^\s\d]\s?([=<])\s?(\d{1,9})\s?(?:ms\.?|[^\x00-\x7f][^\s\d=]{0,11})(\s*TTL=\d*)?$")
_INTERRUPTED = re.compile(r"(?i)(\^|control-|ctrl[-+]|strg[-+])c|^(PS )?[a-z]:\\")
_DATE = re.compile(r"\d:\d\d(?::\d\d)?[\d.,]*(?: \w{2,4}){0,2}$")
_TOTALS = re.compile(r"=\s*(\d{1,9})[^\d=]+=\s*(\d{1,9})[^\d=]+=\s*(\d{1,9})\s*(?:[(,]|[^\x00-\x7f]{1,3}\d+ ?%|$)")
_SIZE = re.compile(r"(?<![\w.:%])\d{1,5}(?![\da-f.:])")


def is_ping_line(line: str) -> bool:
    """Return whether a line is a reply, or the totals of a run that got none."""
    return _match_reply_time(line) is not None or bool(_TOTALS.search(line) and re.search(r"\(100 ?% ", line))


def parse_sessions(lines: list[str]) -> list[Session]:
    """Return a session for each run of ping in the lines. Some may be empty.

    Between a heading and the totals, each line is one probe: a reply, or its failure in the local language.
    """
    sessions = [Session()]
    pending = 0  # lines since the last reply that may be failures
    in_run = False
    for line in filter(None, lines):
        session = sessions[-1]
        if time := _match_reply_time(line):
            if not in_run and len(sessions) > 1 and not session.seq:  # after the running totals of Ctrl-Break
                sessions.pop()
                session = sessions[-1]
                pending = max(session.transmitted - (session.seq[-1] + 1 if session.seq else 0), 0)
            session.add_reply((session.seq[-1] + 1 if session.seq else 0) + pending, time[2], "")
            session.upper_bounds += time[1] == "<"
            pending, in_run = 0, True
        elif totals := _TOTALS.search(line):
            if int(totals[1]) == int(totals[2]) + int(totals[3]) < 10**8:
                session.transmitted, session.numbered_from = int(totals[1]), 0
                sessions.append(Session())
            pending, in_run = 0, False
        elif not in_run:
            in_run = bool(_ADDRESS.search(line))  # the heading
        elif not line.endswith((":", "\uff1a")):
            pending += not (_INTERRUPTED.search(line) or _DATE.search(line))
        elif session.seq and _SIZE.search(line):  # the heading of another run, after one that was killed
            sessions.append(Session())
            _close_session(session, pending)
            pending = 0
    if sessions[-1].seq:
        _close_session(sessions[-1], pending)
    return sessions


def _close_session(session: Session, failures: int) -> None:
    """End a session that has no totals, which would have revealed the failures at its start and end."""
    session.add(session.seq[-1] + failures)
    session.add(0)


def _match_reply_time(line: str) -> re.Match[str] | None:
    """Return the match of a reply's time, or None. A reply names an address, and over IPv4 ends with a TTL."""
    time = _TIME.search(line)
    address = time and _ADDRESS.search(line, 0, time.start())
    return time if time and address and (":" in address[0] or time[3]) else None
