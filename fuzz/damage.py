"""What befalls a file or a packet: the damage that flipping bits alone would take long to find."""

from __future__ import annotations

import re
from random import Random

_VALUE = re.compile(rb'"[^"\n]{0,80}"|-?\d[\d.e-]*|true|false|null|\[[^][]{0,200}\]|\{[^{}]{0,400}\}')
_ODD_VALUES = (
    *(b"null", b"true", b"[]", b"{}", b"[[]]", b'""', b'"x"', b'"\\ud800"', b'"\\u0000"', b"NaN", b"nan", b"inf"),
    *(b"0", b"-1", b"0.5", b"1e-300", b"1e300", b"1e999", b"4294967296", b"9223372036854775807", b"9" * 30),
    b"9" * 5000,
)


def damaged(data: bytes, random: Random) -> bytes:
    is_text = data[:200].isascii() and b"\0" not in data[:200]
    ways = (_odd_value,) * 5 + (_line_lost,) if is_text else (_extreme_number,) * 4
    return random.choice((*ways, _cut, _repeated, _overwritten))(data, random)


def _place(data: bytes, random: Random) -> int:
    """Headers come first, so the start gets more than its share."""
    return int(len(data) * random.random() ** random.choice((1, 3)))


def _odd_value(data: bytes, random: Random) -> bytes:
    found = _VALUE.search(data, max(data.find(random.choice((b":", b"=", b" ", b",", b"\n")), _place(data, random)), 0))
    return data[: found.start()] + random.choice(_ODD_VALUES) + data[found.end() :] if found else data


def _line_lost(data: bytes, random: Random) -> bytes:
    lines = data.split(b"\n")
    del lines[random.randrange(len(lines))]
    return b"\n".join(lines)


def _extreme_number(data: bytes, random: Random) -> bytes:
    """A length or a stamp that lies."""
    at, width = _place(data, random), random.choice((1, 2, 4, 8))
    half = 1 << (8 * width - 1)
    number = random.choice((0, 1, half - 1, half, 2 * half - 1)).to_bytes(width, random.choice(("little", "big")))
    return data[:at] + number + data[at + width :]


def _cut(data: bytes, random: Random) -> bytes:
    return data[: _place(data, random)]


def _repeated(data: bytes, random: Random) -> bytes:
    at = _place(data, random)
    return data[: at + random.randrange(1, 200)] + data[at:]


def _overwritten(data: bytes, random: Random) -> bytes:
    at, junk = _place(data, random), random.randbytes(random.randrange(1, 5))
    return data[:at] + junk + data[at + len(junk) :]
