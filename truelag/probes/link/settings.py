"""What a link probe is asked to do."""

from __future__ import annotations

from typing import NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, read_text
from truelag.core.units import SECOND
from truelag.probes.address import Address
from truelag.probes.link import ntp_client
from truelag.probes.link.ntp_client import NtpCodec
from truelag.wire import ntp, stamp

RATE_HZ = 100.0
_NTP = "ntp://"


class Settings(NamedTuple):
    target: str
    rate_hz: float = RATE_HZ
    duration_ns: int = 30 * SECOND
    size: int = 256
    dscp: int = 0
    poisson: bool = False
    timestamps: str = "hardware"
    key: str | None = None

    @property
    def is_ntp(self) -> bool:
        return self.target.lower().startswith(_NTP)

    @property
    def address(self) -> Address:
        if self.is_ntp:
            return Address.parse(self.target[len(_NTP) :].rstrip("/"), "TARGET", ntp.PORT)
        return Address.parse(self.target, "TARGET", stamp.PORT)

    def codec(self) -> stamp.Codec | NtpCodec:
        return NtpCodec() if self.is_ntp else stamp.Codec(self.key.encode() if self.key else None)

    def fitted(self, *, rate_given: bool) -> Settings:
        """With the size, and unless one was given the rate, that an NTP server takes."""
        if not self.is_ntp:
            return self
        if self.size not in (ntp.SIZE, Settings._field_defaults["size"]) or self.key:
            raise TruelagError(f"An NTP request has {ntp.SIZE} bytes and no key. Leave out --size and --key.")
        return self._replace(size=ntp.SIZE, rate_hz=self.rate_hz if rate_given else ntp_client.RATE_HZ)

    def check(self) -> None:
        smallest, slowest = self.codec().smallest, 0.001 if self.is_ntp else 1
        rules = {
            f"TARGET needs a host and a port above 0, not {self.target!r}": all(self.address),
            f"--rate must be from {slowest} to 10000 Hz, not {self.rate_hz:g}": slowest <= self.rate_hz <= 10_000,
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
