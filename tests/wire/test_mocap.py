"""Test the Vicon and NatNet formats on generated, damaged and real packets."""

import contextlib
import csv
import re
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mocap import EXPOSURE_NS, natnet_frame, server_info, vicon_frame

import truelag
from truelag.wire import natnet, vicon

NAMES = st.text(max_size=15)


@given(
    st.integers(1, 2**32),
    st.sampled_from([0, 10_000_000, 4_000_000]),
    st.dictionaries(NAMES, st.integers(0, 10**9)),
    st.dictionaries(NAMES, st.booleans()),
)
def test_a_vicon_frame_reads_back(number, period_ns, stages_ns, seen):
    frame = vicon.Frame(number, period_ns, stages_ns, seen)
    packet = vicon.encode_frame(frame, {})
    assert vicon.payload_length(packet[:8]) == len(packet) - 8
    assert vicon.Decoder().take(packet[8:]) == frame


def test_what_a_vicon_server_leaves_out_as_unchanged_is_kept():
    decoder = vicon.Decoder()
    whole = decoder.take(vicon_frame(7)[8:])
    kept = [block for block in vicon.blocks(vicon_frame(8, hidden=True)[8:]) if block[0] in (5, 9)]
    contents = (vicon.CONTENTS, struct.pack("<7I", 1, 5, 1, 3, 1, 2, 26))
    assert decoder.take(vicon.packet([contents, (777, b"new"), *kept])[8:]) == whole._replace(
        number=8, seen={"g1": True, "wand": False}
    )


def test_unchanged_poses_and_latencies_outlast_a_packet_with_no_frame():
    decoder = vicon.Decoder()
    whole = decoder.take(vicon_frame(7, hidden=True)[8:])
    assert decoder.take(vicon.packet([(vicon.PING, bytes(8))])[8:]) is None
    number = (vicon.FRAME_INFO, struct.pack("<I", 7))
    contents = (vicon.CONTENTS, vicon.encode_contents({vicon.FRAME_INFO: 1}, [vicon.LATENCY, vicon.SEGMENTS]))
    assert contents[1] == struct.pack("<6I", 1, 5, 1, 2, 9, 26)
    assert decoder.take(vicon.packet([contents, number])[8:]) == whole._replace(number=8)
    assert decoder.take(vicon.packet([number])[8:])[2:] == ({}, {"g1": False, "wand": False})


def test_our_requests_are_those_of_vicon_s_client(corpus):
    with open(corpus / "mocap/vicon_sdk_client/client_packets.csv") as file:
        sent = [bytes.fromhex(row["hex"]) for row in csv.DictReader(file)]
    assert vicon.request_push() in sent
    decoder = vicon.Decoder()
    decoder.take(sent[2][8:])
    assert vicon.offer(decoder.offered) == sent[2]
    assert decoder.offered - {23, 39} == vicon.NEEDED  # the timecode and the frame rates are of no use to us


@given(st.sampled_from([(3, 0), (3, 1), (4, 0), (4, 1), (4, 2)]), st.integers(0, 2**31 - 1), st.integers(10**9, 10**16))
def test_a_natnet_frame_of_each_version_reads_back(version, number, exposure_ns):
    server = natnet.decode_server(natnet.split(server_info(version, True))[1])
    frame = natnet.decode_frame(natnet.split(natnet_frame(number, version, exposure_ns))[1], server)
    assert (server.name, frame.number) == ("Motive", number)
    assert (frame.exposure_ns, frame.transmit_ns) == pytest.approx((exposure_ns, exposure_ns + EXPOSURE_NS), abs=310)


@given(st.integers(0, 10**4), st.binary(max_size=12), st.booleans())
def test_damage_anywhere_raises_value_error_or_nothing(at, junk, cut):
    server = natnet.decode_server(natnet.split(server_info((4, 1), True))[1])
    readers = {
        vicon_frame(5)[8:]: vicon.Decoder().take,
        struct.pack("<IBBH72x", 5, 1, 0, 72): vicon.udp_frame_number,
        natnet_frame(5, (4, 1), 10**12): lambda data: natnet.decode_frame(natnet.split(data, whole=False)[1], server),
        server_info((3, 0), False)[4:]: natnet.decode_server,
    }
    for whole, read in readers.items():
        assert read(whole)
        with contextlib.suppress(ValueError):
            read(whole[: at % len(whole)] + junk + (b"" if cut else whole[at % len(whole) + len(junk) :]))


@pytest.mark.parametrize(("name", "number"), [("1.5.0", 92881), ("1.7.2", 411213), ("1.9.0", 11823217)])
def test_real_frames_of_natnet_2(corpus, name, number):
    folder = corpus / "mocap/natnet2"
    info, *frames = (natnet.split(path.read_bytes())[1] for path in sorted(folder.glob(f"*{name}*")))
    server = natnet.decode_server(info)
    assert (server.version[0], server.ticks_per_s) == (2, 0)
    assert [natnet.decode_frame(frame, server) for frame in frames] == [natnet.Frame(number), natnet.Frame(number + 1)]


def test_real_packets_of_natnet_3(corpus):
    packets = {path.name.partition("_v3")[0]: path.read_bytes() for path in (corpus / "mocap/natnet3").glob("*.bin")}
    payloads = {name: natnet.split(packet)[1] for name, packet in packets.items()}
    server = natnet.decode_server(payloads["serverinfo_packet"])
    assert (server.name, server.version[0]) == ("Motive", 3)
    assert natnet.split(natnet.connect())[0] == natnet.split(packets["connect_packet"])[0]
    assert natnet.echo_request(natnet.decode_echo(payloads["echoresponse_packet"])[0]) == packets["echorequest_packet"]
    for name in ("mocapframe_packet", "mocapframe_packet_occluded"):
        frame = natnet.decode_frame(payloads[name], server)
        assert 5e6 < frame.transmit_ns - frame.exposure_ns < 6e6


def test_each_real_frame_is_as_late_as_motive_s_own_client_prints(corpus):
    folder = corpus / "mocap/natnet3"
    run, printed = truelag.load(folder / "traffic.pcapng"), (folder / "SampleClient_output.txt").read_text("latin-1")
    (stream,) = (one for one in run.values() if one.details.get("covers") == "exposure_to_transmit")
    with open(folder / "frames_decoded.csv") as file:
        numbers = [int(row["frame"]) for row in csv.DictReader(file)]
    assert run["frames"].column("frame").tolist() == numbers
    theirs = {int(at): float(ms) for at, ms in re.findall(r"(?s)FrameID : (\d+).*?System latency : ([\d.]+)", printed)}
    ours = {at: ns / 1e6 for at, ns in zip(numbers, stream.delay_ns) if at in theirs}
    assert len(ours) > 200
    assert ours == pytest.approx({at: theirs[at] for at in ours}, abs=0.0051)
