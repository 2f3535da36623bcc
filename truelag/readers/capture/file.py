"""Read the frames of a capture file. scapy, which is GPL-2.0, is imported only here, and only on use.

scapy reads just the container. Its dissectors take some hundred times as long as `wire.frames`, and misread parts of
PTP.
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
_MAX_TIME_NS = 2**62


class CaptureFile:
    """Iterate over a capture's packets, each with its capture time in nanoseconds, and count frames and damage."""

    def __init__(self, data: bytes, path: str) -> None:
        self._data, self._path = data, path
        self.frames = self.damaged = 0
        self.duration_s = 0.0

    def __iter__(self) -> Iterator[tuple[int, Packet]]:
        first_ns, unsupported = None, set()
        for time_ns, link_type, frame in self._frames():
            self.frames += 1
            first_ns = time_ns if first_ns is None else first_ns
            self.duration_s = (time_ns - first_ns) / SECOND
            if link_type not in LINK_TYPES:
                unsupported.add(link_type)
                self.damaged += 1
            elif packet := unwrap(frame, link_type):
                yield time_ns, packet
        if unsupported and self.damaged >= self.frames:
            raise TruelagError(
                f"{self._path}: link type {min(unsupported)} is not one that truelag reads. Capture on the network "
                "interface itself, or with `tcpdump -i any`."
            )

    def _frames(self) -> Iterator[tuple[int, int, bytes]]:
        """Yield each frame's capture time in nanoseconds, link type and bytes, up to any damage."""
        from scapy.utils import RawPcapReader

        logging.getLogger("scapy").setLevel(logging.CRITICAL)
        file, read_to = io.BytesIO(self._data), 0
        try:
            reader: Any = RawPcapReader(file)  # type: ignore[arg-type]
            for frame, metadata in reader:
                if hasattr(metadata, "tsresol"):
                    time_ns, link_type = (
                        (metadata.tshigh << 32 | metadata.tslow) * SECOND // metadata.tsresol,
                        metadata.linktype,
                    )
                elif len(frame) < min(metadata.caplen, 0xFFFF):
                    break
                else:
                    time_ns, link_type = (
                        metadata.sec * SECOND + metadata.usec * (1 if reader.nano else US),
                        reader.linktype,
                    )
                if time_ns >= _MAX_TIME_NS:
                    break
                read_to = file.tell()
                yield time_ns, link_type, frame
        except Exception:  # on a damaged file scapy raises whatever its parsing meets. Earlier frames are kept
            pass
        rest = self._data[read_to:]
        # A whole pcapng may end with blocks of statistics, and every block ends with its own length.
        ends_with_whole_block = self._data.startswith(MAGICS[-1]) and any(
            0 < (size := int.from_bytes(rest[-4:], order)) <= len(rest) and rest[-size:][4:8] == rest[-4:]
            for order in ("little", "big")
        )
        self.damaged += bool(rest) and not (ends_with_whole_block and len(rest) < 4096)
