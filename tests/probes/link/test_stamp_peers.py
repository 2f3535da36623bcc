"""Test the reflector against other senders, Wireshark and the first release, and its choice of timestamps."""

import contextlib
import hmac
import select
import shutil
import socket
import subprocess
import sys

import pytest
from labs import lasting, on_loopback, probes, toml
from scapy.all import IP, UDP, Ether, wrpcap
from scapy.contrib import stamp as scapy
from support import TRUELAG, cli, cli_json, reflecting, udp_socket
from versions import extract_release

from truelag.probes.link.reflector import Reflector
from truelag.system import udp
from truelag.system.address import Address
from truelag.wire.stamp import Codec

U, M, INTEGRITY = 0x80, 0x40, 0x20
FOLLOW_UP, PADDING, UNKNOWN = (7, bytes(16)), (1, bytes(5)), (200, b"abc")
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def tlv(kind, value, flags=U, length=None):
    """Return a TLV as scapy builds it."""
    return bytes(scapy.STAMPTestTLV(flags=flags, type=kind, len=len(value) if length is None else length)) + value


def replies_to(*packets, **options):
    with reflecting(**options) as reflector, udp_socket() as client:
        for packet in packets:
            client.sendto(packet, tuple(reflector.address))
        return [client.recv(65535) for _ in packets]


def twamp_light(seq, padding):
    """Return a request of RFC 5357: a sequence number, a timestamp, an error estimate and padding."""
    return bytes(scapy.STAMPSessionSenderTestUnauthenticated(seq=seq, ts=3_900_000_000.5))[:14] + padding


def flags_of(tail):
    """Return the flags of each TLV in a reply's tail, as scapy reads them."""
    return [int(one.flags) for one in scapy.STAMPSessionReflectorTestUnauthenticated(bytes(44) + tail).tlv_objects]


def test_twamp_light_is_one_session_and_gets_the_base_packet():
    replies = replies_to(*(twamp_light(seq, bytes([seq]) * (27 + seq)) for seq in range(3)))
    decoded = map(scapy.STAMPSessionReflectorTestUnauthenticated, replies)
    assert [(len(one), one.seq, one.seq_sender, one.ssid) for one in decoded] == [(44, seq, seq, 0) for seq in range(3)]


def test_a_twamp_light_reply_is_not_answered_nor_a_short_request_with_a_key():
    (reply,) = replies_to(twamp_light(1, bytes(27)))
    assert Codec().decode_request(reply[:41], 0) is None
    assert Codec(b"key").decode_request(twamp_light(1, bytes(27)), 0) is None


@pytest.mark.extra
def test_wireshark_reads_the_reply_to_twamp_light(tmp_path):
    tshark = shutil.which("tshark") or pytest.skip("needs tshark")
    (reply,) = replies_to(twamp_light(77, bytes(27)))
    ends = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02") / IP(src="127.0.0.1", dst="127.0.0.1")
    wrpcap(str(tmp_path / "reply.pcap"), ends / UDP(sport=862, dport=9000) / reply)
    fields = [f"-etwamp.test.{name}" for name in ("seq_number", "sender_seq_number", "sender_timestamp")]
    command = [tshark, "-n", "-r", tmp_path / "reply.pcap", "-dudp.port==862,twamp.test", "-Tfields", *fields]
    seq, sender_seq, sent = subprocess.check_output(command, text=True).split("\t")
    assert (seq, sender_seq, "2023" in sent, ":20:00.500000000" in sent) == ("0", "77", True, True)


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        (tlv(*UNKNOWN, flags=0) + tlv(*PADDING, flags=0x7F), tlv(*UNKNOWN) + tlv(*PADDING, flags=0)),
        (tlv(*PADDING) * 2, tlv(*PADDING, flags=0) * 2),
        (tlv(248, b"another experiment", flags=0), tlv(248, b"another experiment")),
        (tlv(8, bytes(16), flags=0), tlv(8, bytes(16))),  # an HMAC, where there is no key
        (tlv(7, b"\1" * 12) + tlv(*PADDING), tlv(7, bytes(12), flags=M) + tlv(*PADDING)),
        (tlv(248, b"TLAG") + tlv(*FOLLOW_UP), tlv(248, b"TLAG", flags=M) + tlv(*FOLLOW_UP)),
        (tlv(*PADDING, length=6), tlv(*PADDING, length=6, flags=M)),
        (tlv(*UNKNOWN, length=900), tlv(*UNKNOWN, length=900, flags=U | M)),
        (bytes(30), bytes(30)),
    ],
    ids=["unknown", "twice", "not ours", "no key", "wrong length", "too short", "truncated", "both", "zeros"],
)
def test_each_tlv_comes_back_with_the_flags_of_rfc_8972(tail, expected):
    (reply,) = replies_to(bytes(scapy.STAMPSessionSenderTestUnauthenticated(seq=1)) + tail)
    assert reply[44:] == expected


