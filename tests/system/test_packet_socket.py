"""Test the packet socket against the real kernel, with packets that the test itself sends inside a namespace."""

import contextlib
import multiprocessing
import os
import socket
import struct
import subprocess
import time

import pytest

from truelag.system.packet_socket import MAX_HOLD_NS, PacketSocket, list_interfaces

MAGIC, LAST = b"RTPS", b"RTPS, the last"
CABLE = "ip link add name near type veth peer name far; ip link set near up; ip link set far up"


@pytest.fixture
def inside(namespace):
    """Return a function that calls another in a process inside the namespace, and returns its result."""
    with multiprocessing.get_context("fork").Pool(1, namespace.enter) as pool:
        yield lambda function, *arguments: pool.apply_async(function, arguments).get(60)


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def udp(payload):
    return struct.pack("!4H", 7410, 7411, 8 + len(payload), 0) + payload


def ipv4(body, protocol=17, fragment=0, options=b""):
    words = 5 + len(options) // 4
    header = struct.pack("!BxHHHBB2x8s", 0x40 | words, 4 * words + len(body), 1, fragment, 9, protocol, bytes(range(8)))
    return header + options + body


def ipv6(body, protocol=17, fragment=None):
    if fragment is not None:
        body, protocol = struct.pack("!BxHI", protocol, fragment, 1) + body, 44
    return struct.pack("!IHBB32s", 6 << 28, len(body), protocol, 9, bytes(range(32))) + body


WANTED = [
    ipv4(udp(MAGIC + bytes(40))),
    ipv4(udp(MAGIC + bytes(40)), options=bytes([1] * 8)),
    ipv4(udp(MAGIC + bytes(40)), fragment=0x2000),
    ipv4(udp(MAGIC + bytes(40)), fragment=0x4000),
    ipv4(bytes(48), fragment=185),
    ipv6(udp(MAGIC + bytes(40))),
    ipv6(udp(MAGIC + bytes(40)), fragment=1),
    ipv6(bytes(48), fragment=1448),
]
UNWANTED = [
    ipv4(udp(b"HTTP" + bytes(40))),
    ipv4(udp(b"HTTP" + bytes(40)), fragment=0x2000),
    ipv4(udp(b"RT")),
    ipv4(udp(MAGIC + bytes(40)), protocol=6),
    ipv4(bytes(48), protocol=1, fragment=185),
    ipv6(udp(b"HTTP" + bytes(40))),
    ipv6(udp(b"HTTP" + bytes(40)), fragment=1),
    ipv6(udp(MAGIC + bytes(40)), protocol=6),
    ipv6(bytes(48), protocol=58, fragment=1448),
]


def send_frames(interface, packets, tag=b""):
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as sock:
        sock.bind((interface, 0))
        for packet in packets:
            ethertype = b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"
            sock.send(b"\xff" * 6 + b"\x02" * 6 + tag + ethertype + packet)


def read_until_last(source):
    """Return the packets before the one that ends with `LAST`."""
    captured = []
    while not any(ends := [packet.endswith(LAST) for _, packet, _ in captured]):
        captured += source.read(MAX_HOLD_NS).packets
    return captured[: ends.index(True)]


def capture_frames(setup, interface, sender, tag):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # packets from one core stay in order
    shell(setup)
    with contextlib.closing(PacketSocket(interface, MAGIC)) as source:
        send_frames(sender, [*UNWANTED, *WANTED, ipv4(udp(LAST))], tag)
        return [(packet, is_local) for _, packet, is_local in read_until_last(source)]


@pytest.mark.parametrize("tag", [b"", b"\x81\x00\x00\x07", b"\x88\xa8\x40\x07"], ids=["plain", "802.1Q", "802.1ad"])
@pytest.mark.parametrize("sender", ["far", "near"], ids=["received", "sent"])
def test_the_filter_passes_rtps_and_later_fragments_of_udp(inside, sender, tag):
    assert inside(capture_frames, CABLE, "near", sender, tag) == [(packet, sender == "near") for packet in WANTED]


def test_any_has_each_interface_and_loopback_has_each_packet_once(inside):
    assert inside(capture_frames, "true", "lo", "lo", b"") == [(packet, True) for packet in WANTED]
    assert inside(capture_frames, "true", "any", "lo", b"") == [(packet, True) for packet in WANTED]
    assert inside(capture_frames, CABLE, "any", "far", b"") == [
        (one, is_sent) for one in WANTED for is_sent in (True, False)
    ]


