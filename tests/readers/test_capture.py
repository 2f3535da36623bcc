"""Read PTP captures with a known truth. scapy builds their frames and files."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.utils import PcapNgWriter, RawPcapWriter
from support import codes

import truelag
from truelag.analysis.clocks.quality import assess_run

SECOND, AHEAD, PATH, RESIDENCE = 10**9, 250_000, 40_000, 7_000
MASTER, SLAVE = b"masterid\0\1", b"slave-id\0\1"
MACS = {"src": "02:00:00:00:00:01", "dst": "01:1b:19:00:00:00"}
HOSTS, PORTS = {"src": "10.0.0.1", "dst": "224.0.1.129"}, {"sport": 319, "dport": 319}
CARRIERS = {
    "L2": (1, Ether(type=0x88F7, **MACS)),
    "VLAN": (1, Ether(**MACS) / Dot1Q(type=0x88F7)),
    "two VLANs, UDP": (1, Ether(**MACS) / Dot1AD() / Dot1Q() / IP(**HOSTS) / UDP(**PORTS)),
    "IPv6": (1, Ether(**MACS) / IPv6(src="fd00::1", dst="ff0e::181") / UDP(**PORTS)),
    "any": (113, CookedLinux() / IP(**HOSTS) / UDP(**PORTS)),
    "any, version 2": (276, CookedLinuxV2(proto=0x88F7)),
    "raw": (101, IP(**HOSTS) / UDP(**PORTS)),
}


def ptp_message(kind, source, seq, stamp=0, correction=0, flags=0, rest=b""):
    """Return a PTP message. `stamp` and `correction` are in nanoseconds."""
    head = struct.pack("!BBHBxHq4x10sHxx", kind, 2, 44 + len(rest), 0, flags, correction << 16, source, seq)
    return head + struct.pack("!HII", 0, *divmod(stamp, SECOND)) + rest


def ptp_traffic(two_step, peer, missing=()):
    """Yield (capture time, message) as a slave on UTC sees them, whose clock is ahead of a master on TAI.

    A switch holds each packet, and reports for how long.
    """
    flags = 0x0200 * two_step
    for seq in range(20):
        now = (1_800_000_000 + seq) * SECOND
        tai, seen = now + 37 * SECOND, now + AHEAD + PATH + RESIDENCE
        yield seen - 9000, ptp_message(0xB, MASTER, seq, flags=8, rest=struct.pack("!h7x8s3x", 37, MASTER[:8]))
        if seq not in missing:
            yield seen, ptp_message(0, MASTER, seq, tai * (not two_step), RESIDENCE + 500 * two_step, flags)
        if two_step:
            yield seen + 1000, ptp_message(8, MASTER, seq, tai, -500)
        asked, arrived = seen + 10**6, tai + 10**6 + 2 * (PATH + RESIDENCE)
        if not peer:
            for other in (b"slave-b.\0\1", b"slave-c.\0\1"):  # whose requests reach us as they reach the master
                yield asked - 500, ptp_message(1, other, seq)
                yield asked - 400, ptp_message(9, MASTER, seq, asked - 500 - AHEAD + 37 * SECOND, rest=other)
            yield asked, ptp_message(1, SLAVE, seq)
            yield asked + 10**6, ptp_message(9, MASTER, seq, arrived, RESIDENCE, rest=SLAVE)
            continue
        yield asked, ptp_message(2, SLAVE, seq, rest=bytes(10))
        yield (
            asked + 2 * PATH + 3000,
            ptp_message(3, MASTER, seq, arrived * two_step, 3000 * (not two_step), flags, SLAVE),
        )
        if two_step:
            yield asked + 10**6, ptp_message(0xA, MASTER, seq, arrived + 3000, rest=SLAVE)


def write_pcap(path, packets, carrier="L2"):
    """Write the packets to a pcap file over a carrier, and return its path."""
    link_type, layers = CARRIERS[carrier]
    with RawPcapWriter(str(path), linktype=link_type, nano=True) as file:
        file.write_header(None)
        for time, payload in packets:
            file.write_packet(bytes(layers / payload), *divmod(time, SECOND))
    return path


def clock_json(path):
    """Return what `clock --json` gives for a file."""
    return assess_run(truelag.load(path)).to_json()


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("two_step", [False, True])
@pytest.mark.parametrize("peer", [False, True])
def test_offset_and_path_delay_come_out_exactly(tmp_path, carrier, two_step, peer):
    result = clock_json(write_pcap(tmp_path / "ptp.pcap", ptp_traffic(two_step, peer), carrier))
    assert (result["count"], result["synchronised"], result["findings"]) == (20, None, [])
    assert (result["mean_s"], result["max_abs_s"], result["path_delay_s"]) == pytest.approx((250e-6, 250e-6, 40e-6))


def test_missing_messages_are_counted(tmp_path):
    result = clock_json(write_pcap(tmp_path / "ptp.pcap", ptp_traffic(True, False, missing={4, 5, 6})))
    sync = result["details"]["messages"]["Sync"]
    assert (sync["missed"], sync["longest_gap_s"], sync["median_interval_s"]) == (3, 4, 1)
    assert codes(result["findings"]) == {"message-gaps"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Return the same capture as pcap and as pcapng."""
    folder = tmp_path_factory.mktemp("captures")
    with PcapNgWriter(str(folder / "ptp.pcapng")) as file:
        for time, payload in ptp_traffic(True, False):
            frame = CARRIERS["L2"][1] / payload
            frame.time = time // 1000 / 1e6
            file.write(frame)
    return write_pcap(folder / "ptp.pcap", ptp_traffic(True, False)), folder / "ptp.pcapng"


@pytest.mark.parametrize("kind", [0, 1], ids=["pcap", "pcapng"])
def test_a_capture_that_is_cut_off_says_so(files, write, kind):
    assert (clock_json(files[kind])["skipped"], clock_json(files[kind])["p50_s"]) == (
        0,
        pytest.approx(250e-6, abs=2e-6),
    )
    result = clock_json(write(files[kind].read_bytes()[:-30]))
    assert (result["count"], result["skipped"], codes(result["findings"])) == (20, 1, {"skipped-lines"})


@given(st.sampled_from([0, 1]), st.integers(4, 1500), st.binary(min_size=1, max_size=8), st.integers(0, 3000))
def test_no_damage_gives_anything_but_figures_or_a_refusal(files, kind, at, junk, length):
    data, path = files[kind].read_bytes(), files[kind].with_name("damaged")
    path.write_bytes((data[:at] + junk + data[at + len(junk) :])[: at + length])
    try:
        assert clock_json(path)["count"] <= 20
    except truelag.TruelagError as error:
        assert str(path) in str(error)  # noqa: PT017
