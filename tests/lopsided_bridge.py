"""Bridge two interfaces with a fixed delay in each direction: LEFT RIGHT RIGHTWARD_S LEFTWARD_S [BITS_PER_S].

With a rate, frames also wait in a queue of unlimited length.
"""

import contextlib
import heapq
import select
import socket
import sys
import time

ETH_P_ALL, SOL_PACKET, PACKET_VNET_HDR = 3, 263, 15


def open_port(name):
    """Return a raw socket that sends and receives every frame of the interface."""
    sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
    sock.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)  # veth leaves checksums to be filled in later, and this says so
    sock.bind((name, ETH_P_ALL))
    return sock


if __name__ == "__main__":
    left, right = map(open_port, sys.argv[1:3])
    routes = {left: (right, float(sys.argv[3])), right: (left, float(sys.argv[4]))}
    held, free = [], dict.fromkeys(routes, 0.0)
    byte_s = 8 / float(sys.argv[5]) if sys.argv[5:] else 0
    print(flush=True)
    while True:
        for sock in select.select(routes, (), (), max(held[0][0] - time.monotonic(), 0) if held else None)[0]:
            frame, (_, _, kind, *_) = sock.recvfrom(65535)
            if kind != socket.PACKET_OUTGOING:
                free[sock] = max(free[sock], time.monotonic()) + len(frame) * byte_s
                heapq.heappush(held, (free[sock] + routes[sock][1], frame, routes[sock][0].send))
        while held and held[0][0] <= time.monotonic():
            _, frame, send = heapq.heappop(held)
            with contextlib.suppress(OSError):  # that end is down
                send(frame)