def capture_tunnel():
    with open("/dev/net/tun", "r+b", buffering=0) as tunnel:
        import fcntl

        fcntl.ioctl(tunnel, 0x400454CA, struct.pack("16sH22x", b"tun0", 0x1001))  # TUNSETIFF, for bare IP
        shell("ip link set tun0 up")
        with contextlib.closing(PacketSocket("tun0", MAGIC)) as source:
            for packet in (*UNWANTED, *WANTED, ipv4(udp(LAST))):
                tunnel.write(packet)
            return [packet for _, packet, _ in read_until_last(source)], source.follow_interface()


def test_a_tunnel_has_no_link_header(inside):
    assert inside(capture_tunnel) == (WANTED, True)


def capture_bridge():
    shell(f"{CABLE}; ip link add name br0 up type bridge; ip link set near master br0")
    shell("ip address add 10.9.0.1/24 dev br0; ip neighbour add 10.9.0.2 lladdr 02:02:02:02:02:02 dev br0")
    with contextlib.closing(PacketSocket("br0", MAGIC)) as source, socket.socket(type=socket.SOCK_DGRAM) as sock:
        while not source.follow_interface():
            time.sleep(0.01)
        before_ns = time.time_ns()
        sock.sendto(MAGIC + bytes(2000), ("10.9.0.2", 7411))
        after_ns = time.time_ns()
        sock.sendto(LAST, ("10.9.0.2", 7411))
        return [(before_ns <= time_ns <= after_ns, len(packet)) for time_ns, packet, _ in read_until_last(source)]


def test_a_bridge_shows_each_fragment_with_the_time_of_its_sending(inside):
    assert inside(capture_bridge) == [(True, 1500), (True, 20 + 8 + 2004 - 1480)]


def send_large(count):
    send_frames("lo", (ipv4(udp(MAGIC + struct.pack("!I60000x", number))) for number in range(count)))


def overflow(count):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with contextlib.closing(PacketSocket("lo", MAGIC)) as source:
        rounds = []
        for _ in range(2):
            send_large(count)
            packets, *counts = source.read(0)
            rounds.append(([int.from_bytes(packet[32:36], "big") for _, packet, _ in packets], *counts))
        return rounds, source.read(0)


def test_a_full_ring_counts_each_drop_and_the_packets_before_the_first(inside):
    rounds, after = inside(overflow, 600)
    for numbers, dropped, before_drops in rounds:
        assert dropped == 600 - len(numbers) > 0
        assert numbers[:before_drops] == list(range(before_drops))
        assert before_drops > len(numbers) / 2
    assert after == ([], 0, 0)


def read_packets_that_follow_a_drop():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with contextlib.closing(PacketSocket("lo", MAGIC)) as source:
        send_large(600)
        source._take_packets()  # makes room, and leaves the drops uncounted
        send_large(10)
        packets, dropped, before_drops = source.read(0)
        return bool(packets), bool(dropped), before_drops


def test_packets_that_follow_a_drop_are_not_taken_to_precede_it(inside):
    assert inside(read_packets_that_follow_a_drop) == (True, True, 0)


def interrupt(down, up):
    shell(CABLE)
    with contextlib.closing(PacketSocket("near", MAGIC)) as source:
        shell(down)
        while source.follow_interface():
            time.sleep(0.01)
        began_ns = time.monotonic_ns()
        source.read(MAX_HOLD_NS)
        has_waited = time.monotonic_ns() - began_ns >= MAX_HOLD_NS
        shell(up)
        while not source.follow_interface() or not all(one.is_up for one in list_interfaces()):
            time.sleep(0.01)
        send_frames("far", [WANTED[0], ipv4(udp(LAST))])
        return has_waited, [packet for _, packet, _ in read_until_last(source)]


@pytest.mark.parametrize(
    ("down", "up"),
    [
        ("ip link set near down", "ip link set near up"),
        ("ip link set far down", "ip link set far up"),
        ("ip link delete near", CABLE),
    ],
    ids=["down", "cable pulled", "adapter unplugged"],
)
def test_the_capture_sleeps_through_an_outage_and_resumes(inside, down, up):
    assert inside(interrupt, down, up) == (True, [WANTED[0]])
