"""Build RTPS messages, the frames that carry them and capture files, from the standards and with none of our code."""

import collections
import ipaddress
import struct
import subprocess
import xml.etree.ElementTree as ET

SECOND = 10**9
START_NS = 1_800_000_000 * SECOND
PREFIX, OTHER_PREFIX = b"participant1", b"participant2"
WRITER, READER = b"\0\0\1\3", b"\0\0\1\4"
GUID = (PREFIX + WRITER).hex()
PARTICIPANTS, PUBLICATIONS, SUBSCRIPTIONS = b"\0\1\0\xc2", b"\0\0\3\xc2", b"\0\0\4\xc2"
ETHERNET = 1
PAYLOAD = b"\0\1\0\0payload!"
# DDS picks random ports, and by default tshark decodes a registered one, such as 44818, as its own protocol.
TSHARK = ("tshark", "-n", "-o", "udp.try_heuristic_first:TRUE")


class Rtps:
    """Encode submessages in one byte order, "<" or ">"."""

    def __init__(self, order="<"):
        self.order = order

    def pack(self, fields, *values):
        return struct.pack(self.order + fields, *values)

    def submessage(self, kind, body, flags=0):
        body += bytes(-len(body) % 4)
        return bytes([kind, flags | (self.order == "<")]) + self.pack("H", len(body)) + body

    def number(self, seq):
        return self.pack("II", *divmod(seq, 2**32))

    def time(self, ns):
        return self.pack("II", ns // SECOND, -(-(ns % SECOND << 32) // SECOND))

    def timestamp(self, ns):
        """Return INFO_TS, which invalidates the last one if `ns` is None."""
        return self.submessage(0x09, b"", 2) if ns is None else self.submessage(0x09, self.time(ns))

    def destination(self, prefix):
        return self.submessage(0x0E, prefix)

    def source(self, prefix):
        return self.submessage(0x0C, b"\0\0\0\0\2\3\1\x10" + prefix)

    def data(self, seq, payload=PAYLOAD, writer=WRITER, qos=b"", is_key=False):
        flags = 2 * bool(qos) | (0 if not payload else 8 if is_key else 4)
        return self.submessage(0x15, self.pack("2xH4x", 16) + writer + self.number(seq) + qos + payload, flags)

    def fragments(self, seq, payload, size, first, count=1, writer=WRITER):
        """Return DATA_FRAG with `count` fragments of `size` bytes. The sample's first has the number 1."""
        head = self.pack("2xH4x", 28) + writer + self.number(seq) + self.pack("IHHI", first, count, size, len(payload))
        return self.submessage(0x16, head + payload[(first - 1) * size : (first - 1 + count) * size])

    def batch(self, first, samples, qos=b""):
        """Return RTI's DATA_BATCH of samples, each a time and a payload, with the first numbered `first`."""
        entries = b"".join(b"\0\x09" + self.pack("HI", 0, len(one) - 4) + self.time(ns) for ns, one in samples)
        head = self.pack("2xH4x", 32) + WRITER + self.number(1) + self.number(first)
        head += self.pack("II", len(samples) - 1, len(samples)) + qos + self.pack("I", len(entries))
        data = samples[0][1][:4] + b"".join(one[4:] for _, one in samples)
        return self.submessage(0x18, head + entries + data, 2 * bool(qos))

    def heartbeat(self, first, last, writer=WRITER):
        return self.submessage(0x07, bytes(4) + writer + self.number(first) + self.number(last) + self.pack("I", 1))

    def numbers(self, base, members):
        count = max(members, default=base - 1) - base + 1
        words = [0] * ((count + 31) // 32)
        for member in members:
            words[(member - base) // 32] |= 1 << 31 - (member - base) % 32
        return self.number(base) + self.pack(f"I{len(words)}I", count, *words)

    def acknack(self, base, missing=()):
        """Return INFO_DST and an ACKNACK to the usual writer."""
        body = READER + WRITER + self.numbers(base, missing) + self.pack("I", 1)
        return self.destination(PREFIX) + self.submessage(0x06, body)

    def gap(self, first, base, members=()):
        return self.submessage(0x08, bytes(4) + WRITER + self.number(first) + self.numbers(base, members))

    def string(self, text):
        return self.pack("I", len(text.encode()) + 1) + text.encode() + b"\0"

    def parameters(self, values):
        """Return a parameter list of these values by id, each bytes, a string or a number."""
        parts = []
        for key, one in values.items():
            value = self.string(one) if isinstance(one, str) else self.pack("I", one) if isinstance(one, int) else one
            value += bytes(-len(value) % 4)
            parts.append(self.pack("HH", key, len(value)) + value)
        return b"".join(parts) + self.pack("HH", 1, 0)

    def cdr(self, body, encoding=0):
        """Return a payload. `encoding` is the big-endian id: 0 for XCDR1, 2 for parameters, and 6 for XCDR2."""
        return bytes([0, encoding + (self.order == "<"), 0, 0]) + body + bytes(-len(body) % 4)

    def endpoint(self, topic, type_name="Sample", guid=PREFIX + WRITER, more=()):
        """Return the payload that announces a writer or a reader."""
        return self.cdr(self.parameters({0x05: topic, 0x07: type_name, **dict(more), 0x5A: guid}), 2)

    def announce(self, *arguments, **keywords):
        return self.data(1, self.endpoint(*arguments, **keywords), PUBLICATIONS)


def message(*submessages, prefix=PREFIX, vendor=0x0110):
    return b"RTPS\2\3" + vendor.to_bytes(2, "big") + prefix + b"".join(submessages)


def frames(payload, *, mtu=1500, identification=1, hosts=("10.0.0.1", "10.0.0.2"), port=7411):
    """Return the Ethernet frames of a UDP datagram, over IPv4 or IPv6 as its hosts are."""
    addresses = b"".join(ipaddress.ip_address(host).packed for host in hosts)
    datagram, is_v6 = struct.pack("!HHH2x", 40_000, port, 8 + len(payload)) + payload, len(addresses) == 32
    step, result = (mtu - (48 if is_v6 else 20)) // 8 * 8, []
    for offset in range(0, len(datagram), step):
        data, has_more = datagram[offset : offset + step], offset + step < len(datagram)
        if not is_v6:
            place = offset // 8 | has_more << 13
            head = struct.pack("!HBxHHHBB2x", 0x0800, 0x45, 20 + len(data), identification % 2**16, place, 64, 17)
        else:
            extra = struct.pack("!BxHI", 17, offset | has_more, identification) if len(datagram) > step else b""
            data = extra + data
            head = struct.pack("!HB3xHBB", 0x86DD, 0x60, len(data), 44 if extra else 17, 64)
        result.append((b"\2dest_\2from_" + head + addresses + data).ljust(60, b"\0"))
    return result


def pcap_header(order="<", link_type=ETHERNET):
    """Return the header of a pcap file that counts nanoseconds."""
    return struct.pack(order + "IHH8xII", 0xA1B23C4D, 2, 4, 262_144, link_type)


def pcap_record(time_ns, frame, order="<"):
    return struct.pack(order + "4I", *divmod(time_ns, SECOND), len(frame), len(frame)) + frame


def pcap(timed_frames, order="<", link_type=ETHERNET):
    """Return a pcap file of frames, each given after its time."""
    return pcap_header(order, link_type) + b"".join(pcap_record(*one, order) for one in timed_frames)


class Pcapng:
    """Encode pcapng's blocks in one byte order. `options` are by code, each bytes or a 64-bit count."""

    def __init__(self, order="<"):
        self.order = order

    def block(self, kind, body, options=()):
        for code, one in dict(options).items():
            value = struct.pack(self.order + "q", one) if isinstance(one, int) else one
            body += bytes(-len(body) % 4) + struct.pack(self.order + "HH", code, len(value)) + value
        body += bytes(-len(body) % 4 + 4 * bool(options))
        length = struct.pack(self.order + "I", len(body) + 12)
        return struct.pack(self.order + "I", kind) + length + body + length

    def section(self):
        return self.block(0x0A0D0D0A, struct.pack(self.order + "IHHq", 0x1A2B3C4D, 1, 0, -1))

    def interface(self, link_type=ETHERNET, options=((9, b"\x09"),)):
        return self.block(1, struct.pack(self.order + "H2xI", link_type, 0), options)

    def packet(self, units, frame, interface=0, options=()):
        head = struct.pack(self.order + "5I", interface, *divmod(units, 2**32), len(frame), len(frame))
        return self.block(6, head + frame, options)

    def statistics(self, options, interface=0):
        return self.block(5, struct.pack(self.order + "I8x", interface), options)


def steady_frames(count, payload=lambda seq: PAYLOAD, topic="rt/chatter", type_name="Sample", period_ns=2_000_000):
    """Yield the times and frames of a reliable writer's announcement, if it has a topic, and then of its samples."""
    rtps = Rtps()
    if topic:
        yield START_NS, *frames(message(rtps.announce(topic, type_name)))
    for seq in range(1, count + 1):
        sent_ns = START_NS + seq * period_ns
        parts = rtps.timestamp(sent_ns), rtps.data(seq, payload(seq)), rtps.heartbeat(seq, seq)
        for frame in frames(message(*parts), identification=seq):
            yield sent_ns + 300_000 + seq * 7919 % 50_000, frame


def unitree_state(tick, angle=0.25):
    """Return a humanoid's LowState."""
    motor = struct.pack("<f48xB3x", angle, 1)
    return struct.pack("<4s12xI4f40x", b"\0\1", tick, 1, 0, 0, 0) + (motor * 35)[:-4] + bytes(60)


def unitree_command(angle):
    """Return a humanoid's LowCmd."""
    return b"\0\1\0\0" + struct.pack("<B3xf8x2f4x", 1, angle, 60, 1.5) * 35 + bytes(20)


def robot_frames(count, period_ns=2_000_000, states_per_command=10):
    """Yield the times and frames of a humanoid's states, and of its controller's commands, as the SDK sends them."""
    rtps, hosts, type_name = Rtps(), ("10.0.0.2", "10.0.0.1"), "unitree_hg::msg::dds_::Low{}_".format

    def from_controller(*parts):
        return frames(message(*parts, prefix=OTHER_PREFIX), hosts=hosts)

    def state(seq):
        return unitree_state(seq * period_ns // 10**6, seq % 500 / 1000)

    yield START_NS, *from_controller(rtps.announce("rt/lowcmd", type_name("Cmd"), OTHER_PREFIX + WRITER))
    states = steady_frames(count, state, "rt/lowstate", type_name("State"), period_ns)
    for index, (time_ns, frame) in enumerate(states):
        yield time_ns, frame
        seq, rest = divmod(index, 2 * states_per_command)  # each state has two fragments
        if seq and not rest:
            sent_ns = time_ns + period_ns // 2
            data = rtps.data(seq, unitree_command((sent_ns - START_NS) // 20_000_000 % 500 / 1000))
            yield sent_ns + 40_000, *from_controller(rtps.timestamp(sent_ns), data, rtps.heartbeat(seq, seq))


def tshark_fragmented(path, guid):
    """Return the sequence numbers of a writer's samples of which tshark finds a DATA_FRAG."""
    wanted = f"rtps.sm.id == 0x16 && rtps.sm.wrEntityId == 0x{guid[-8:]} && !icmp && !icmpv6"
    command = [*TSHARK, "-r", path, "-Y", wanted, "-T", "pdml", "-J", "rtps"]
    return {
        int(part.find(".//field[@name='rtps.sm.seqNumber']").get("show"))
        for packet in ET.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)
        for part in packet.findall(".//field[@name='rtps.sm.id']")
        if part.get("value").startswith("16")
        and part.find(".//field[@name='rtps.sm.wrEntityId']").get("value") == guid[-8:]
    }


def tshark_samples(path):
    """Return what tshark finds of each application's writer, by GUID.

    That is, by sequence number, the capture time and the INFO_TS of the first DATA with a payload, in nanoseconds.
    """
    command = [*TSHARK, "-r", path, "-Y", "rtps.sm.id == 0x15 && !icmp && !icmpv6", "-T", "pdml"]
    output = subprocess.run([*command, "-J", "frame rtps"], capture_output=True, check=True).stdout
    writers = collections.defaultdict(dict)
    for packet in ET.fromstring(output):

        def field(parent, name):
            return parent.find(f".//field[@name='{name}']")

        time_ns, published_ns = int(field(packet, "frame.time_epoch").get("show").replace(".", "")), None
        for part in packet.findall(".//field[@name='rtps.sm.id']"):
            kind, flags = bytes.fromhex(part.get("value")[:4].ljust(4, "0"))
            if kind == 0x09:
                raw = bytes.fromhex(field(part, "rtps.info_ts.timestamp").get("value"))
                seconds, fraction = struct.unpack("<II" if flags & 1 else ">II", raw)
                published_ns = seconds * SECOND + round(fraction * SECOND / 2**32)
            elif kind == 0x15 and flags & 4:
                guid = field(packet, "rtps.guidPrefix.src").get("value") + field(part, "rtps.sm.wrEntityId").get(
                    "value"
                )
                if guid.endswith(("02", "03")):
                    writers[guid].setdefault(int(field(part, "rtps.sm.seqNumber").get("show")), (time_ns, published_ns))
    return writers
