"""Read STAMP captures: built with scapy's STAMP layer around a known truth, and taken by tshark from a live probe."""

from decimal import Decimal

import numpy as np
import pytest
from scapy.contrib.stamp import STAMPSessionReflectorTestUnauthenticated as Reply
from scapy.contrib.stamp import STAMPSessionSenderTestUnauthenticated as Request
from scapy.layers.inet import IP, UDP
from scapy.utils import RawPcapWriter
from support import TRUELAG, cli, codes

import truelag
from truelag.analysis.stats.summary import describe

START_NS, MS, AHEAD_NS = 1_800_000_000 * 10**9, 10**6, 5 * 10**9


def ntp_seconds(time_ns):
    """Return a Unix time in nanoseconds as seconds since NTP's epoch."""
    return Decimal(time_ns) / 10**9 + 2_208_988_800


def session(port=50000, at_reflector=False):
    """Yield (capture time, packet) for a path of 3 ms forward and 1 ms back.

    The fifth request and the ninth reply are lost, and the last reply is still in flight.
    """
    count = 0
    for seq in range(20):
        t1 = START_NS + seq * 10 * MS + port
        t2, t3, t4 = t1 + 3 * MS + AHEAD_NS, t1 + 3 * MS + AHEAD_NS + 50_000, t1 + 4 * MS + 50_000
        if not (at_reflector and seq == 4):
            request = (
                IP(src="10.0.0.1", dst="10.0.0.2") / UDP(sport=port, dport=862) / Request(seq=seq, ts=ntp_seconds(t1))
            )
            yield (t2 - 9000 if at_reflector else t1 + 9000), request
        reply = Reply(seq=count, ts=ntp_seconds(t3), ts_rx=ntp_seconds(t2), seq_sender=seq, ts_sender=ntp_seconds(t1))
        count += seq != 4
        if seq not in (4, 8, 19):
            yield (t3 if at_reflector else t4), IP(src="10.0.0.2", dst="10.0.0.1") / UDP(sport=862, dport=port) / reply


def load_capture(path, packets):
    """Write the packets to a pcap file, and return it as a run."""
    with RawPcapWriter(str(path), linktype=101, nano=True) as file:
        file.write_header(None)
        for time_ns, packet in sorted(packets, key=lambda one: one[0]):
            file.write_packet(bytes(packet), *divmod(time_ns, 10**9))
    return truelag.load(path)


def test_round_trips_and_the_direction_of_losses(tmp_path):
    run = load_capture(tmp_path / "stamp.pcap", session())
    figures = describe(run["rtt"])
    assert [figures[key] for key in ("count", "lost", "lost_forward", "lost_back")] == [17, 2, 1, 1]
    assert (figures["min_s"], figures["max_s"]) == pytest.approx((0.004, 0.004), abs=1e-6)
    forward = describe(run["forward"])
    assert abs(forward["p50_s"] - 0.003) < forward["error_bound_s"] < 0.0021
    assert not run["rtt"].notes


def test_a_capture_that_is_cut_off_says_so(tmp_path, write):
    assert "junk" not in codes(load_capture(path := tmp_path / "stamp.pcap", session()).notes)
    assert "junk" in codes(truelag.load(write(path.read_bytes()[:-7])).notes)


def test_each_session_has_its_own_streams(tmp_path):
    run = load_capture(tmp_path / "stamp.pcap", [*session(), *session(50001)])
    assert [name for name in run if "rtt" in name] == [f"10.0.0.1:{port} to 10.0.0.2/rtt" for port in (50000, 50001)]


def test_the_reflector_s_capture_has_no_round_trip(tmp_path):
    (stream,) = load_capture(tmp_path / "stamp.pcap", session(at_reflector=True)).values()
    assert (stream.name, stream.error_bound_s, codes(stream.notes)) == ("forward", None, {"capture-point"})


def test_a_live_probe_and_its_capture_agree(namespace, start, tmp_path):
    address = start(*namespace.prefix, *TRUELAG, "reflect").address()
    namespace.filter("udp dport 8620 @th,64,32 { 10, 20, 21 } drop")
    tshark = start(*namespace.prefix, "tshark", "-i", "lo", "-f", "udp port 8620", "-w", tmp_path / "stamp.pcapng")
    next(line for line in tshark.process.stderr if "Capture started" in line)
    target = f"127.0.0.1:{address.rpartition(':')[2]}"
    cli("probe", target, "--rate", "20", "--duration", "4s", "-o", tmp_path / "run", setup=[namespace.enter])
    tshark.interrupt()
    live, seen = (truelag.load(tmp_path / name)["rtt"].to_pandas().set_index("seq") for name in ("run", "stamp.pcapng"))
    assert len(seen) > 20
    assert seen.index[seen.delay_s.isna()].tolist() == live.index[live.delay_s.isna()].tolist()
    assert np.median((live.delay_s - seen.delay_s).dropna()) > 0  # a program wakes after the kernel has the reply
