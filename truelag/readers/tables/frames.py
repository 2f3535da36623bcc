"""Remove the lines that are drawn around a printed table, as by tabulate, psql, Markdown and reStructuredText."""

from __future__ import annotations

import bisect
import itertools
import re

_MAX_LINES_ABOVE, _SAMPLE_LINES = 50, 200
_BOX = str.maketrans(dict.fromkeys("│┃║", "|"))
_RULE = re.compile(r"(?=.*(?:[-=─━═]{3}|\|\s*:?-+:?\s*\|))[-=+:|,;\s\u2500-\u257f]+")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_ROW_COUNT = re.compile(r"\(\d+ rows?\)\s*|\d+ rows? in set.*")  # psql's and MySQL's


def remove_frame(text: str) -> str:
    """Return a framed or underlined table as plain delimited text with the same line numbers, and other text as it is.

    Each rule becomes a comment. One that first comes below a bare number may stand for a value, and is no frame.
    """
    top = itertools.takewhile(lambda line: not _NUMBER.fullmatch(line), text[:65_536].split("\n")[:_MAX_LINES_ABOVE])
    if not any(map(_RULE.fullmatch, top)):
        return text
    lines = text.translate(_BOX).split("\n")
    rules = [index for index, line in enumerate(lines) if _RULE.fullmatch(line) or _ROW_COUNT.fullmatch(line)]
    underline = next((index for index in rules if len(lines[index].split()) > 1), None)
    starts = [] if underline is None else [segment.start() for segment in re.finditer(r"\S+", lines[underline])]
    for index in rules:
        lines[index] = "#---"
    rows = [line for line in lines[underline or rules[0] :][:_SAMPLE_LINES] if line.strip() and line[0] != "#"]
    if rows and rows[0].lstrip().startswith("|"):
        return "\n".join(line.strip().removeprefix("|").removesuffix("|") for line in lines)
    if starts and all(_is_aligned(row, starts) for row in rows) and any(row[starts[-1] :].strip() for row in rows):
        return "\n".join(_cut_at(line, starts) for line in lines)
    return "\n".join(lines)


def _is_aligned(line: str, starts: list[int]) -> bool:
    """Return whether a line has no other delimiter, and a space before the start of each column but the first."""
    return not re.search(r"[|;\t]", line) and not any(line[start - 1 : start].strip() for start in starts[1:])


def _cut_at(line: str, starts: list[int]) -> str:
    """Return a line with a tab at the start of each column, so that its cells may be empty or hold spaces."""
    if line.startswith("#") or not line.strip():
        return line
    starts = starts[: bisect.bisect(starts, len(line))]
    if not _is_aligned(line, starts):
        return "\t".join(line.split())
    return "\t".join(line[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], len(line)]))