def test_with_a_key_tlvs_that_fail_their_hmac_come_back_flagged_and_unanswered():
    def mac(text):
        return hmac.digest(b"key", text, "sha256")[:16]

    base, asked = bytes(96) + mac(bytes(96)), tlv(*UNKNOWN) + tlv(*FOLLOW_UP)
    signed = asked + tlv(8, mac(bytes(4) + asked))
    failing = (asked, asked + tlv(8, bytes(16)), signed + tlv(*UNKNOWN))
    good, padded, *failed = replies_to(
        *(base + tail for tail in (signed + tlv(*PADDING), tlv(*PADDING), *failing)), key="key"
    )
    assert (flags_of(good[112:]), flags_of(padded[112:])) == ([U, 0, 0, 0], [0])
    assert good[143:159] == mac(good[:4] + good[112:139])
    for reply, tail in zip(failed, failing):
        assert flags_of(reply[112:]) == [U | INTEGRITY] * len(flags_of(tail))
        assert {one ^ other for one, other in zip(reply[112:], tail)} == {0, INTEGRITY}


@linux
@pytest.mark.slow
@pytest.mark.parametrize(("older", "has_key"), [("probe", True), ("probe", False), ("reflect", True)])
def test_the_first_release_works_at_either_end(start, write, tmp_path, older, has_key):
    options = {"probe": {}, "reflect": {}, older: extract_release(tmp_path)}
    key = ("--key", write("a word", "lab.key")) * has_key
    address = start(*TRUELAG, "reflect", "--listen", "127.0.0.1:0", *key, **options["reflect"]).address()
    probe = ("probe", address, "--duration", "1s", "--timestamps", "kernel", *key, "-o", tmp_path / "run")
    cli(*probe, fresh=older == "probe", **options["probe"])
    wire = cli_json("stats", tmp_path / "run")["streams"]["rtt_wire"]
    assert (wire["count"] > 10, wire["lost"], set(wire["details"]["timestamps"].values())) == (True, 0, {"kernel"})


@linux
def test_a_labs_reflector_takes_the_timestamps_that_each_probe_allows(write, tmp_path):
    links = probes(best=("desk", "robot"), plain=("desk", "robot"))
    links["plain"]["timestamps"] = "user"
    lab = write(toml({"hosts": on_loopback("desk", "robot"), "probes": links, "phases": lasting("1s")}), "lab.toml")
    streams = cli_json("measure", lab, "-o", tmp_path / "run")["streams"]
    taken_by = {name: streams[f"{name}/rtt_wire"]["details"]["timestamps"] for name in links}
    assert [(one["t2"], one["t3"]) for one in taken_by.values()] == [("kernel", "kernel"), ("user", "user")]


@linux
@pytest.mark.parametrize(
    ("timestamps", "size", "uses_card"), [("hardware", 256, True), ("kernel", 256, False), ("hardware", 44, False)]
)
def test_the_card_is_asked_only_for_a_timestamp_that_is_wanted(monkeypatch, timestamps, size, uses_card):
    """Pretend that a card timestamps each request, and note which timestamps the reply asks the kernel for."""
    read_stamps, sendmsg, asked = udp.read_stamps, socket.socket.sendmsg, []

    def noting(sock, data, ancillary, *rest):
        own = [value for *name, value in ancillary if name == [socket.SOL_SOCKET, 37]]  # overrides the socket's option
        flags = int.from_bytes(own[0] if own else sock.getsockopt(socket.SOL_SOCKET, 37, 4), sys.byteorder)
        asked.append(flags & 3)  # SOF_TIMESTAMPING_TX_HARDWARE is 1, and TX_SOFTWARE is 2
        return sendmsg(sock, data, ancillary, *rest)

    def with_card(ancillary):
        kernel_ns, _, number = read_stamps(ancillary)
        return kernel_ns, 55 if number is None else 0, number

    monkeypatch.setattr(udp, "read_stamps", with_card)
    monkeypatch.setattr(socket.socket, "sendmsg", noting)
    reflector, codec = Reflector(Address("127.0.0.1", 0)), Codec(timestamps=timestamps)
    with contextlib.closing(reflector._socket) as link, udp_socket() as client:
        for seq in range(2):
            client.sendto(codec.encode_request(seq, 0, 1, codec.request_tail(size)), tuple(link.address))
            while not (datagram := link.receive(65535)):
                select.select([link.socket], (), ())
            reflector._answer(datagram, reflector._clock.now())
            reply = codec.decode_reply(client.recv(65535))
    assert asked == [3 if uses_card else 2] * 2
    if size > 44:
        assert (reply.arrival.card_ns, reply.follow_up.kernel_ns > 0) == (55 if uses_card else 0, True)
