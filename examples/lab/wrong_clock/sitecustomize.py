"""Give a wrong clock, kernel timestamps included, to every Python process that has this folder on PYTHONPATH.

WRONG_CLOCK is "EPOCH_NS WALL_AHEAD_NS RAW_AHEAD_NS SKEW_PPM". `time.perf_counter` is left to tell the true time.
No part of truelag is involved.
"""

import os
import socket
import struct
import time

EPOCH, WALL_AHEAD, RAW_AHEAD, PPM = map(int, os.environ["WRONG_CLOCK"].split())
SO_TIMESTAMPING = 37
real_wall, real_clock, real_recvmsg = time.time_ns, time.clock_gettime_ns, socket.socket.recvmsg


def wrong_wall_ns(wall_ns):
    return wall_ns + WALL_AHEAD + (wall_ns - EPOCH) * PPM // 10**6


def clock_gettime_ns(which):
    ns = real_clock(which)
    return ns + RAW_AHEAD + ns * PPM // 10**6 if which in (time.CLOCK_MONOTONIC_RAW, time.CLOCK_MONOTONIC) else ns


def recvmsg(self, *arguments):
    data, ancillary, *rest = real_recvmsg(self, *arguments)
    for at, (level, kind, stamps) in enumerate(ancillary):
        if (level, kind) == (socket.SOL_SOCKET, SO_TIMESTAMPING):
            seconds, ns, *others = struct.unpack("@6l", stamps)
            ancillary[at] = (
                level,
                kind,
                struct.pack("@6l", *divmod(wrong_wall_ns(seconds * 10**9 + ns), 10**9), *others),
            )
    return (data, ancillary, *rest)


time.time_ns, time.clock_gettime_ns, socket.socket.recvmsg = (
    lambda: wrong_wall_ns(real_wall()),
    clock_gettime_ns,
    recvmsg,
)
time.monotonic_ns = lambda: clock_gettime_ns(time.CLOCK_MONOTONIC)
