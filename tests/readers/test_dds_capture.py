"""Check how a capture of DDS is read: its containers, its drops, pipes, damage, and other protocols beside it."""

import gzip
import json
import os
import signal
import struct
import subprocess
import tracemalloc

import lz4.frame
import numpy as np
import pytest
import rtps_packets as packets
import seeds
from chains import Marks, program
from hypothesis import given
from hypothesis import strategies as st
from rtps_packets import GUID, SECOND, START_NS, Pcapng, Rtps, frames, message, pcap, steady_frames
from support import TRUELAG, cli_json, codes, refusal

import truelag
from truelag.core import table_schemas as tables
from truelag.derive.dds.unitree_joining import joined, robots_of
from truelag.readers.capture import reader
from truelag.readers.capture.file import CaptureFile
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.wire import natnet

SAMPLES = tables.SAMPLES + GUID
FRAMES = list(steady_frames(200))


def pcapng(timed_frames, order="<"):
    blocks = Pcapng(order)
    return blocks.section() + blocks.interface() + b"".join(blocks.packet(*one) for one in timed_frames)


def frames_of(data):
    """Return the times and frames of a capture of raw IP, with Ethernet's header."""
    return [(time_ns, b"\2dest_\2from_\x08\0" + frame) for time_ns, _, frame in CaptureFile(iter([data]), "")]


@given(st.sampled_from([pcap, pcapng]), st.sampled_from("<>"), st.integers(1, 300))
def test_every_container_gives_its_frames_however_its_bytes_arrive(container, order, size):
    data = container(FRAMES[:9], order)
    capture = CaptureFile((data[at : at + size] for at in range(0, len(data), size)), "capture")
    assert [(time_ns, frame) for time_ns, _, frame in capture] == FRAMES[:9]
    assert (capture.damaged, capture.counts_drops) == (0, False)


