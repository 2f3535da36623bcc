"""The frames of a capture file. scapy, which is GPL-2.0, is imported here alone, and only when one is read.

It reads the container. Its dissectors take some hundred times as long as `wire.frames`, and misread parts of PTP.
"""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from typing import Any

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, US
from truelag.wire.frames import LINK_TYPES, Packet, unwrap

MAGICS = tuple(map(bytes.fromhex, ("a1b2c3d4", "d4c3b2a1", "a1b23c4d", "4d3cb2a1", "0a0d0d0a")))
_LAST_NS = 2**62


class CaptureFile:
    """Iterating gives each packet with the time of its capture, and fills in the counts."""

    def __init__(self, data: bytes, path: str) -> None:
        self._data, self._path = data, path
        self.frames = self.damaged = 0
        self.duration_s = 0.0

    def __iter__(self) -> Iterator[tuple[int, Packet]]:
        first_ns, foreign = None, set()
        for time_ns, link_type, frame in self._frames():
            self.frames += 1
            first_ns = time_ns if first_ns is None else first_ns
            self.duration_s = (time_ns - first_ns) / SECOND
            if link_type not in LINK_TYPES:
                foreign.add(link_type)
                self.damaged += 1
            elif packet := unwrap(frame, link_type):
                yield time_ns, packet
        if foreign and self.damaged >= self.frames:
            raise TruelagError(
                f"{self._path}: link type {min(foreign)} is not one that truelag reads. Capture on the network "
                "interface itself, or with `tcpdump -i any`."
            )

    def _frames(self) -> Iterator[tuple[int, int, bytes]]:
        from scapy.utils import RawPcapReader

        logging.getLogger("scapy").setLevel(logging.CRITICAL)
        file, read_to = io.BytesIO(self._data), 0
        try:
            reader: Any = RawPcapReader(file)  # type: ignore[arg-type]
            for frame, about in reader:
                if hasattr(about, "tsresol"):
                    time_ns, link_type = (about.tshigh << 32 | about.tslow) * SECOND // about.tsresol, about.linktype
                elif len(frame) < min(about.caplen, 0xFFFF):
                    break
                else:
                    time_ns, link_type = about.sec * SECOND + about.usec * (1 if reader.nano else US), reader.linktype
                if time_ns >= _LAST_NS:
                    break
                read_to = file.tell()
                yield time_ns, link_type, frame
        except Exception:  # on a damaged file scapy raises whatever its parsing meets. What came before it stands
            pass
        rest = self._data[read_to:]
        # A whole pcapng may end with blocks of statistics, and every block ends with its own length.
        closes = self._data.startswith(MAGICS[-1]) and any(
            0 < (size := int.from_bytes(rest[-4:], order)) <= len(rest) and rest[-size:][4:8] == rest[-4:]
            for order in ("little", "big")
        )
        self.damaged += bool(rest) and not (closes and len(rest) < 4096)
