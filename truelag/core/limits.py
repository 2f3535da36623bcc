"""Limit the size of files and messages. Each limit is far above real use, and is listed in docs/limits.md."""

from __future__ import annotations

import json
import math
from typing import Any, NamedTuple

MB = 1 << 20

MAX_SOURCE_BYTES = 2048 * MB
"""The size of a table, a log or a capture, once decompressed."""
MAX_TEXT_BYTES = 128 * MB
"""The size of a profile, a run's manifest, or any other document that is read whole."""
MAX_TOML_BYTES = 1 * MB
MAX_MESSAGE_BYTES = 256 * MB
"""The size of one message from a station or a worker."""
MAX_STREAMS = 4096
"""The number of streams and tables in a run or another tool's file, of topics in a bag, or of channels in a profile."""
MAX_NESTING = 32
MAX_CONTAINERS = 1_000_000
"""The number of lists and objects in one JSON text. An empty one takes twenty times its bytes in memory."""

TOO_DEEP = f"it is nested over {MAX_NESTING} deep"


class LimitError(ValueError):
    """Report that a document exceeds one of the limits here. The message is a clause, for the caller to place."""


class GrowthLimit(NamedTuple):
    """Limit how far a small input may expand, as a guard against decompression bombs and the like."""

    spare: int
    times: int
    most: int = 2**62

    def allowed(self, size: int) -> int:
        """Return the largest result that an input of this size may expand to."""
        return min(self.spare + self.times * size, self.most)


SOURCE_UNPACKED = GrowthLimit(32 * MB, 400, MAX_SOURCE_BYTES)
BAG_UNPACKED = GrowthLimit(256 * MB, 1000)
"""A bag may expand more than other sources, since it is never in memory whole."""
WORKBOOK_UNPACKED = GrowthLimit(16 * MB, 100, 512 * MB)
"""A workbook may expand less than other sources, since its XML is slow to read."""
CELLS = GrowthLimit(4_000_000, 20, 400_000_000)
"""The cells of a table, against its size in bytes. Cells that a short row leaves out count too."""
LOSSES = GrowthLimit(2_000_000, 1000, 20_000_000)
"""The numbers that a log's counter skips, against its number of rows."""


def parse_json(text: str | bytes) -> Any:
    """Parse JSON that is safe to walk by recursion and to write again. Anything else raises a ValueError."""
    text = text if isinstance(text, str) else text.decode()
    if text.count("[") + text.count("{") > MAX_CONTAINERS:
        raise LimitError(f"it has over {MAX_CONTAINERS:,} lists and objects")
    try:
        value = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    check_nesting(value)
    return value


def check_nesting(value: Any) -> None:
    """Raise LimitError if the value's lists and objects are nested over `MAX_NESTING` deep."""
    level: list[Any] = [[value]]
    for _ in range(MAX_NESTING + 1):
        items = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        if not (level := [item for item in items if isinstance(item, (dict, list))]):
            return
    raise LimitError(TOO_DEEP)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise LimitError(f"{text[:20]} is not a number that JSON holds")
    return number
