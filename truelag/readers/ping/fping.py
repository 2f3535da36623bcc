"""Read the output of fping with -c, -C or -l."""

from __future__ import annotations

import re
from collections import defaultdict

from truelag.core.errors import TruelagError
from truelag.core.run import Run
from truelag.core.sequence import collect_within_limits
from truelag.core.stream_info import RTT, Leg
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.ping.sessions import Session, plain_text, session_for, sessions_to_stream, split_lines
from truelag.readers.source import Source

OPTIONS = TOOL_OUTPUT

_NUMBER = r"\d{1,9}(?:\.\d+)?"
_TARGET = r"(?:\[[\d.]+\] )?(\S+)(?: \(\S+\))? +: "
_PROBE = re.compile(rf"{_TARGET}(duplicate for )?\[(\d{{1,8}})\], (?:timed out|\d+ bytes, ({_NUMBER}) ms)")
_TOTALS = re.compile(rf"{_TARGET}xmt/rcv/%\w+ = (\d{{1,8}})/(\d{{1,8}})/")
_ALL_TIMES = re.compile(rf"{_TARGET}((?:(?:\d{{1,9}}\.\d+|\d{{3,9}}|-)(?: |$))+)$")


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text begins with fping's probes or totals."""
    lines = [line for line in split_lines(source.text[:8192]) if line]
    times = _ALL_TIMES.match(lines[0]) if lines else None
    is_quiet = times and (" " in times[2] or re.search("[.:]", times[1]))  # and no log of `latency : 5.2`
    return bool(is_quiet) or any(_PROBE.match(line) or _TOTALS.match(line) for line in lines)


def read(source: Source, options: Options) -> Run:
    """Return a stream of round trips for each target."""
    text, path = source.text, source.name
    targets: dict[str, list[Session]] = defaultdict(lambda: [Session(numbered_from=0)])
    for line in map(str.strip, plain_text(text).splitlines()):
        if not (match := _PROBE.match(line) or _TOTALS.match(line) or _ALL_TIMES.match(line)):
            continue
        sessions = targets[match[1]]
        session = sessions[-1]
        if match.re is _PROBE and not match[2]:
            session = session_for(sessions, int(match[3]), match[4], line)
        if match.re is _PROBE and match[4]:
            session.add_reply(int(match[3]), match[4], line)
        elif match.re is _PROBE:
            session.add(int(match[3]))
        else:
            _apply_summary(session, match)
            sessions.append(Session(numbered_from=0))
    if not targets:
        raise TruelagError(f"{path}: fping's output, but with no whole line. Let it run for longer.")
    names = {target: Leg(f"{target}/" if len(targets) > 1 else "", RTT).name for target in targets}
    streams = (
        sessions_to_stream(names[target], one, path, options.period_ns, tool="fping") for target, one in targets.items()
    )
    return Run(path, collect_within_limits(streams, path))


def _apply_summary(session: Session, summary: re.Match[str]) -> None:
    """Set a session's totals from a summary line, and its replies too if no earlier line had them."""
    if summary.re is _TOTALS:
        session.transmitted, session.received = int(summary[2]), int(summary[3])
        return
    times = summary[2].split()
    session.transmitted, session.received = len(times), len(times) - times.count("-")
    if not session.seq:  # -q printed nothing else
        for seq, time in enumerate(times):
            if time != "-":
                session.add_reply(seq, time, "")
