"""What a link probe is asked to do."""

from __future__ import annotations

from typing import NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, read_text
from truelag.core.units import SECOND
from truelag.probes.address import Address
from truelag.wire import stamp


class Settings(NamedTuple):
    target: str
    rate_hz: float = 100
    duration_ns: int = 30 * SECOND
    size: int = 256
    dscp: int = 0
    poisson: bool = False
    timestamps: str = "hardware"
    key: str | None = None

    @property
    def address(self) -> Address:
        return Address.parse(self.target, "TARGET", stamp.PORT)

    def codec(self) -> stamp.Codec:
        return stamp.Codec(self.key.encode() if self.key else None)

    def check(self) -> None:
        smallest = self.codec().smallest
        rules = {
            f"TARGET needs a host and a port above 0, not {self.target!r}": all(self.address),
            f"--rate must be from 1 to 10000 Hz, not {self.rate_hz:g}": 1 <= self.rate_hz <= 10_000,
            "--duration must be longer than zero": self.duration_ns > 0,
            f"--size must be from {smallest} to {stamp.LARGEST} bytes, not {self.size}": (
                smallest <= self.size <= stamp.LARGEST
            ),
            f"--dscp must be from 0 to 63, not {self.dscp}": 0 <= self.dscp <= 63,
        }
        for rule, holds in rules.items():
            if not holds:
                raise TruelagError(f"{rule}.")


def read_key(path: PathLike | None) -> str | None:
    """The text of a key file. Its encoding and the white space around it do not count, so any editor may save it."""
    if path is None:
        return None
    key = read_text(path).strip()
    if not key:
        raise TruelagError(f"{path}: the key file is empty. Make one with `openssl rand -hex 32 > {path}`.")
    return key
