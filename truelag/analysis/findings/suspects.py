"""Name what usually causes a pattern of delays, where the kind of stream allows that cause, and give its remedy."""

from __future__ import annotations

from typing import NamedTuple

from truelag.core.chain import COMPUTE
from truelag.core.stream import Stream
from truelag.core.stream_info import Role
from truelag.core.units import MS, SECOND

_BEACON_NS, _BEACONS = 102.4 * MS, (1, 2, 3, 4, 5, 10)
_SLOW_TIMER_NS, _MIN_ASLEEP = 500 * MS, 0.05  # a job that sleeps for 0.5 or 1 s and works for 2.4% fits beacons too
_THROTTLED_NS = 50 * MS  # of each second, by Linux's default
_MAX_RESOLVING_NS = 21 * MS  # messages that are further apart cannot tell throttling from a shorter stall or a drop
_PACKET_TOOLS = frozenset({"ping", "fping", "irtt", "flent", "STAMP capture", "candump"})
_BRIEFEST_SCAN_NS, _SCAN_PERIODS_NS = 10 * MS, (8 * SECOND, 330 * SECOND)


class Cause(NamedTuple):
    """Hold a cause's name for the verdict, a sentence that says why it fits, if one is needed, and its remedy."""

    title: str
    reason: str
    remedy: str


SCAN = Cause(
    "probably a Wi-Fi background scan",
    "That fits a Wi-Fi background scan.",
    "Lock the connection to one access point (`nmcli connection modify NAME wifi.bssid BSSID`, then reconnect), and "
    "turn off location services. If the path has no Wi-Fi, look for a timed job.",
)
POWER_SAVE = Cause(
    "probably Wi-Fi power save",
    "That fits Wi-Fi beacons, which are 102.4 ms apart, so power save is the likely cause.",
    "Try `iw dev wlan0 set power_save off`.",
)
THROTTLING = Cause(
    "probably real-time throttling",
    "That fits Linux's real-time throttling, which takes 50 ms of each second from real-time threads that fill a core.",
    "Make the busy real-time thread sleep in each cycle. Or lift the limit: `sysctl kernel.sched_rt_runtime_us=-1`, "
    "and from Linux 6.12 write 0 to /sys/kernel/debug/sched/fair_server/cpu*/runtime.",
)
USB_SERIAL = Cause(
    "probably a USB serial adapter's 16 ms latency timer",
    "That fits the latency timer of an FTDI USB serial adapter.",
    "If the data crosses one, run `echo 1 | sudo tee /sys/bus/usb-serial/devices/ttyUSB0/latency_timer`, again each "
    "time it is plugged in.",
)
TCP_BATCHING = Cause(
    "probably TCP batching",
    "That fits TCP batching: Nagle's algorithm waits for a delayed ACK, for 40 ms on Linux and 200 ms on Windows.",
    "If the data crosses TCP, set TCP_NODELAY on the sockets at both ends. In ROS 1, subscribe with `tcpNoDelay()`, "
    "or `tcp_nodelay=True`. If it does not, look for a reader that polls that often.",
)
PUBLISHER = Cause(
    "periodic stalls before publishing",
    "That arises before publishing, so the link is not the cause.",
    "Look for what holds up the publishing program or its input, such as a timed job or a busy host.",
)
HEARTBEAT = Cause(
    "probably a reliable DDS topic that waits for its heartbeat",
    "That fits a reliable DDS topic, where messages wait behind a lost one until the publisher's next heartbeat.",
    "Subscribe with best-effort QoS if only the newest message matters. Otherwise shorten the heartbeat: "
    "the writer's heartbeat period in Fast DDS, or `HeartbeatInterval` and `NackDelay` in Cyclone DDS.",
)
VIDEO_REMEDY = (
    "Measure a network camera's link with `truelag probe icmp://CAMERA`. If that is steady, or the camera is on USB, "
    "lower the video's size or bit rate, fix its exposure, and check the load of each host that handles it."
)


def is_within_program(stream: Stream) -> bool:
    """Return whether a stream times a program's own work or wake-ups, which no network delays."""
    chain = stream.info.chain
    return stream.kind in ("compute", "lateness") or bool(chain and chain.part == COMPUTE)


def is_before_publishing(stream: Stream, size_ns: float) -> bool:
    """Return whether a topic's publish times rule out its path as the cause of a delay or a stall of this size."""
    rise_s = stream.info.transit_rise_s
    return rise_s is not None and rise_s * SECOND < size_ns / 2


