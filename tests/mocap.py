"""Provide motion capture servers whose timing is known. As a program, act as Motive: see `motive`."""

import itertools
import select
import socket
import struct
import sys
import time

from truelag.wire import natnet, vicon

PERIOD_NS = 10_000_000
STAGES_NS = {"Camera": 2_500_000, "Data Processing": 1_200_000}
TICKS_PER_S, AHEAD_NS = 3_312_787, 86_400 * 10**9
EXPOSURE_NS = 5_000_000


def vicon_frame(number, hidden=False):
    """Return a DataStream packet with the subjects g1 and wand. `hidden` occludes the wand."""
    frame = vicon.Frame(number, PERIOD_NS, STAGES_NS, {"g1": True, "wand": not hidden})
    return vicon.encode_frame(frame, {"g1": (1000, -250, number)})


def on_time(packets):
    """Yield (due time in monotonic ns, packet), one period apart from the first call. An empty packet is a drop."""
    began_ns = time.monotonic_ns()
    for count, packet in enumerate(packets):
        yield began_ns + count * PERIOD_NS, packet


def server_info(version, multicast):
    """Return NatNet's server information packet for this version."""
    payload = struct.pack("<256s4B4B", b"Motive\0junk", 2, 1, 0, 0, *version, 0, 0)
    connection = struct.pack("<QH?4B", TICKS_PER_S, 1511, multicast, 239, 255, 42, 99)
    return natnet.message(natnet.SERVER_INFO, payload + connection * (version >= (3, 0)))


def natnet_frame(number, version, exposure_ns):
    """Return a NatNet frame with one rigid body. `exposure_ns` is on the server's clock."""
    counts = [0, 0, 1, 0, *[0] * (version >= (4, 1)), 0, 0, 0]
    sections = (struct.pack("<i", n) + struct.pack("<i", 38 * n) * (version >= (4, 1)) + bytes(38 * n) for n in counts)
    ticks = ((exposure_ns + after) * TICKS_PER_S // 10**9 for after in (0, EXPOSURE_NS - 800_000, EXPOSURE_NS))
    stamps = struct.pack("<3Q", *ticks) * (version >= (3, 0)) + bytes(8) * (version >= (4, 1))
    ending = struct.pack("<IId", 0, 0, number / 100) + stamps + struct.pack("<hi", 0, 0)
    return natnet.message(natnet.FRAME, struct.pack("<i", number) + b"".join(sections) + ending)


def motive(address, version, multicast):
    """Serve NatNet for ever. In each 100 frames, drop one and truncate another. Forget silent unicast clients."""
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    server.bind((address, 1510))
    server.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton(address))
    print(flush=True)
    clients = {}
    for due_ns, number in on_time(itertools.count(1)):
        while select.select([server], (), (), max(due_ns - time.monotonic_ns(), 0) / 1e9)[0]:
            data, client = server.recvfrom(2000)
            kind, payload = natnet.split(data)
            if kind == natnet.CONNECT:
                server.sendto(server_info(version, multicast), client)
            if kind == natnet.CONNECT or (kind == natnet.KEEP_ALIVE and client in clients):
                clients[client] = time.monotonic()
            if kind == natnet.ECHO_REQUEST:
                ticks = (time.monotonic_ns() + AHEAD_NS) * TICKS_PER_S // 10**9
                server.sendto(natnet.message(natnet.ECHO_RESPONSE, payload + struct.pack("<Q", ticks)), client)
        frame = natnet_frame(number, version, due_ns + AHEAD_NS - EXPOSURE_NS)
        alive = [client for client, heard_at in clients.items() if time.monotonic() < heard_at + 2]
        for to in [] if number % 100 == 30 else [("239.255.42.99", 1511)] if multicast else alive:
            server.sendto(frame[:-3] if number % 100 == 60 else frame, to)


if __name__ == "__main__":
    motive(sys.argv[1], tuple(map(int, sys.argv[2].split("."))), sys.argv[3] == "multicast")
