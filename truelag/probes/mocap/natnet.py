"""A NatNet client. It only listens, and asks for the server's time. The server says how frames will come."""

from __future__ import annotations

import contextlib
import select
import socket
import sys
from collections import deque

from truelag.core import table_schemas as tables
from truelag.core.units import MISSING, MS, SECOND
from truelag.probes.base import GREETING_NS, Feed
from truelag.system.udp import Datagram, StampedSocket
from truelag.wire import natnet

_ECHO_EVERY_NS, _CALL_EVERY_NS = 47 * MS, 500 * MS  # the first is out of step with any frame rate
_MAX_AWAITED = 100


def record(feed: Feed) -> None:
    with contextlib.ExitStack() as stack:
        client = _Client(feed, stack)
        give_up_ns = feed.clock.now() + GREETING_NS
        while feed.goes_on() and (client.rows or feed.clock.now() < give_up_ns):
            client.turn()
    if client.server is None:
        raise feed.unreachable("no NatNet server answers. In Motive's streaming settings, enable it on that address.")
    if not client.rows:
        way = f"multicast to {client.server.group}" if client.server.is_multicast else "unicast"
        raise feed.unreachable(
            f"{client.server.name} answers, but no frame came by {way}. Put it in live mode, let UDP in through this "
            "host's firewall, or try the other transmission type."
        )


class _Client:
    def __init__(self, feed: Feed, stack: contextlib.ExitStack) -> None:
        self._feed, self._stack = feed, stack
        family, self._address = feed.settings.address.preferred()
        if family != socket.AF_INET:
            raise feed.unreachable("NatNet runs over IPv4 alone. Give the server's IPv4 address.")
        self._commands = self._socket()
        self._commands.socket.bind(("", 0))
        self._links = [self._commands]
        self._groups: set[tuple[str, int]] = set()
        self.server: natnet.Server | None = None
        self.rows = self._connections = self._called_ns = self._echoed_ns = 0
        self._awaited: deque[int] = deque(maxlen=_MAX_AWAITED)

    def turn(self) -> None:
        feed, now = self._feed, self._feed.clock.now()
        if now > self._called_ns + _CALL_EVERY_NS:
            self._called_ns = now
            if self.server is None or not self.rows or feed.silence_ns > SECOND:
                self._send(natnet.connect())  # a server that restarted has forgotten us
            elif not self.server.is_multicast:
                self._send(natnet.message(natnet.KEEP_ALIVE))
        if self.rows and self.server and self.server.ticks_per_s and now > self._echoed_ns + _ECHO_EVERY_NS:
            self._echoed_ns = sent_ns = feed.clock.now()
            self._awaited.append(sent_ns)
            self._send(natnet.echo_request(sent_ns))
        ready = select.select([link.socket for link in self._links], (), (), _ECHO_EVERY_NS / SECOND / 4)[0]
        for link in [link for link in self._links if link.socket in ready]:
            try:
                # Another Motive may multicast to the same group.
                if (datagram := link.receive(65535)) and datagram.sender[0] == self._address[0]:
                    self._take(datagram)
            except ValueError:
                feed.troubles["junk"] += 1
            except OSError:  # an earlier packet's ICMP error, on Windows
                pass

    def _take(self, datagram: Datagram) -> None:
        feed, (kind, payload) = self._feed, natnet.split(datagram.data)
        if kind == natnet.SERVER_INFO:
            self.server, self._connections = natnet.decode_server(payload), self._connections + 1
            if self.server.is_multicast:
                self._join(self.server.group, self.server.data_port)
        elif kind == natnet.ECHO_RESPONSE and self.server:
            sent_ns, ticks = natnet.decode_echo(payload)
            if sent_ns in self._awaited and (there_ns := self.server.to_ns(ticks)) != MISSING:
                feed.add(tables.ECHOES, sent_ns, there_ns, feed.clock.from_wall(datagram.kernel_ns) or feed.clock.now())
        elif kind == natnet.FRAME and self.server:
            number, *stamps = natnet.decode_frame(payload, self.server)
            if feed.began_ns is None:
                feed.begin()
                feed.describe("natnet", server=self.server.name, version=".".join(map(str, self.server.version[:2])))
                feed.table(tables.FRAMES, tables.NATNET_COLUMNS)
                feed.table(tables.ECHOES, tables.ECHO_COLUMNS)
            time_ns = feed.arrival(datagram.kernel_ns)
            feed.add(tables.FRAMES, time_ns, self.rows, number, self._connections, time_ns, *stamps)
            self.rows += 1

    def _join(self, group: str, port: int) -> None:
        """On the interface that leads to the server, and beside any other client on this host."""
        if (group, port) in self._groups:
            return
        self._groups.add((group, port))
        link = self._socket()
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as trial:
                trial.connect(self._address)  # sends nothing
                membership = socket.inet_aton(group) + socket.inet_aton(trial.getsockname()[0])
            link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            link.socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
            link.socket.bind(("" if sys.platform == "win32" else group, port))
        except OSError as error:
            if not self.rows:
                why = f"cannot join {group}:{port}: {error.strerror}. End the client that holds it, or use unicast."
                raise self._feed.unreachable(why) from error
        self._links.append(link)

    def _socket(self) -> StampedSocket:
        link = StampedSocket(socket.AF_INET, self._feed.settings.timestamps, stamp_sends=False)
        return self._stack.enter_context(contextlib.closing(link))

    def _send(self, message: bytes) -> None:
        with contextlib.suppress(OSError):
            self._commands.send(message, to=self._address)
