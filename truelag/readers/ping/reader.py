"""The output of ping, on any system."""

from __future__ import annotations

import re

from truelag.core.run import Run
from truelag.core.stream_info import RTT
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.ping import unix, windows
from truelag.readers.ping.sessions import as_stream, lines_of
from truelag.readers.source import Source

OPTIONS = TOOL_OUTPUT

_SEARCHED = 65536


def sniff(source: Source, options: Options) -> bool:
    return any(unix.is_own(line) or windows.is_own(line) for line in lines_of(source.text[:_SEARCHED]))


def read(source: Source, options: Options) -> Run:
    text, path = source.text, source.name
    lines = lines_of(text)
    if is_numbered := any(map(unix.is_own, lines_of(text[:_SEARCHED]))):
        sessions = unix.sessions_in(lines)
    else:  # a last line that was cut off would pass for a failure
        is_whole = text.endswith(("\n", "\r")) or windows.is_own(lines[-1]) or lines[-1].endswith((".", ",", ")"))
        sessions = windows.sessions_in(lines if is_whole else lines[:-1])
    size = re.search(r"(\d{1,5})(?:\(\d+\) bytes of data| data bytes| bytes of data)", text[:4096])
    size_bytes = int(size[1]) or None if size else None
    blind_to = () if is_numbered else ("duplicates", "reordered")
    stream = as_stream(RTT, sessions, path, options.period_ns, tool="ping", size_bytes=size_bytes, blind_to=blind_to)
    return Run(path, [stream])
