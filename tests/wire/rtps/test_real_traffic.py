"""Check the codec on what real DDS implementations and the kernel send, against the publisher's truth and tshark."""

import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import rtps_packets as packets
from rtps_packets import TSHARK, tshark_fragmented, tshark_samples

import truelag
from truelag.core import table_schemas as tables
from truelag.core.units import MISSING

PEERS = Path(__file__).with_name("peers.py")
IPV6 = "<General><Transport>udp6</Transport></General>"


@pytest.fixture
def wireshark():
    if not all(map(shutil.which, ("tshark", "dumpcap", "editcap"))):
        pytest.skip("needs Debian's tshark")


def writers_of(run):
    """Return the GUID and description of each writer that has samples, by topic or else by GUID."""
    writers = run.info["feed"]["writers"]
    return {one["topic"] or guid: (guid, one) for guid, one in writers.items() if one["samples"]}


def assert_same_as_tshark(run, path):
    theirs = tshark_samples(path)
    assert theirs
    for guid, samples in theirs.items():
        ours = run.tables[tables.SAMPLES + guid][["seq", "received_ns", "published_ns"]].tolist()
        found = {seq: tuple(times) for seq, *times in ours}
        if found != samples:  # Cyclone may resend a lost sample in fragments, which tshark does not put together
            resent = tshark_fragmented(path, guid)
            assert resent <= set(found)
            found, samples = ({seq: side[seq] for seq in side.keys() - resent} for side in (found, samples))
        assert found == samples


