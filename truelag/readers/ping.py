"""The output of ping: Linux, BusyBox, macOS and BSD, which number their replies, and Windows, which does not."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np

from truelag.core.errors import Finding, TruelagError
from truelag.core.stream import Stream
from truelag.core.units import MISSING, MS, SECOND, count_of
from truelag.readers.options import Options
from truelag.readers.sequence import unwrap, with_losses

_HEADER = re.compile(r"PING6?[ (].*bytes")
_STAMP = re.compile(r"\s*\[(\d{1,10}[.,]\d+)\]")
_SEQ = re.compile(r"(?:icmp_[sr]eq[= ]|\bseq=)(\d{1,10})\b")
_TIME = re.compile(r"[^\W\d]\s?([=<])\s?(\d{1,9}(?:[.,]\d+)?) ?(?:ms|\u043c\u0441)\b")
_FOOTER = re.compile(r"\s*(\d{1,8}) packets transmitted, (\d+) (?:packets )?received(?:.*time (\d{1,12}) ?ms)?")
# Windows, in any language: a reply names an address, then a time. The totals are three counts and an opening bracket.
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:]+")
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
    columns = []
    following = None
    for session in sessions:
        seq, _ = unwrap(np.array(session.seq, dtype=np.int64))
        seq_list, delays, sent = seq.tolist(), session.delay_ns, session.sent_ns
        if session.transmitted:  # only the summary tells of the first and last probes, if they were lost
            first = 0 if 0 in seq_list else 1 if session.numbered_from is None else session.numbered_from
            if not seq_list or max(seq_list) < first + session.transmitted:
                seq_list += [first, first + session.transmitted - 1]
                delays, sent = [*delays, MISSING, MISSING], [*sent, MISSING, MISSING]
        shift = 0 if following is None else following - min(seq_list)
        following = max(seq_list) + shift + 1
        columns.append(np.array([np.add(seq_list, shift), sent, delays], dtype=np.int64))
    seq, sent_ns, delay_ns = np.concatenate(columns, axis=1)
    period_ns = options.period_ns or sessions[0].period_ns
    stamped = bool(np.any(sent_ns != MISSING))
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
        elif not line.endswith((":", "\uff1a")):
            pending += 1
    if sessions[-1].seq and pending:  # no totals, as ping was killed
        sessions[-1].add(sessions[-1].seq[-1] + pending)
    if sessions[-1].seq:
        sessions[-1].add(0)
    return sessions


def _is_reply(line: str) -> bool:
    time = _TIME.search(line)
    return bool(time and _ADDRESS.search(line, 0, time.start()))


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
