"""Corrupt a file or a packet in the ways that flipping bits alone would take long to find."""

from __future__ import annotations

import re
from random import Random

_VALUE = re.compile(rb'"[^"\n]{0,80}"|-?\d[\d.e-]*|true|false|null|\[[^][]{0,200}\]|\{[^{}]{0,400}\}')
_EDGE_VALUES = (
    *(b"null", b"true", b"[]", b"{}", b"[[]]", b'""', b'"x"', b'"\\ud800"', b'"\\u0000"', b"NaN", b"nan", b"inf"),
    *(b"0", b"-1", b"0.5", b"1e-300", b"1e300", b"1e999", b"4294967296", b"9223372036854775807", b"9" * 30),
    b"9" * 5000,
)


def damaged(data: bytes, random: Random) -> bytes:
    """Return the data with one random mutation, chosen to suit text or binary data."""
    is_text = data[:200].isascii() and b"\0" not in data[:200]
    mutations = (_replace_value,) * 5 + (_delete_line,) if is_text else (_write_extreme_integer,) * 4
    return random.choice((*mutations, _truncate, _repeat_bytes, _overwrite_bytes))(data, random)


def _random_offset(data: bytes, random: Random) -> int:
    """Return a random offset, biased towards the start, where headers are."""
    return int(len(data) * random.random() ** random.choice((1, 3)))


def _replace_value(data: bytes, random: Random) -> bytes:
    """Replace one value in the text with an edge case."""
    found = _VALUE.search(
        data, max(data.find(random.choice((b":", b"=", b" ", b",", b"\n")), _random_offset(data, random)), 0)
    )
    return data[: found.start()] + random.choice(_EDGE_VALUES) + data[found.end() :] if found else data


def _delete_line(data: bytes, random: Random) -> bytes:
    """Delete one line."""
    lines = data.split(b"\n")
    del lines[random.randrange(len(lines))]
    return b"\n".join(lines)


def _write_extreme_integer(data: bytes, random: Random) -> bytes:
    """Overwrite a few bytes with an extreme integer, as a corrupt length or timestamp would be."""
    offset, width = _random_offset(data, random), random.choice((1, 2, 4, 8))
    half = 1 << (8 * width - 1)
    number = random.choice((0, 1, half - 1, half, 2 * half - 1)).to_bytes(width, random.choice(("little", "big")))
    return data[:offset] + number + data[offset + width :]


def _truncate(data: bytes, random: Random) -> bytes:
    """Truncate the data."""
    return data[: _random_offset(data, random)]


def _repeat_bytes(data: bytes, random: Random) -> bytes:
    """Repeat up to 200 bytes."""
    offset = _random_offset(data, random)
    return data[: offset + random.randrange(1, 200)] + data[offset:]


def _overwrite_bytes(data: bytes, random: Random) -> bytes:
    """Overwrite up to four bytes with random ones."""
    offset, junk = _random_offset(data, random), random.randbytes(random.randrange(1, 5))
    return data[:offset] + junk + data[offset + len(junk) :]
