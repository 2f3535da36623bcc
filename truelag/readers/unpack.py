"""Files as logrotate and Wireshark compress them."""

from __future__ import annotations

import zlib

from truelag.core.errors import TruelagError

_GZIP_MAGIC, _GZIP_FORMAT = b"\x1f\x8b", 31
_MOST_BYTES = 1 << 29


def unpacked(data: bytes, path: str) -> bytes:
    """What a gzip file holds. Any other data, as they are."""
    if not data.startswith(_GZIP_MAGIC):
        return data
    whole = bytearray()
    while data.startswith(_GZIP_MAGIC):
        member = zlib.decompressobj(_GZIP_FORMAT)
        try:
            whole += member.decompress(data, _MOST_BYTES + 1 - len(whole))
        except zlib.error as error:
            raise TruelagError(f"{path}: a damaged gzip file ({error}). Unpack what `zcat` can of it first.") from error
        if len(whole) > _MOST_BYTES:
            raise TruelagError(f"{path}: unpacks to over {_MOST_BYTES >> 20} MB. Unpack it first.")
        if not member.eof:
            raise TruelagError(f"{path}: a gzip file that is cut off. Unpack what `zcat` can of it first.")
        data = member.unused_data
    return bytes(whole)