@pytest.fixture
def exchange(wireshark, namespace, start, ros_python, tmp_path):
    """Return a function that captures a vendor's traffic at its subscriber, and returns the file and the truth."""

    def exchange(vendor, interface="cable", config="", loses=False):
        addresses = (["fd00::1/64"], ["fd00::2/64"]) if config == IPV6 else (["10.0.0.1/24"], ["10.0.0.2/24"])
        publisher, path = namespace.neighbour(*addresses), tmp_path / "capture.pcapng"
        for host in (namespace, publisher):
            while "tentative" in host.run("ip address"):
                time.sleep(0.1)
            host.run("ip route add 224.0.0.0/4 dev cable")
        if loses:  # every 37th large frame, after fragmentation
            chain = "add chain netdev t out { type filter hook egress device cable priority 0; }"
            rule = "add rule netdev t out meta length > 1000 numgen inc mod 37 == 9 drop"
            publisher.run(f"nft 'add table netdev t; {chain}; {rule}'")
        capture = start(*namespace.prefix, "dumpcap", "-q", "-B", "64", "-i", interface, "-w", path).process
        while "File:" not in (line := capture.stderr.readline()):
            assert line
        peer = ("env", f"CYCLONEDDS_URI={config}", "FASTDDS_BUILTIN_TRANSPORTS=UDPv4", ros_python, PEERS, vendor)
        start(*namespace.prefix, *peer, "subscribe")
        done = subprocess.run([*publisher.prefix, *peer, "publish"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        publisher.run(f"bash -c 'echo the last packet > /dev/udp/{addresses[0][0].partition('/')[0]}/9'")
        while b"the last packet" not in path.read_bytes():
            time.sleep(0.1)
        capture.send_signal(signal.SIGINT)
        capture.wait()
        return path, json.loads(done.stdout)

    return exchange


@pytest.mark.parametrize(("interface", "config"), [("cable", ""), ("any", IPV6)], ids=["IPv4", "IPv6-cooked"])
def test_cyclone_s_samples_are_each_found_once_through_loss_fragments_and_disposals(exchange, interface, config):
    path, truth = exchange("cyclone", interface, config, loses=True)
    run = truelag.load(path)
    writers, feed = writers_of(run), run.info["feed"]
    assert set(writers) == set(truth)
    for topic, (guid, writer) in writers.items():
        samples = np.sort(run.tables[tables.SAMPLES + guid], order="seq")
        assert samples["published_ns"].tolist() == truth[topic]
        assert np.all(samples["received_ns"] > samples["published_ns"])
        assert np.all(samples["stamp_ns"] == MISSING)
        facts = [writer[key] for key in ("type", "vendor", "domain", "is_reliable", "is_acknowledged", "is_local")]
        assert facts == ["Text", "Cyclone DDS", 7, True, True, False if interface == "any" else None]
    notices = run.tables[tables.NOTICES + writers["small"][0]]
    assert notices["first_seq"][notices["kind"] == tables.NO_DATA].tolist()[:4] == [7, 18, 29, 40]
    assert tables.REQUESTED in run.tables[tables.NOTICES + writers["large"][0]]["kind"]
    assert {one["topic"] for one in feed["readers"].values()} == set(truth)
    assert (feed["malformed"], feed["cut_short"], feed["counts_drops"]) == (0, 0, True)
    assert feed["incomplete"] > 0
    assert_same_as_tshark(run, path)


def test_fast_dds_s_header_stamps_are_found_with_and_without_discovery(exchange, tmp_path):
    path, truth = exchange("fastdds")
    run, late = truelag.load(path), tmp_path / "late.pcapng"
    is_discovery = 'rtps.sm.wrEntityId == 0x000003c2 || frame contains "rt/"'  # a first IP fragment has names too
    subprocess.run([*TSHARK, "-r", path, "-Y", f"!({is_discovery})", "-w", late], check=True, capture_output=True)
    unnamed = truelag.load(late)
    for topic, stamps in truth.items():
        guid, writer = writers_of(run)[topic]
        assert (writer["vendor"], writer["domain"], writer["layout"]) == ("Fast DDS", 7, None)
        assert [unnamed.info["feed"]["writers"][guid][key] for key in ("topic", "layout")] == [None, None]
        for one in (run, unnamed):
            samples = np.sort(one.tables[tables.SAMPLES + guid], order="seq")
            assert samples["stamp_ns"].tolist() == [stamp or MISSING for stamp in stamps]
    assert run.tables[tables.SAMPLES + writers_of(run)["rt/array"][0]]["size"][0] == 1004
    assert run.info["feed"]["malformed"] == 0
    assert_same_as_tshark(run, path)


@pytest.mark.extra
def test_samples_are_found_on_ports_that_are_registered_to_other_protocols(wireshark, tmp_path):
    rtps, path, ports = packets.Rtps(), tmp_path / "ports.pcap", (34962, 34980, 37008, 41170, 44818, 47000, 54328)
    messages = [packets.message(rtps.timestamp(packets.START_NS), rtps.data(seq + 1)) for seq in range(len(ports))]
    frames = [packets.frames(message, port=port)[0] for message, port in zip(messages, ports)]
    path.write_bytes(packets.pcap(enumerate(frames, packets.START_NS)))
    assert len(tshark_samples(path)[packets.GUID]) == len(ports)
    assert_same_as_tshark(truelag.load(path), path)


@pytest.mark.extra
@pytest.mark.parametrize("name", ["unitree_sdk_g1", "ros2_no_discovery"])
def test_real_recordings_give_what_tshark_finds(wireshark, corpus, name):
    path = corpus / f"dds/{name}.pcapng.gz"
    assert_same_as_tshark(truelag.load(path), path)


def test_unitree_s_sdk_gives_its_known_counts(corpus):
    run = truelag.load(corpus / "dds/unitree_sdk_g1.pcapng.gz")
    writers = writers_of(run)
    assert {topic: (one["samples"], one["layout"], one["named_by"]) for topic, (_, one) in writers.items()} == {
        "rt/lowstate": (3000, "unitree_hg/LowState", "discovery"),
        "rt/lowcmd": (517, "unitree_hg/LowCmd", "discovery"),
    }
    states = run.tables[tables.SAMPLES + writers["rt/lowstate"][0]]
    assert states["seq"].tolist() == list(range(1, 3001))
    assert np.median(np.diff(states["tick"])) == 4
    assert not [name for name in run.tables if name.startswith((tables.NOTICES, tables.JOINTS))]


@pytest.mark.extra
@pytest.mark.parametrize("snap_length", [262_144, 128])
def test_unitree_s_sdk_is_recognised_with_no_discovery_and_from_headers_alone(wireshark, corpus, tmp_path, snap_length):
    whole, late = corpus / "dds/unitree_sdk_g1.pcapng.gz", tmp_path / "late.pcapng"
    subprocess.run(["editcap", "-s", str(snap_length), whole, late, "1-37"], check=True, capture_output=True)
    run, expected = truelag.load(late), truelag.load(whole)
    assert {topic: one["named_by"] for topic, (_, one) in writers_of(run).items()} == dict.fromkeys(
        ("rt/lowstate", "rt/lowcmd"), "layout"
    )
    table = tables.SAMPLES + writers_of(run)["rt/lowstate"][0]
    assert np.array_equal(run.tables[table], expected.tables[table])
    assert (run.info["feed"]["cut_short"] > 3500) == (snap_length == 128)
    assert run.info["feed"]["cut_hiding"] == 0


def test_a_real_capture_with_no_names_gives_its_samples_and_its_ptp(corpus):
    run = truelag.load(corpus / "dds/ros2_no_discovery.pcapng.gz")
    guid, writer = max(writers_of(run).values(), key=lambda one: one[1]["samples"])
    assert [writer[key] for key in ("topic", "samples", "vendor", "is_reliable")] == [None, 322, "Cyclone DDS", True]
    samples = run.tables[tables.SAMPLES + guid]
    assert np.median(np.diff(samples["received_ns"])) == pytest.approx(0.5e9, rel=1e-3)
    assert np.all(samples["stamp_ns"] == MISSING)
    assert run.clock_log.details["messages"]["Sync"]["count"] > 100