def may_be_buffered(stream: Stream) -> bool:
    """Return whether a stream's messages may have crossed a serial line, TCP or DDS. A probe's packets did not."""
    if stream.info.is_captured and not _was_withheld(stream):  # only a sensor's own line may lie before its packets
        return stream.info.covers == "stamp_to_receipt"
    roles = (Role.IMPORTED, Role.TOPIC, Role.CHAIN)
    return stream.info.role in roles and stream.info.format not in _PACKET_TOOLS and not is_within_program(stream)


def may_be_dds(stream: Stream) -> bool:
    """Return whether a reliable DDS reader may have withheld a stream's messages. A capture shows whether it did."""
    if stream.info.is_captured:
        return _was_withheld(stream)
    return may_be_buffered(stream) and stream.info.format not in ("ros1 bag", "sockperf")


def _was_withheld(stream: Stream) -> bool:
    return any(note.code == "withheld" for note in stream.notes)


def is_throttled_for(stream: Stream, size_ns: float, gap_ns: float) -> bool:
    """Return whether a stall is as long as throttling's. Messages that are `gap_ns` apart miss its beginning."""
    if gap_ns > _MAX_RESOLVING_NS:
        if stream.kind == "period":
            return False
        gap_ns = 0
    return 0.9 * _THROTTLED_NS - gap_ns <= size_ns <= 1.12 * _THROTTLED_NS


def cause_of_period(stream: Stream, period_ns: float, size_ns: float, gap_ns: float, *, is_loss: bool) -> Cause:
    """Return the likely cause of stalls or outages of this period and size, among messages that are `gap_ns` apart."""
    if not is_loss and abs(period_ns / SECOND - 1) < 0.01 and is_throttled_for(stream, size_ns, gap_ns):
        return THROTTLING
    if is_before_publishing(stream, size_ns):
        return PUBLISHER
    is_on_beacons = any(abs(period_ns / (n * _BEACON_NS) - 1) < 0.004 for n in _BEACONS)
    may_be_job = period_ns > _SLOW_TIMER_NS and size_ns < _MIN_ASLEEP * period_ns
    if is_on_beacons and not may_be_job and not is_within_program(stream):
        return POWER_SAVE
    title = "periodic loss" if is_loss and stream.counted_lost.any() else "periodic stalls"
    if (chain := stream.info.chain) and chain.stage:
        title += f" {'in' if chain.part == COMPUTE else 'before'} the stage {chain.stage!r}"
    return Cause(title, "", _where_to_look(stream, period_ns, size_ns, is_loss and size_ns < 1.5 * gap_ns))


def _where_to_look(stream: Stream, period_ns: float, size_ns: float, is_single_loss: bool) -> str:
    """Return advice for a period that fits no cause in particular."""
    if is_within_program(stream):
        return (
            "Look for what the program does that often, such as logging or garbage collection, and for a timed job or "
            "a container's CPU limit on its host."
        )
    if stream.info.chain:
        return "Find the stage that adds it in the chain's waterfall, and look for what happens that often there."
    if is_single_loss and stream.info.video:
        return "A camera skips frames in dim light: fix its exposure. Otherwise look for a slow encoder."
    if is_single_loss:
        return "Look for a rate limit, or a queue that overflows because its reader is a little slower than the sender."
    if not stream.is_delay:
        return "Look for what has that period in the program that made these events, on its host, or on the path here."
    if period_ns <= 250 * MS:
        return (
            f"Look for what runs at {SECOND / period_ns:.3g} Hz: a camera or lidar on this link, a radio's time slots, "
            "or a task on either host. Stop each in turn."
        )
    if period_ns <= _SCAN_PERIODS_NS[0]:
        advice = "Look for a timer with that period: a status or discovery message, a host's job, or on Wi-Fi a scan."
        if may_be_dds(stream) and abs(period_ns / (3 * SECOND) - 1) < 0.01:
            return f"{advice} On a reliable topic, 3 s is also Fast DDS's heartbeat."
        if abs(period_ns / SECOND - 1) < 0.01 and _BRIEFEST_SCAN_NS < size_ns < 0.9 * _THROTTLED_NS:
            return f"{advice} If a probe at 200 Hz shows stalls of 50 ms, it is real-time throttling."
        return f"{advice} Stop each in turn."
    if abs(period_ns / (15 * SECOND) - 1) < 0.004:
        return "If the path crosses Starlink, that is its change of satellite. On Wi-Fi, look for a background scan."
    if size_ns < _BRIEFEST_SCAN_NS:
        return "Look for a timed job on either host."
    if period_ns <= _SCAN_PERIODS_NS[1]:
        return f"On Wi-Fi the likely cause is a background scan. {SCAN.remedy}"
    return "Look for a timed job, or the renewal of a DHCP lease or of Wi-Fi keys, in the hosts' logs."