def test_each_section_and_interface_of_pcapng_has_its_own_order_link_and_unit():
    little, big = Pcapng(), Pcapng(">")
    blocks = [little.section(), little.interface(options=()), little.interface(101, {9: b"\x8a", 14: 100})]
    blocks += [little.packet(7, b"a", options={1: b"note"}), little.block(4, b"names"), little.packet(512, b"b", 1)]
    blocks += [big.section(), big.interface(113), big.packet(9, b"c")]
    expected = [(7000, 1, b"a"), (100 * SECOND + SECOND // 2, 101, b"b"), (9, 113, b"c")]
    assert list(CaptureFile(iter(blocks), "capture")) == expected


def test_the_capture_s_own_drops_are_counted_once_where_they_happened(write):
    blocks, times = Pcapng(), [time_ns for time_ns, _ in FRAMES]
    parts = [blocks.packet(*one, options={4: 3 * (index == 50)}) for index, one in enumerate(FRAMES)]
    parts.insert(101, blocks.statistics({5: 4}))
    run = truelag.load(write(blocks.section() + blocks.interface() + b"".join(parts) + blocks.statistics({5: 4, 7: 2})))
    expected = [(times[50], times[49], 3), (times[100], times[0], 1), (times[-1], times[100], 2)]
    assert run.tables[tables.CAPTURE_DROPS].tolist() == expected
    assert run.info["feed"]["counts_drops"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("container", [pcap, pcapng])
def test_a_capture_that_is_cut_off_is_read_as_far_as_it_goes(write, container, pack):
    data = pack(container(steady_frames(2000)))
    whole, cut = (truelag.load(write(one)) for one in (data, data[:-90]))
    assert (len(whole["rt/chatter"]), codes(whole.notes), codes(cut.notes)) == (2000, set(), {"truncated-file"})
    assert 1900 < len(cut.tables[SAMPLES]) < 2000
    assert np.array_equal(cut.tables[SAMPLES], whole.tables[SAMPLES][: len(cut.tables[SAMPLES])])


@pytest.mark.parametrize("pack", [bytes, lz4.frame.compress], ids=["plain", "lz4"])
@pytest.mark.parametrize("container", [pcap, pcapng])
def test_rotated_files_that_cat_joined_are_one_capture(write, container, pack):
    run = truelag.load(write(b"".join(pack(container(FRAMES[at : at + 70])) for at in (0, 70, 140, 210))))
    assert (len(run["rt/chatter"]), run["rt/chatter"].lost.sum(), codes(run.notes)) == (200, 0, set())


def test_a_unitree_with_no_announcement_keeps_its_name_when_its_values_go_wild(write):
    captured = steady_frames(600, lambda seq: packets.unitree_state(2 * seq, 0.25 if seq < 100 else np.nan), topic=None)
    assert len(truelag.load(write(pcap(captured)))["rt/lowstate"]) == 600


def test_neither_memory_nor_a_copy_grows_with_payloads(write, monkeypatch):
    noise = np.random.default_rng(0).bytes(1000)
    data = pcap(steady_frames(600, lambda seq: bytes(59_000) + noise))
    paths = write(data, "plain"), write(gzip.compress(data, 1), "packed")
    truelag.load(write(pcap(FRAMES)))  # for its imports
    monkeypatch.setattr("tempfile.tempdir", os.devnull)
    tracemalloc.start()
    counts = [len(truelag.load(path)["rt/chatter"]) for path in paths]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counts == [600, 600]
    assert peak < len(data) / 1.5


@pytest.mark.posix
@pytest.mark.parametrize("writer_exits", [True, False])
def test_ctrl_c_ends_a_piped_capture_and_gives_its_results(writer_exits):
    data = pcap(steady_frames(2000))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*TRUELAG, "stats", "-", "--json"], bufsize=0, **pipes) as process:
        process.stdin.write(data[:-1000])  # more than a pipe holds, so this returns once truelag is reading
        process.send_signal(signal.SIGINT)
        if writer_exits:
            output, errors = process.communicate(data[-1000:])
        else:
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1)
            process.send_signal(signal.SIGINT)
            output, errors = process.stdout.read(), process.stderr.read()
    assert (process.returncode, errors) == (0, b"")
    count = json.loads(output)["streams"]["rt/chatter"]["count"]
    assert count == 2000 if writer_exits else 1400 < count < 2000


def test_malformed_packets_and_writers_beyond_the_limit_are_reported(write, monkeypatch):
    monkeypatch.setattr("truelag.wire.rtps.discovery.MAX_ENTITIES", 1)
    extra = message(Rtps().data(1)[:-4]), message(Rtps().data(1), prefix=packets.OTHER_PREFIX)
    run = truelag.load(write(pcap(FRAMES + [(FRAMES[-1][0], *frames(one)) for one in extra])))
    assert codes(run.notes) == {"junk", "not-recorded"}


def test_joints_are_read_only_on_request(write):
    path = write(pcap(steady_frames(50, packets.unitree_state, topic=None)))
    assert tables.JOINTS + GUID not in truelag.load(path).tables
    source = Source(str(path))
    assert (
        reader.read(source, Options(), keep_joints=True).tables[tables.JOINTS + GUID]["q34"].tolist() == [250_000] * 50
    )
    source.close()


@pytest.mark.parametrize(
    ("captured", "expected"),
    [
        ([], "among its 0 frames"),
        (FRAMES[:1], "rt/chatter had a writer, but no sample"),
        ([(START_NS, *frames(message(Rtps().submessage(0x30, bytes(40)))))], "encrypted"),
        (list(steady_frames(5, packets.unitree_state))[1::2], "fragment"),
        ([(time_ns, frame[:96]) for time_ns, frame in FRAMES], "-s 0"),
        ([(START_NS, *frames(message(Rtps().data(1)[:-4])))], "1 RTPS packet could not be read"),
    ],
    ids=["empty", "discovery", "encrypted", "first fragments", "headers", "malformed"],
)
def test_a_capture_with_no_samples_says_what_it_cannot_see(write, captured, expected):
    path = write(pcap(captured), "robot.pcap")
    line = refusal("stats", path)
    assert str(path) in line
    assert expected in line


