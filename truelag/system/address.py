"""Parse and resolve `HOST[:PORT]`, and decide which IP addresses a server answers."""

from __future__ import annotations

import ipaddress
import re
import socket
from typing import Any, NamedTuple, Sequence

from truelag.core.errors import TruelagError

_LOCAL_NETWORKS = (
    *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
    *("::1/128", "fc00::/7", "fe80::/10"),
)
_HOST_AND_PORT = re.compile(r"(?:\[(?P<bracketed>[^\[\]]+)\]|(?P<host>[^:\[\]/\s]*))(?::(?P<port>[0-9]{1,5}))?")


class Address(NamedTuple):
    """Hold a host and a port. An empty host means every address of this host."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, what: str, default_port: int | None = None) -> Address:
        """Parse `HOST[:PORT]` or an IPv6 address. `what` names the option or key in the error message."""
        bare_ipv6 = text.count(":") > 1 and "[" not in text and "/" not in text
        match = _HOST_AND_PORT.fullmatch(f"[{text}]" if bare_ipv6 else text)
        port = int(match["port"]) if match and match["port"] else default_port
        if match is None or port is None or port > 65535:
            raise TruelagError(f"{what}: {text!r} is not HOST:PORT. Write it like robot.local:8620 or [fd00::2]:8620.")
        return cls(match["bracketed"] or match["host"], port)

    def resolve(self) -> list[tuple[socket.AddressFamily, Any]]:
        """Return each distinct (address family, socket address) that the host resolves to."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_DGRAM)
        except (OSError, UnicodeError) as error:
            raise TruelagError(f"{self}: no such host ({error}). Check the name, or give its IP address.") from error
        return list(dict.fromkeys((family, address) for family, _, _, _, address in found))

    def preferred(self) -> tuple[socket.AddressFamily, Any]:
        """Return one (address family, socket address) of the host, preferring IPv4."""
        return min(self.resolve(), key=lambda found: found[0] != socket.AF_INET)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Networks:
    """Hold the networks that a server answers: loopback, link-local, private, and those in `allow`."""

    def __init__(self, allow: Sequence[str] = ()) -> None:
        try:
            self._networks = [ipaddress.ip_network(text, strict=False) for text in (*_LOCAL_NETWORKS, *allow)]
        except ValueError as error:
            raise TruelagError(f"--allow: {error}. Write it like 203.0.113.0/24.") from error

    def __contains__(self, ip: str) -> bool:
        return any(parse_ip(ip) in network for network in self._networks)


def parse_ip(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Parse an IP address, dropping any zone and converting an IPv4-mapped IPv6 address to IPv4."""
    ip = ipaddress.ip_address(text.partition("%")[0])
    return getattr(ip, "ipv4_mapped", None) or ip
