"""Provide the text handling that the daemons' parsers share."""

from __future__ import annotations

import re
from typing import Iterator

NUMBER = r"[-+]?\d{1,20}(?:\.\d+)?(?:e(?:-\d{1,3}|\+?0?[01]?\d))?"


_TERMINAL_NOISE = re.compile(r"\x1b\[[\d;]*m|\x00+$|^```\w*$")
_MAX_LINE_LENGTH = 10_000


def clean_lines(text: str) -> Iterator[str]:
    """Return the non-empty lines in plain form: no colour codes, trailing NULs, Markdown fences or runs of spaces."""
    lines = (
        _TERMINAL_NOISE.sub("", line[:_MAX_LINE_LENGTH]) if line.strip("\0") else line
        for line in re.split("[\r\n]+", text.replace("−", "-"))
    )
    return filter(None, (" ".join(line.split()) for line in lines))
