"""Build valid inputs for each fuzz target, with truelag's own encoders and the tests' helpers, or from the checkout."""

from __future__ import annotations

import bz2
import datetime
import functools
import gzip
import io
import json
import lzma
import struct
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

import bags
import mocap
import openpyxl
import pandas as pd
import rtps_packets
import zstandard

from truelag.core.units import MS, SECOND
from truelag.lab.lab_file import load_lab
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.system.recording_messages import pack
from truelag.wire import icmp, natnet, ntp, policy, ring, stamp, vicon

ROOT = Path(__file__).parents[1]
FORMATS = ROOT / "tests/formats"
RUNS = sorted(FORMATS.glob("run-*"))
ARRAYS = sorted(FORMATS.glob("run-*/*.npy"))
NOW_NS, SESSION, KEY = 1_800_000_000 * SECOND, 7, "key"
PART = b"\n--next--\n"
"""The separator between the packets or messages of one input."""
_SHEET = "xl/worksheets/sheet1.xml"

LAB = """
hosts.a = { reach = "local", address = "127.0.0.1" }
hosts.b = { reach = "local", address = "127.0.0.2" }
probes.link = { from = "a", target = "b" }
phases = [{ name = "busy", duration = "2s", load = [{ from = "a", to = "b", rate = "1Mbit/s" }] }]
"""


def files(*patterns: str) -> list[bytes]:
    """Return the content of the checkout's files that match these patterns."""
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def numbered(paths: Iterable[Path]) -> list[bytes]:
    """Return each file's content, followed by a byte that says which file it stands for."""
    return [path.read_bytes() + bytes([index]) for index, path in enumerate(paths)]


def bag_files() -> list[bytes]:
    """Return a small bag in each format and compression."""
    messages, _ = bags.points(12)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for compression in ("NONE", "ZSTD", "LZ4"):
            bags.write_mcap(folder / f"{compression}.mcap", messages, compression=compression, enable_crcs=False)
        bags.write_mcap(folder / "loose.mcap", messages, use_chunking=False)
        for compression in (None, "BZ2"):
            bags.write_ros1(folder / f"{compression}.bag", messages, compression)
        for mode in (None, "MESSAGE", "FILE"):
            bags.write_sqlite(folder / str(mode), messages, mode=mode)
        return [path.read_bytes() for path in sorted(folder.rglob("*.*")) if path.suffix != ".yaml"]


