"""Read the output of ping, on any system."""

from __future__ import annotations

import re

from truelag.core.run import Run
from truelag.core.stream_info import RTT
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.ping import unix, windows
from truelag.readers.ping.sessions import sessions_to_stream, split_lines
from truelag.readers.source import Source

OPTIONS = TOOL_OUTPUT

_SNIFFED_CHARACTERS = 65536


def sniff(source: Source, options: Options) -> bool:
    """Return whether any line near the start is ping's."""
    return any(
        unix.is_ping_line(line) or windows.is_ping_line(line) for line in split_lines(source.text[:_SNIFFED_CHARACTERS])
    )


def read(source: Source, options: Options) -> Run:
    """Return the round trips of all runs of ping in the text, as one stream."""
    text, path = source.text, source.name
    lines = split_lines(text)
    if is_numbered := any(map(unix.is_ping_line, split_lines(text[:_SNIFFED_CHARACTERS]))):
        sessions = unix.parse_sessions(lines)
    else:  # a last line that was cut off would pass for a failure
        is_whole = text.endswith(("\n", "\r")) or windows.is_ping_line(lines[-1]) or lines[-1].endswith((".", ",", ")"))
        sessions = windows.parse_sessions(lines if is_whole else lines[:-1])
    size = re.search(r"(\d{1,5})(?:\(\d+\) bytes of data| data bytes| bytes of data)", text[:4096])
    size_bytes = int(size[1]) or None if size else None
    blind_to = () if is_numbered else ("duplicates", "reordered")
    stream = sessions_to_stream(
        RTT, sessions, path, options.period_ns, tool="ping", size_bytes=size_bytes, blind_to=blind_to
    )
    return Run(path, [stream])
