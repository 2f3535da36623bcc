"""Test the reflector against scapy's STAMP codec, and the parsing of addresses."""

import contextlib
import socket
import sys
import time

import pytest
from scapy.contrib import stamp as scapy
from support import reflecting, udp_socket, wait_until

from truelag import TruelagError
from truelag.probes.link import reflector as module
from truelag.system.address import Address
from truelag.wire.stamp import Codec


def exchange(client, reflector, **fields):
    """Send a plain STAMP request with these fields, and return the decoded reply."""
    client.sendto(bytes(scapy.STAMPSessionSenderTestUnauthenticated(**fields)), tuple(reflector.address))
    return scapy.STAMPSessionReflectorTestUnauthenticated(client.recv(65535))


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_it_answers_a_plain_client(host):
    with reflecting(host) as reflector, udp_socket(host) as client:
        client.setsockopt(*((41, socket.IPV6_UNICAST_HOPS) if ":" in host else (0, socket.IP_TTL)), 33)
        before = time.time() + 2_208_988_800
        reply = exchange(client, reflector, seq=41, ssid=5, ts=before)
    assert (len(reply), reply.seq, reply.seq_sender, reply.ssid) == (44, 0, 41, 5)
    assert reply.ttl_sender == (33 if sys.platform == "linux" else 255)
    assert float(reply.ts_sender) == pytest.approx(before, abs=1e-3)
    assert before - 1e-3 <= float(reply.ts_rx) <= float(reply.ts) <= time.time() + 2_208_988_800.001


def test_it_counts_each_client_apart_and_forgets_the_idlest(monkeypatch):
    monkeypatch.setattr(module, "MAX_SESSIONS", 3)
    with reflecting() as reflector, udp_socket() as one, udp_socket() as other:
        assert [exchange(client, reflector).seq for client in (one, other, one, other, one)] == [0, 0, 1, 1, 2]
        for ssid in (2, 3):
            exchange(one, reflector, ssid=ssid)
        assert [exchange(client, reflector).seq for client in (one, other)] == [3, 0]


def test_short_packets_and_replies_get_no_answer():
    complaints = []
    with reflecting(complain=complaints.append) as reflector, udp_socket() as client:
        reply = exchange(client, reflector, seq=1)
        for packet in (b"", bytes(40), bytes(reply)):
            client.sendto(packet, tuple(reflector.address))
        assert exchange(client, reflector, seq=2).seq_sender == 2  # the next to come back
    assert (reflector.refused, len(complaints)) == (3, 1)


def test_two_reflectors_cannot_be_set_against_each_other():
    with reflecting() as one, reflecting() as other:
        one._socket.socket.sendto(bytes(44), tuple(other.address))  # a request that bears the first one's address
        wait_until(lambda: one.refused or one.answered)
    assert (other.answered, one.refused, one.answered) == (1, 1, 0)


@pytest.mark.linux
def test_the_reply_keeps_the_requests_dscp():
    with reflecting() as reflector, udp_socket() as client:
        client.setsockopt(0, socket.IP_TOS, 46 << 2)
        client.setsockopt(0, 13, 1)  # IP_RECVTOS
        client.sendto(bytes(44), tuple(reflector.address))
        assert client.recvmsg(100, 100)[1] == [(0, socket.IP_TOS, bytes([46 << 2]))]


@pytest.mark.linux
def test_a_transmit_timestamp_that_waits_beside_the_next_request_is_sent():
    def has_request(listening):
        with contextlib.suppress(BlockingIOError):
            return listening.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)

    reflector, codec = module.Reflector(Address("127.0.0.1", 0)), Codec()
    with contextlib.closing(reflector._socket) as link, udp_socket() as client:
        for seq in range(2):
            client.sendto(codec.encode_request(seq, 0, 1, codec.request_tail(codec.full_size)), tuple(link.address))
            wait_until(lambda: has_request(link.socket))
            reflector._answer(link.receive(65535), reflector._clock.now())
        first, second = (codec.decode_reply(client.recv(65535)) for _ in range(2))
    assert second.follow_up.seq == first.seq
    assert second.follow_up.kernel_ns > 0


def test_a_busy_port_is_a_clear_error():
    with contextlib.closing(udp_socket()) as taken, pytest.raises(TruelagError, match=r"Cannot listen.*--listen"):
        module.Reflector(Address(*taken.getsockname()))


@pytest.mark.parametrize(
    ("text", "address"),
    [("robot", ("robot", 8620)), (":9", ("", 9)), ("fd00::2", ("fd00::2", 8620)), ("[fe80::1%a]:9", ("fe80::1%a", 9))],
)
def test_addresses(text, address):
    assert Address.parse(text, "TARGET", 8620) == address
