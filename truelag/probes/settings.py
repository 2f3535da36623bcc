"""What a probe is asked to do, and the kinds of TARGET."""

from __future__ import annotations

import base64
import re
from typing import Any, NamedTuple, Union

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, read_bytes, read_text
from truelag.core.limits import MB
from truelag.core.units import SECOND
from truelag.probes.link import icmp_client, ntp_client
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.link.ntp_client import NtpCodec
from truelag.system.address import Address
from truelag.wire import natnet, ntp, stamp, vicon

RATE_HZ = 100.0
MAX_PAYLOAD = 64 << 20
QOS = ("reliable", "best-effort")
TOPICS, ECHO, POLICY = "ros2:", "ros2-echo:", "zmq://"
_NTP, _ICMP, _LOOP = "ntp://", "icmp://", "loop:"
_SMALLEST_REQUEST = 16

AnyCodec = Union[stamp.Codec, NtpCodec, IcmpCodec]


class Kind(NamedTuple):
    what: str
    options: tuple[str, ...] = ()  # the fields of `Settings` that mean something to it
    port: int | None = None  # None if it names no address
    rate_hz: float = RATE_HZ
    recorder: str | None = None  # the module whose `record` runs in a process of its own
    is_remote: bool = True


_PACKETS = ("rate_hz", "size", "dscp", "poisson")
_REQUESTS = ("rate_hz", "size", "poisson")
KINDS = {
    "": Kind("a reflector", (*_PACKETS, "key"), stamp.PORT),
    _ICMP: Kind("an echo request", _PACKETS, 0, icmp_client.RATE_HZ),
    _NTP: Kind("an NTP request", ("rate_hz", "dscp", "poisson"), ntp.PORT, ntp_client.RATE_HZ),
    POLICY: Kind("a ZeroMQ request", (*_REQUESTS, "reply_size", "request"), 0, 10, "policy.client"),
    "vicon://": Kind("Vicon's stream", port=vicon.PORT, recorder="mocap.vicon"),
    "vicon-udp://": Kind("Vicon's stream", port=vicon.UDP_PORT, recorder="mocap.vicon_udp", is_remote=False),
    "natnet://": Kind("Motive's stream", port=natnet.COMMAND_PORT, recorder="mocap.natnet"),
    TOPICS: Kind("a topic", recorder="ros.listener", is_remote=False),
    ECHO: Kind("a ROS echo", (*_REQUESTS, "qos"), recorder="ros.echo", is_remote=False),
    _LOOP: Kind("a loop", is_remote=False),
}


class Settings(NamedTuple):
    target: str
    rate_hz: float = RATE_HZ
    duration_ns: int = 30 * SECOND
    size: int = 256
    dscp: int = 0
    poisson: bool = False
    timestamps: str = "hardware"
    key: str | None = None
    reply_size: int | None = None
    request: str | None = None  # in base 64
    qos: str | None = None

    @classmethod
    def asked(cls, target: str, **options: Any) -> Settings:
        """Checked. What is not given, or None, is what suits the target."""
        usual = cls(target)
        usual = usual._replace(rate_hz=usual.kind.rate_hz, size=ntp.SIZE if usual.is_ntp else usual.size)
        given = {name: value for name, value in options.items() if value not in (None, getattr(usual, name))}
        if needless := [name for name in given if name not in (*usual.kind.options, "duration_ns", "timestamps")]:
            flag = needless[0].replace("_hz", "").replace("_", "-")
            raise TruelagError(f"{target}: {usual.kind.what} takes no --{flag}. Leave it out.")
        settings = usual._replace(**given)
        settings.check()
        return settings

    @property
    def scheme(self) -> str:
        """Like `ntp://` or `loop:`, and empty for a reflector."""
        target = self.target.lower()
        scheme = max(filter(target.startswith, KINDS), key=len)
        if not scheme and (unknown := re.match(r"[^:\[]*:/+", target)):
            raise UnknownNameError(self.target, "kind of TARGET", unknown[0], ("HOST[:PORT]", *filter(None, KINDS)))
        return scheme

    @property
    def kind(self) -> Kind:
        return KINDS[self.scheme]

    @property
    def name(self) -> str:
        """What follows the scheme."""
        return self.target[len(self.scheme) :]

    @property
    def loop(self) -> str | None:
        """The name of the loop, if the target is one."""
        return self.name if self.scheme == _LOOP else None

    @property
    def is_link(self) -> bool:
        return self.scheme in ("", _NTP, _ICMP)

    @property
    def is_ntp(self) -> bool:
        return self.scheme == _NTP

    @property
    def is_icmp(self) -> bool:
        return self.scheme == _ICMP

    @property
    def address(self) -> Address:
        return Address.parse(self.name.rstrip("/") if self.scheme else self.target, "TARGET", self.kind.port)

    @property
    def place(self) -> str:
        """The target, written in full."""
        if self.kind.port is None:
            return self.target
        return self.scheme + (self.address.host if self.is_icmp else str(self.address))

    def codec(self) -> AnyCodec:
        if self.scheme:
            return NtpCodec() if self.is_ntp else IcmpCodec()
        return stamp.Codec(self.key.encode() if self.key else None)

    def check(self) -> None:
        slowest = 1 if self.scheme in ("", _ICMP) else 0.001
        smallest, largest = (self.codec().smallest, stamp.LARGEST) if self.is_link else (_SMALLEST_REQUEST, MAX_PAYLOAD)
        rules = {
            **self._target_rules(),
            f"--rate must be from {slowest} to 10000 Hz, not {self.rate_hz:g}": slowest <= self.rate_hz <= 10_000,
            "--duration must be longer than zero": self.duration_ns > 0,
            f"--size must be from {smallest} to {largest} bytes, not {self.size}": smallest <= self.size <= largest,
            f"--reply-size must be from 0 to {MAX_PAYLOAD} bytes": 0 <= (self.reply_size or 0) <= MAX_PAYLOAD,
            "--request has its own size, and so has its reply. Leave out --size and --reply-size": (
                self.request is None or (self.size, self.reply_size) == (self._field_defaults["size"], None)
            ),
            f"--dscp must be from 0 to 63, not {self.dscp}": 0 <= self.dscp <= 63,
            f"--qos must be {' or '.join(QOS)}, not {self.qos!r}": self.qos in (None, *QOS),
        }
        for rule, holds in rules.items():
            if not holds:
                raise TruelagError(f"{rule}.")

    def _target_rules(self) -> dict[str, object]:
        if self.scheme in (TOPICS, ECHO):
            names = r"/[\w/*?]+(,/[\w/*?]+)*" if self.scheme == TOPICS else r"(/[A-Za-z_]\w*)+"
            rule = f"TARGET should be like {self.scheme}/arm/state, not {self.target!r}"
            return {rule: re.fullmatch(names, self.name, re.ASCII)}
        if self.kind.port is None:
            return {}
        host, port = self.address
        if self.is_icmp and port:
            return {f"{self.target}: an echo request has no port. Leave it out": False}
        rule = f"TARGET needs a host and a port above 0, not {self.target!r}"
        return {rule: (host or not self.kind.is_remote) and (port or self.is_icmp)}


def read_request(path: PathLike | None) -> str | None:
    return None if path is None else base64.b64encode(read_bytes(path, MAX_PAYLOAD)).decode()


def read_key(path: PathLike | None) -> str | None:
    """The text of a key file. Its encoding and the white space around it do not count, so any editor may save it."""
    if path is None:
        return None
    key = read_text(path, MB).strip()
    if not key:
        raise TruelagError(f"{path}: the key file is empty. Make one with `openssl rand -hex 32 > {path}`.")
    return key
