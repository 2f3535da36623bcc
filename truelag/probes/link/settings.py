"""What a probe is asked to do."""

from __future__ import annotations

from typing import Any, NamedTuple, Union

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, read_text
from truelag.core.units import SECOND
from truelag.probes.address import Address
from truelag.probes.link import icmp_client, ntp_client
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.link.ntp_client import NtpCodec
from truelag.wire import ntp, stamp

RATE_HZ = 100.0
_NTP, _ICMP, _LOOP = "ntp://", "icmp://", "loop:"
_PORTS = {"": stamp.PORT, _NTP: ntp.PORT, _ICMP: 0}

AnyCodec = Union[stamp.Codec, NtpCodec, IcmpCodec]


class Settings(NamedTuple):
    target: str
    rate_hz: float = RATE_HZ
    duration_ns: int = 30 * SECOND
    size: int = 256
    dscp: int = 0
    poisson: bool = False
    timestamps: str = "hardware"
    key: str | None = None

    @classmethod
    def asked(cls, target: str, **options: Any) -> Settings:
        """Checked. What is not given, or None, is what suits the target."""
        given = {name: value for name, value in options.items() if value is not None}
        settings = cls(target, **given)._fitted(rate_given="rate_hz" in given)
        settings.check()
        return settings

    @property
    def loop(self) -> str | None:
        """The name of the loop, if the target is one."""
        return self.target[len(_LOOP) :] if self.target.startswith(_LOOP) else None

    @property
    def scheme(self) -> str:
        """Like `ntp://`, and empty for a reflector."""
        name, mark, _ = self.target.lower().partition("://")
        if mark and name + mark not in _PORTS:
            raise UnknownNameError(self.target, "kind of TARGET", name + mark, ("HOST[:PORT]", _ICMP, _NTP, _LOOP))
        return mark and name + mark

    @property
    def is_ntp(self) -> bool:
        return self.scheme == _NTP

    @property
    def is_icmp(self) -> bool:
        return self.scheme == _ICMP

    @property
    def address(self) -> Address:
        rest = self.target[len(self.scheme) :].rstrip("/") if self.scheme else self.target
        return Address.parse(rest, "TARGET", _PORTS[self.scheme])

    @property
    def place(self) -> str:
        """The target, written in full."""
        if self.loop is not None:
            return self.target
        return self.scheme + (self.address.host if self.is_icmp else str(self.address))

    def codec(self) -> AnyCodec:
        if self.scheme:
            return NtpCodec() if self.is_ntp else IcmpCodec()
        return stamp.Codec(self.key.encode() if self.key else None)

    def _fitted(self, *, rate_given: bool) -> Settings:
        if self.loop is not None:
            if rate_given or self != Settings(self.target, duration_ns=self.duration_ns, timestamps=self.timestamps):
                raise TruelagError(f"{self.target}: a loop is only watched, at its own rate. Give only a duration.")
            return self
        if self.is_icmp:
            if self.key or self.address.port:
                raise TruelagError(f"{self.target}: an echo request has no port and no key. Leave them out.")
            return self if rate_given else self._replace(rate_hz=icmp_client.RATE_HZ)
        if not self.is_ntp:
            return self
        if self.size not in (ntp.SIZE, Settings._field_defaults["size"]) or self.key:
            raise TruelagError(f"An NTP request has {ntp.SIZE} bytes and no key. Leave out --size and --key.")
        return self._replace(size=ntp.SIZE, rate_hz=self.rate_hz if rate_given else ntp_client.RATE_HZ)

    def check(self) -> None:
        if self.loop is not None:
            return
        smallest, slowest = self.codec().smallest, 0.001 if self.is_ntp else 1
        rules = {
            f"TARGET needs a host and a port above 0, not {self.target!r}": (
                self.address.host and (self.address.port or self.is_icmp)
            ),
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