@pytest.mark.parametrize("index", range(4), ids=["PTP", "NTP", "NatNet", "STAMP"])
def test_another_protocol_gives_beside_dds_what_it_gives_alone(write, index):
    others = frames_of(seeds.captures()[2 * index])
    dds = [(time_ns - START_NS + others[0][0], frame) for time_ns, frame in FRAMES]
    alone, both = (truelag.load(write(pcap(sorted(one, key=lambda frame: frame[0])))) for one in (others, others + dds))
    assert list(both) == [*alone, *truelag.load(write(pcap(dds)))]
    assert len(both["rt/chatter"]) == 200
    for name, stream in alone.items():
        assert np.array_equal(both[name].records, stream.records)
    if alone.clock_log:
        assert both.clock_log.details["messages"] == alone.clock_log.details["messages"]
        assert [one.samples for one in both.clock_log.tracks.values()] == [
            one.samples for one in alone.clock_log.tracks.values()
        ]
    path = write(pcap(sorted(others + dds, key=lambda frame: frame[0])))
    assert len(truelag.load(path, end="100ms")["rt/chatter"]) == pytest.approx(50, abs=3)
    assert len(truelag.load(path, start="300ms")["rt/chatter"]) == pytest.approx(50, abs=3)
    assert "rt/chatter" in cli_json("stats", path)["streams"]


@pytest.mark.parametrize("index", [2, 3], ids=["NatNet", "STAMP"])
def test_a_robot_beside_another_protocol_takes_a_floor_and_marks_as_it_does_alone(write, index):
    robot, others = list(packets.robot_frames(3000)), frames_of(seeds.captures()[2 * index])
    others = [(time_ns - others[0][0] + START_NS, frame) for time_ns, frame in others]
    paths = write(pcap(robot), "alone"), write(pcap(sorted(robot + others, key=lambda frame: frame[0])), "both")
    ticks = np.arange(20, 6000, 20)
    marks = program("policy", wall_ahead_ns=START_NS - SECOND, observed=Marks(SECOND + ticks * 10**6 + 500_000, ticks))
    alone, both = (joined([truelag.load(path, floor="1ms"), marks])[0] for path in paths)
    assert set(both) == {*alone, *truelag.load(write(pcap(others)))}
    assert robots_of(both)["robot"]["steps_by"] == "marks"
    assert all(np.array_equal(both[name].records, stream.records) for name, stream in alone.items())


def test_natnet_frames_in_ip_fragments_have_their_timestamps(write):
    server = struct.pack("<256s4B4BQH?4B", b"Motive", 3, 0, 0, 0, 4, 0, 0, 0, SECOND, 1511, True, 239, 255, 42, 99)
    captured = [(START_NS, *frames(natnet.message(natnet.SERVER_INFO, server), port=natnet.COMMAND_PORT))]
    for number in range(1, 101):
        stamps = struct.pack("<3Q", *(number * 10**7 + step for step in (0, 10**6, 4 * 10**6)))
        frame = natnet.message(natnet.FRAME, struct.pack("<i", number) + bytes(4000) + stamps + bytes(6))
        parts = frames(frame, identification=number, port=natnet.DATA_PORT)
        captured += [(START_NS + number * 10**7, part) for part in parts]
    run = truelag.load(write(pcap(captured)))
    (stream,) = (one for one in run.values() if one.details.get("covers") == "exposure_to_transmit")
    assert (stream.delay_ns.tolist(), codes(run.notes)) == ([4 * 10**6] * 100, set())
    filtered = truelag.load(write(pcap([captured[0], *captured[1::3]])))  # as by `udp port 1511`
    assert (filtered["frames"].column("frame").tolist(), codes(filtered.notes)) == (
        list(range(1, 101)),
        {"not-recorded"},
    )
