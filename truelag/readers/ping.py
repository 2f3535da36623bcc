"""The output of ping: Linux, BusyBox, macOS and BSD, which number their replies, and Windows, which does not."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from truelag.core.errors import Finding, TruelagError
from truelag.core.sequence import unwrap, with_losses
from truelag.core.stream import Ints, Stream
from truelag.core.units import MISSING, MS, SECOND, count_of
from truelag.readers.options import Options

_HEADER = re.compile(r"PING6?[ (].*bytes")
_STAMP = re.compile(r"\s*\[(\d{1,10}[.,]\d+)\]")
_SEQ = re.compile(r"(?:icmp_[sr]eq[= ]|\bseq=)(\d{1,10})\b")
_TIME = re.compile(r"[^\W\d]\s?([=<])\s?(\d{1,9}(?:[.,]\d+)?) ?(?:ms|\u043c\u0441)\b")
_FOOTER = re.compile(r"\s*(\d{1,8}) packets transmitted, (\d+) (?:packets )?received(?:.*time (\d{1,12}) ?ms)?")
# Windows, in any language: a reply names an address, then a time. The totals are three counts and an opening bracket.
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+|[0-9a-f]*::[0-9a-f]*|(?:[0-9a-f]+:){7}")
_INTERRUPTED = re.compile(r"(?i)(\^|control-|ctrl[-+]|strg[-+])c|^(PS )?[a-z]:\\")
_TOTALS = re.compile(r"=\s*(\d+)\D+=\s*(\d+)\D+=\s*(\d+)\s*(?:[(,\uff08]|$)")


@dataclass
class _Session:
    """One invocation of ping. A file may hold several."""

    numbered_from: int | None = None
    seq: list[int] = field(default_factory=list)
    sent_ns: list[int] = field(default_factory=list)
    delay_ns: list[int] = field(default_factory=list)
    transmitted: int = 0
    received: int = 0
    period_ns: int | None = None

    def add(self, seq: int, delay_ns: int = MISSING, sent_ns: int = MISSING) -> None:
        self.seq.append(seq)
        self.delay_ns.append(delay_ns)
        self.sent_ns.append(sent_ns)


def recognises(text: str) -> bool:
    lines = (line.strip() for line in text[:65536].splitlines())
    return any(_HEADER.match(line) or (_SEQ.search(line) and "bytes from" in line) or _is_reply(line) for line in lines)


def read(text: str, path: str, options: Options) -> Stream:
    lines = [line.strip() for line in text.splitlines()]
    numbered = any(_SEQ.search(line) or _FOOTER.match(line) for line in lines)
    sessions = [one for one in (_numbered if numbered else _windows)(lines) if one.seq or one.transmitted]
    if not sessions:
        raise TruelagError(f"{path}: ping's output, but with no reply and no summary. Let ping run for longer.")
    if any(one.received for one in sessions) and not any(one.seq for one in sessions):
        raise TruelagError(f"{path}: ping's summary alone, without its replies. Run ping without -q.")
    seq, sent_ns, delay_ns = _pooled(sessions, options.period_ns)
    stamped = bool(np.any(sent_ns != MISSING))
    period_ns = options.period_ns or sessions[0].period_ns
    size = re.search(r"(\d{1,5})(?:\(\d+\) bytes of data| data bytes| bytes of data)", text[:4096])
    return Stream(
        "rtt",
        with_losses(seq, sent_ns, delay_ns, period_ns, path),
        kind="round_trip",
        origin="imported",
        error_bound_s=0.0,
        period_s=period_ns / SECOND if period_ns and not stamped else None,
        size_bytes=int(size[1]) or None if size else None,
        blind_to=() if numbered else ("duplicates", "reordered"),
        details={"format": "ping"},
        notes=tuple(_notes(lines, sessions)),
    )


def _pooled(sessions: list[_Session], period_ns: int | None) -> Ints:
    """Rows of numbers, send times and delays. Each session follows on from the one before, at its own pace."""
    periods = [period_ns or session.period_ns or 0 for session in sessions]
    paced = len(set(periods)) > 1 and all(periods) and all(set(one.sent_ns) <= {MISSING} for one in sessions)
    pooled: list[Ints] = []
    following = elapsed_ns = 0
    for session, period in zip(sessions, periods):
        seq = unwrap(*np.array([session.seq, session.delay_ns], dtype=np.int64))[0].tolist()
        first = 0 if 0 in seq else 1 if session.numbered_from is None else session.numbered_from
        # Only the summary tells of the first and last probes, if they were lost.
        if session.transmitted and max(seq, default=first) < first + session.transmitted:
            seq += [first, first + session.transmitted - 1]
        unknown = [MISSING] * (len(seq) - len(session.seq))
        rows = np.array([seq, session.sent_ns + unknown, session.delay_ns + unknown], dtype=np.int64)
        count = max(seq) - min(seq) + 1
        if paced:
            rows[1] = elapsed_ns + (rows[0] - min(seq)) * period
        rows[0] += following - min(seq) if pooled else 0
        following, elapsed_ns = int(rows[0].max()) + 1, elapsed_ns + count * period
        pooled.append(rows)
    return np.concatenate(pooled, axis=1)


def _numbered(lines: list[str]) -> list[_Session]:
    sessions = [_Session()]
    for line in lines:
        session = sessions[-1]
        if _HEADER.match(line):
            bsd = re.search(r": \d+ data bytes|^PING6\(", line)  # these count from 0, iputils from 1
            sessions.append(_Session(numbered_from=0 if bsd else 1))
        elif footer := _FOOTER.match(line):
            session.transmitted, session.received = int(footer[1]), int(footer[2])
            if footer[3] and session.transmitted > 1:
                session.period_ns = int(footer[3]) * MS // (session.transmitted - 1) or None
            sessions.append(_Session())
        elif seq := _SEQ.search(line):
            time, stamp = _TIME.search(line), _STAMP.match(line)
            if time:
                delay_ns = _to_ns(time[2], MS)
                session.add(int(seq[1]), delay_ns, _to_ns(stamp[1], SECOND) - delay_ns if stamp else MISSING)
            elif "bytes from" not in line:  # a time-out or an error. A reply that was cut off says nothing.
                session.add(int(seq[1]))
    return sessions


def _windows(lines: list[str]) -> list[_Session]:
    """Between a heading and the totals, each line is one probe: a reply, or its failure in the local language."""
    sessions = [_Session()]
    pending = 0  # lines since the last reply that may be failures
    listening = False
    for line in filter(None, lines):
        session = sessions[-1]
        if _is_reply(line):
            time = _TIME.search(line)
            assert time is not None
            session.add((session.seq[-1] + 1 if session.seq else 0) + pending, _to_ns(time[2], MS))
            pending, listening = 0, True
        elif totals := _TOTALS.search(line):
            if int(totals[1]) == int(totals[2]) + int(totals[3]) < 10**8:
                session.transmitted, session.numbered_from = int(totals[1]), 0
                sessions.append(_Session())
            pending, listening = 0, False
        elif not listening:
            listening = bool(_ADDRESS.search(line))  # the heading
        elif not (line.endswith((":", "\uff1a")) or _INTERRUPTED.search(line)):
            pending += 1
    if sessions[-1].seq and pending:  # no totals, as ping was killed
        sessions[-1].add(sessions[-1].seq[-1] + pending)
    if sessions[-1].seq:
        sessions[-1].add(0)
    return sessions


def _is_reply(line: str) -> bool:
    time = _TIME.search(line)
    address = time and time[2].isdigit() and _ADDRESS.search(line, 0, time.start())
    return bool(address and (":" in address[0] or "TTL=" in line))


def _to_ns(number: str, unit_ns: int) -> int:
    return round(Decimal(number.replace(",", ".")) * unit_ns)


def _notes(lines: list[str], sessions: list[_Session]) -> list[Finding]:
    notes = []
    bounds = sum(1 for line in lines if (time := _TIME.search(line)) and time[1] == "<")
    if bounds:
        message = (
            f"For {count_of(bounds, 'probe')} ping gives only an upper bound, like <1ms, which stands as the delay. "
            "Use `truelag probe` on a link this fast."
        )
        notes.append(Finding("upper-bounds", "warning", message))
    unread = sum(max(one.received - sum(delay != MISSING for delay in one.delay_ns), 0) for one in sessions)
    if unread:
        message = f"ping's summary counts {unread:,} more received than could be read. They count as lost."
        notes.append(Finding("skipped-lines", "warning", message))
    if len(sessions) > 1:
        notes.append(Finding("pooled-runs", "info", f"The file holds {len(sessions)} runs of ping, taken as one."))
    return notes