def rtps_messages() -> list[bytes]:
    """Return sessions of RTPS messages in each byte order, with every submessage that is decoded."""
    sessions = []
    for rtps in map(rtps_packets.Rtps, "<>"):
        state, reader = rtps_packets.unitree_state(5), rtps_packets.OTHER_PREFIX + rtps_packets.READER
        header = rtps.cdr(rtps.pack("iI", NOW_NS // SECOND, 0) + rtps.string("base"))
        gone = rtps.parameters({0x70: reader, 0x71: b"\0\0\0\3"})
        messages = (
            rtps.data(1, rtps.cdr(rtps.parameters({0x50: reader, 0x0F: 1}), 2), rtps_packets.PARTICIPANTS),
            rtps.announce("rt/tf", "tf2_msgs::msg::dds_::TFMessage_") + rtps.timestamp(NOW_NS) + rtps.data(1, header),
            rtps.data(1, rtps.endpoint("rt/tf", guid=reader), rtps_packets.SUBSCRIPTIONS),
            *(rtps.fragments(1, state, 1100, first, writer=b"\0\0\2\3") for first in (2, 1)),
            rtps.heartbeat(2, 9) + rtps.gap(2, 3, [4]) + rtps.acknack(5, [5, 7]),
            rtps.batch(10, [(NOW_NS, header)] * 2) + rtps.data(2, b"", rtps_packets.SUBSCRIPTIONS, gone),
        )
        sessions.append(PART.join(rtps_packets.message(one, vendor=0x0101) for one in messages))
    return sessions


def dds_captures() -> list[bytes]:
    """Return captures of a Unitree's states in IP fragments, and of each session of `rtps_messages`."""
    blocks, hosts = rtps_packets.Pcapng(), ("fd00::1", "fd00::2")
    captures = [rtps_packets.pcap(rtps_packets.steady_frames(4, rtps_packets.unitree_state, topic=None))]
    for session in rtps_messages():
        frames = [frame for one in session.split(PART) for frame in rtps_packets.frames(one, mtu=1000, hosts=hosts)]
        packets = [blocks.packet(NOW_NS + at * MS, frame, options={4: at % 2}) for at, frame in enumerate(frames)]
        captures.append(b"".join([blocks.section(), blocks.interface(), *packets, blocks.statistics({5: 9})]))
    return captures


def captures() -> list[bytes]:
    """Return captures of PTP, NTP, NatNet and STAMP, each as pcap and as pcapng."""

    def ptp(kind: int, seq: int, source: bytes = b"masterid\0\1", rest: bytes = b"") -> bytes:
        head = struct.pack("!BBHBxHq4x10sHxx", kind, 2, 44 + len(rest), 0, 0x0208, 0, source, seq)
        return head + struct.pack("!HII", 0, NOW_NS // SECOND, seq * 5 * MS) + rest

    slave = b"slave-id\0\1"
    rounds = [
        (ptp(11, n, rest=bytes(20)), ptp(0, n), ptp(8, n), ptp(1, n, slave), ptp(9, n, rest=slave)) for n in range(4)
    ]
    question = ntp.encode(ntp.Packet(ntp.CLIENT, transmit=SESSION << 32))
    conversations = (
        [_udp(1, 319, 319, message) for messages in rounds for message in messages],
        [_udp(1, 5000, ntp.PORT, question), _udp(2, ntp.PORT, 5000, _ntp_reply())],
        [_udp(2, natnet.COMMAND_PORT, 5000, packet) for packet in natnet_sessions()[0].split(PART)],
        [packet for seq in range(5) for packet in _stamp_exchange(seq)],
    )
    return [container(packets) for packets in conversations for container in (_pcap, _pcapng)]


def daemon_logs() -> list[bytes]:
    """Return a short log in each sync daemon's format."""
    lines = (
        "ptp4l[10{n}.000]: master offset -4{n} s2 freq +1200 path delay 800",
        "phc2sys[10{n}.000]: CLOCK_REALTIME rms 1{n} max 25 freq +1200 +/- 5 delay 500 +/- 2",
        '{{"SYSLOG_IDENTIFIER":"ptp4l","MESSAGE":"[10{n}.000] master offset 3 s2 freq +1 path delay 800"}}',
        "2026-01-05 10:00:0{n} 10.0.0.1 2 -3.541 0.075 -8.621e-06 N 2 2.940e-03 -2.084e-04 1.534e-02 3.4e-04 8.3e-03",
        "ptp4l[10{n}.000]: left arm master offset -4{n} s2 freq +1200 path delay -800",
        "2026-01-05 10:00:0{n}.000001, slv, 020000fffe000002(unknown)/1, 0.00009, 0.00{n}, 0.00009, 0.00009, -15.5, S",
        "#x NMEA 0 4 377 7 +31{n}ms[ +310ms] +/- 90ms\n#- PPS 0 4 377 6 +540ns[ +540ns] +/- 210ns",
        "61045 3600{n}.000 0.000006019 13.778 0.000351733 0.013380 6",
        "001122.fffe.334455-0 seq {n} RESPONSE MANAGEMENT CURRENT_DATA_SET\nstepsRemoved 1\noffsetFromMaster -4{n}.0",
        "Server: 10.0.0.1 (ntp)\nPoll interval: 32s (min: 32s; max 34min 8s)\nOffset: +1.{n}ms\nDelay: 2.5ms",
        "ntp_system_leap_indicator 0\nntp_system_root_delay_seconds 0.01\nntp_system_root_dispersion_seconds 0.00{n}\n"
        'ntp_system_stratum 3\nntp_source_unanswered_polls{{name="a"}} {n}\n'
        'ntp_source_offset_seconds{{name="a"}} -0.00{n}\nntp_source_delay_seconds{{name="a"}} 0.002\n# EOF',
    )
    return [_six_lines(line) for line in lines]


def tables() -> list[bytes]:
    """Return text tables in various dialects."""
    stamps = ("180000000{n}.000", "180000000{n}.00{n}", "180000000{n}.00{n}5", "180000000{n}.010")
    return [
        b"seq,sent_ns,received_ns\n" + _six_lines("{n},180000000{n}000000000,180000000{n}00{n}000000"),
        b"time;rtt (ms)\n" + _six_lines("2026-01-05T10:00:0{n}Z;1,{n}5"),
        b"Wi-Fi\r\n# a remark\r\nt,delay,note\r\ns,us,-\r\n"
        + _six_lines('0.{n},{n}e+02,"a,b"')
        + b'1,5,"a\nb"\nSum,9,\n',
        b"seq latency\n" + _six_lines("{n}0  {n}.5 ms") + b"70 lost\n",
        b"+--+---+\n| seq | rtt_ms |\n+===+===+\n" + _six_lines("| {n} | 1.{n} |") + b"+---+---+\n(6 rows)\n",
        b"seq  delay in ms\n---  -----------\n" + _six_lines("  {n}          1.{n}"),
        b"time,header,stamp,secs,nsecs\n" + _six_lines("2027/01/15/09:00:0{n}.00{n},,,180000000{n},5.0"),
        b"t1\tt2\tt3\tt4\n" + _six_lines("\t".join(stamps)),
        _six_lines("{n}|" + "|".join(stamps[:2])).decode().encode("utf-16"),
        b"iteration timestamp latency minor_pagefaults major_pagefaults\n" + _six_lines("{n} {n}000000 4{n}00 0 0"),
        _six_lines('{{"seq": {n}, "sent": {{"sec": 180000000{n}, "nanosec": 5}}, "link": {{"delay_ms": 1.{n}}}}}'),
    ]


def joined_tables() -> list[bytes]:
    """Return pairs of tables for --join, with numbers and with text as ids."""
    ends = (("sent", "180000000{n}.0"), ("received", "180000000{n}.00{n}"))
    return [
        PART.join(f"id,{title}\n".encode() + _six_lines(f"{key},{time}") for title, time in ends)
        for key in ("{n}", "id-{n}")
    ]


def signal_tables() -> list[bytes]:
    """Return tables of a value over time, in one episode and in two."""
    rows = [b"%.2f,0.%d" % (index / 100, index) for index in range(60)]
    episodes = (b"%s,%d" % (row, episode) for episode in (0, 1) for row in rows)
    return [b"\n".join((b"time,angle", *rows)), b"\n".join((b"time,angle,episode_index", *episodes))]


def joint_lists() -> list[bytes]:
    """Return a Parquet file with a list of joints' angles in each row."""
    return [pd.DataFrame({"time_s": range(60), "action": [[0.5, n] for n in range(60)]}).to_parquet(compression=None)]


def can_logs() -> list[bytes]:
    """Return candump's log file, and what it prints."""
    return [
        _six_lines("(180000000{n}.000100) can0 141#0{n}FF\n(180000000{n}.000200) can1 12345678##1AA T")
        + b"DROPCOUNT: dropped 2 CAN frames on 'can0' socket (total drops 2)\n",
        _six_lines(" (00{n}.000100)  can0  RX - -  141   [2]  0{n} FF"),
        _six_lines(" (2027-01-15 09:00:0{n}.000100)  can0  141   [0]  remote request"),
    ]


def pings() -> list[bytes]:
    """Return the output of ping on Linux, BSD and Windows, and of fping."""
    return [
        b"PING a (10.0.0.1) 56(84) bytes of data.\n"
        + _six_lines("[180000000{n}.5] 64 bytes from 10.0.0.1: icmp_seq={n} ttl=64 time=1.{n} ms")
        + b"no answer yet for icmp_seq=7\n7 packets transmitted, 6 received, 14% packet loss, time 6000ms\n",
        b"PING a (10.0.0.1): 56 data bytes\nRequest timeout for icmp_seq 0\n"
        + _six_lines("64 bytes from 10.0.0.1: icmp_seq={n} ttl=64 time=1.{n} ms"),
        b"Pinging 10.0.0.1 with 32 bytes of data:\r\nRequest timed out.\r\n"
        + _six_lines("Reply from 10.0.0.1: bytes=32 time<{n}ms TTL=64\r")
        + b"Ping statistics for 10.0.0.1:\r\n    Packets: Sent = 7, Received = 6, Lost = 1 (14% loss),\r\n",
        *files("tests/readers/samples/fping-*"),
    ]


def tools_output() -> list[bytes]:
    """Return the output of irtt, flent, cyclictest and sockperf."""

    def trip(n: int) -> dict[str, object]:
        t1, t2, t3, t4 = ({"wall": NOW_NS + ns, "monotonic": ns} for ns in range(n * SECOND, n * SECOND + 4 * MS, MS))
        hosts = {"client": {"send": t1, "receive": t4}, "server": {"receive": t2, "send": t3}}
        return {"seqno": n, "lost": "false", "timestamps": hosts}

    packets = [{"seq": n, "t": NOW_NS / SECOND + n, "val": 1.5 + n} for n in range(6)]
    thread = {"histogram": {"5": 8, "7": 1}, "cycles": 10, "min": 5, "max": 90, "avg": 13.7}
    documents = (
        {"version": {"irtt": "0.9.0"}, "stats": {"duplicates": 1}, "round_trips": [trip(n) for n in range(6)]},
        {"raw_values": {"Ping (ms)": packets, "VoIP": [{**one, "size": 172} for one in packets]}, "x_values": []},
        {"resolution_in_ns": 0, "thread": {"0": thread, "1": thread}},
    )
    totals = b"T: 0 (100) P: 0 I:1000 C:    200 Min:      5 Act:    6 Avg:    9 Max:      90\n"
    samples = files("tests/readers/samples/cyclictest-[Hv].txt", "tests/readers/samples/sockperf.csv")
    return [*(json.dumps(one).encode() for one in documents), totals, *samples]


def packed_tables() -> list[bytes]:
    """Return a table in each compression, in two layers of it, and as a workbook."""
    table, packers = (
        tables()[0],
        (functools.partial(gzip.compress, mtime=0), lzma.compress, bz2.compress, zstandard.compress),
    )
    return [*(packer(table) for packer in packers), lzma.compress(zstandard.compress(table)), as_workbook(sheets()[0])]


def sheets() -> list[bytes]:
    """Return the XML of a workbook's sheet."""
    return [_workbook().read(_SHEET)]


def as_workbook(sheet: bytes) -> bytes:
    """Return a workbook around a sheet's XML. Damage to a whole workbook seldom gets past its checksums."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in sorted(set(_workbook().namelist()) - {"docProps/core.xml"}):  # which holds the time of day
            content = sheet if name == _SHEET else _workbook().read(name)
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def parquet_files() -> list[bytes]:
    """Return Parquet files with delays as text and as durations."""
    sent = pd.to_datetime([NOW_NS + n * SECOND for n in range(6)], utc=True)
    table = pd.DataFrame({"seq": range(6), "sent": sent, "delay": [f"{n} ms" for n in range(6)]})
    return [table.to_parquet(compression=None), table.assign(delay=pd.to_timedelta(range(6), "ms")).to_parquet()]


def stamp_requests() -> list[bytes]:
    """Return STAMP requests, unsigned and signed, in two sizes, and one of TWAMP Light."""
    codecs = stamp.Codec(), stamp.Codec(KEY.encode())
    requests = [_request(codec, 0, size) for codec in codecs for size in (codec.smallest, 256)]
    return [*requests, requests[0][:41]]


def link_replies() -> list[bytes]:
    """Return replies to a link probe: STAMP, NTP, and ICMP with and without its IP header."""
    codec, echo = stamp.Codec(), IcmpCodec()
    replies = []
    for seq in range(2):
        request = codec.decode_request(_request(codec, seq, codec.full_size), NOW_NS)
        assert request is not None
        tail = codec.reply_tail(request, stamp.Arrival(NOW_NS, NOW_NS, 5), stamp.FollowUp(0, NOW_NS, 9), 1000)
        replies.append(codec.encode_reply(request, seq, NOW_NS, NOW_NS + 1000, 64, tail, MS))
    pong = b"\0" + echo.encode_request(0, NOW_NS, SESSION, b"")[1:]
    return [PART.join(replies), _ntp_reply(), pong, b"\x45".ljust(icmp.MAX_HEADER_BYTES - 48, b"\0") + pong]


def vicon_sessions() -> list[bytes]:
    """Return the bytes that a Vicon server sends."""
    packets = vicon.offer(vicon.NEEDED), *(mocap.vicon_frame(number, number == 3) for number in range(1, 6))
    return [b"".join(packets), struct.pack("<IBBH72x", 1, 1, 0, 72)]


def natnet_sessions() -> list[bytes]:
    """Return the packets that a NatNet server sends, in three protocol versions."""
    echo = natnet.message(natnet.ECHO_RESPONSE, struct.pack("<QQ", 1, 10**9))
    return [
        PART.join(
            [
                mocap.server_info(version, multicast=False),
                *(mocap.natnet_frame(number, version, SECOND + number * 10 * MS) for number in range(5)),
                echo,
            ]
        )
        for version in ((4, 1), (3, 0), (2, 9))
    ]


def policy_frames() -> list[bytes]:
    """Return the frames that tag a policy server's requests and replies."""
    return [policy.tag(1), policy.with_spans(policy.tag(1), 5, 6), policy.echo_request(16, 100)]


def agent_requests() -> list[bytes]:
    """Return a coordinator's request to each agent of a small lab."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "lab.toml").write_text(LAB)
        plans = load_lab(path).plans().values()
    beat = {"sent_ns": 1, "stage": 0, "elapsed_ns": 0}
    return [json.dumps({"session": "s", "have": 0, "beat": beat, "plan": plan}).encode() for plan in plans]


def station_sessions() -> list[bytes]:
    """Return a station's messages, one of each kind."""
    labels = {"kind": "round_trip", "origin": "measured", "period_s": 0.01}
    messages = (
        pack("hello", about={"name": "a", "system": "Linux"}, limit_ns=SECOND),
        pack("beat", t1_ns=1, t2_ns=2, monotonic_ns=3),
        pack("open", "link"),
        pack("state", "link", clocks={"local": {"anchor_ns": 0}}),
        pack("add_stream", "link", name="rtt", columns=["seq", "sent_ns", "delay_ns"], description=labels),
        pack("add_table", "link", name="alive", columns=["time_ns"]),
        pack("describe", "link", name="rtt", description={"details": {"target": "b"}}),
        pack("state", "link", notes=[{"code": "junk", "severity": "info", "message": "Junk.", "stream": None}]),
        pack("cannot_listen", why="taken"),
        pack("failed", "link", why="gone"),
        pack("append", "link", b"01234567" * 3, sizes={"rtt": 24}),
    )
    return [PART.join(messages)]


def rings() -> list[bytes]:
    """Return a loop's ring buffer, without the space for any name but the first."""
    head = ring.MAGIC + ring.Header(ring.VERSION, 8, MS, MS, 0, 1, 1, "arm").encode()[len(ring.MAGIC) :]
    records = [(ring.TICK, n, n * MS, n * MS) for n in range(4)]
    records += [(ring.SPAN, 0, MS, 2 * MS), (ring.MARK, 0, MS, 9), (ring.COLLECTION, 2, MS, 2 * MS)]
    slots = b"".join(ring.RECORD.pack(*record, index) for index, record in enumerate(records, 1))
    return [head + ring.encode_name("policy") + slots + bytes(ring.RECORD.size)]


def _six_lines(line: str) -> bytes:
    """Return six lines from a template, with {n} from 1 to 6."""
    return "".join(line.format(n=n) + "\n" for n in range(1, 7)).encode()


def _request(codec: stamp.Codec, seq: int, size: int) -> bytes:
    """Return a STAMP request of `size` bytes."""
    return codec.encode_request(seq, NOW_NS, SESSION, codec.request_tail(size))


@functools.cache
def _workbook() -> zipfile.ZipFile:
    """Return a small xlsx workbook, opened as a zip file."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["Sent", "Delay (ms)"], *([datetime.datetime(2026, 1, 5, 10, 0, n), n + 0.5] for n in range(6))):
        book.active.append(row)
    book.save(file)
    return zipfile.ZipFile(file)


def _stamp_exchange(seq: int) -> tuple[bytes, bytes]:
    """Return a STAMP request and its reply, as IPv4 packets."""
    codec, sent_ns = stamp.Codec(), NOW_NS + 2 * seq * MS
    packet = codec.encode_request(seq, sent_ns, SESSION, codec.request_tail(codec.smallest))
    request = codec.decode_request(packet, sent_ns)
    assert request is not None
    reply = codec.encode_reply(request, seq, sent_ns + MS // 3, sent_ns + MS // 2, 64, b"", MS)
    return _udp(1, 5000, 862, packet), _udp(2, 862, 5000, reply)


def _ntp_reply() -> bytes:
    """Return an NTP server's reply to a request whose transmit timestamp is the session id."""
    now = ntp.to_ntp(NOW_NS)
    return ntp.encode(ntp.Packet(ntp.SERVER, stratum=2, origin=SESSION << 32, receive=now, transmit=now))


def _udp(host: int, source: int, destination: int, payload: bytes) -> bytes:
    """Return an IPv4 packet from `host`, which is 1 or 2, to the other one. `source` and `destination` are ports."""
    ip = struct.pack("!B8xB2x4B4B", 0x45, 17, 10, 0, 0, host, 10, 0, 0, 3 - host)
    return ip + struct.pack("!HHH2x", source, destination, 8 + len(payload)) + payload


def _pcap(packets: list[bytes]) -> bytes:
    """Return a pcap file of IP packets, 1 ms apart."""
    heads = (
        struct.pack("<4I", NOW_NS // SECOND, 1000 * index, len(one), len(one)) for index, one in enumerate(packets)
    )
    return struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 101) + b"".join(map(bytes.__add__, heads, packets))


def _pcapng(packets: list[bytes]) -> bytes:
    """Return a pcapng file of IP packets, 1 ms apart."""

    def block(kind: int, body: bytes) -> bytes:
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    blocks = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)), block(1, struct.pack("<H2xI", 101, 65535))]
    for index, packet in enumerate(packets):
        high, low = divmod(NOW_NS // 1000 + 1000 * index, 1 << 32)
        blocks.append(block(6, struct.pack("<5I", 0, high, low, len(packet), len(packet)) + packet))
    return b"".join(blocks)
