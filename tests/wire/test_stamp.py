"""Test the STAMP format against pinned bytes, scapy's codec and RFC 8762."""

import hmac

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.contrib import stamp as scapy

from truelag.wire.stamp import Arrival, Codec, FollowUp

NOW = 1_800_000_000_500_000_000
NTP_NOW = 1_800_000_000.5 + 2_208_988_800
KEYS = st.sampled_from([None, b"key"])
NO_FOLLOW_UP = FollowUp(0, 0, 0)


def request(codec, size=256, now=NOW):
    """Return a request with sequence number 7 in session 9."""
    return codec.encode_request(7, now, 9, codec.request_tail(size))


def answer(codec, packet, now=NOW, follow_up=NO_FOLLOW_UP):
    """Return a reflector's reply to the packet, or None if it must not answer."""
    asked = codec.decode_request(packet, now)
    tail = asked and codec.reply_tail(asked, Arrival(now + 20, now + 10, 55), follow_up)
    return asked and codec.encode_reply(asked, 3, now + 10, now + 30, 64, tail)


def test_the_wire_format_is_pinned():
    codec = Codec()
    assert (
        request(codec, 116).hex()
        == (
            "00000007 eef4508080000000 3fff 0009" + "00" * 28 + "80070010" + "00" * 16 + "80f80028 544c4147" + "00" * 36
        ).replace(" ", "")
        + "8001000400000000"
    )
    assert answer(codec, request(codec, 108), follow_up=FollowUp(2, NOW, 66)).hex() == (
        "00000003 eef4508080000080 3fff 0009 eef450808000002a 00000007 eef4508080000000 3fff 0000 40 000000"
        "00070010 00000002 eef4508080000000 02000000"
        "00f80028 544c4147 02000000 18fae276b1816514 0000000000000037 0000000000000042 0000000000000000"
    ).replace(" ", "")


def test_scapy_reads_our_packets():
    codec = Codec()
    asked = scapy.STAMPSessionSenderTestUnauthenticated(request(codec))
    assert (asked.seq, asked.ssid, asked.mbz, float(asked.ts)) == (7, 9, 0, NTP_NOW)
    assert [(tlv.type, tlv.len) for tlv in asked.tlv_objects] == [(7, 16), (248, 40), (1, 144)]
    reply = scapy.STAMPSessionReflectorTestUnauthenticated(answer(codec, request(codec)))
    assert (reply.seq, reply.seq_sender, reply.ssid, reply.ttl_sender, float(reply.ts_sender)) == (3, 7, 9, 64, NTP_NOW)
    assert [int(tlv.flags) for tlv in reply.tlv_objects] == [0, 0, 0]


def test_authenticated_packets_have_the_layout_of_rfc_8762():
    codec = Codec(b"key")
    asked = request(codec)
    reply = answer(codec, asked)
    for packet in (asked, reply):
        assert packet[96:112] == hmac.digest(b"key", packet[:96], "sha256")[:16]
        assert packet[180:196] == hmac.digest(b"key", packet[:4] + packet[112:176], "sha256")[:16]
    assert (reply[48:52], reply[64:74], reply[80]) == (asked[:4], asked[16:26], 64)


@given(KEYS, st.integers(0, 300), st.integers(0, 4_200_000_000 * 10**9))
def test_stamps_survive_to_the_nanosecond_at_any_size_and_date(key, extra, now):
    codec = Codec(key)
    size = codec.smallest + extra
    packet = answer(codec, request(codec, size, now), now, FollowUp(2, now + 1, 66))
    assert len(packet) == size
    reply = codec.decode_reply(packet[: codec.full_size])
    assert reply[:6] == (3, 9, 7, now, now + 10, now + 30)
    extended = ((now + 20, now + 10, 55), (2, now + 1, 66))
    assert reply[6:8] == (extended if size >= codec.full_size else (None, None))


@pytest.mark.parametrize(("timestamps", "flags"), [("hardware", 0), ("kernel", 4), ("user", 12)])
def test_a_request_states_the_timestamps_that_it_declines(timestamps, flags):
    packet = request(Codec(timestamps=timestamps))
    asked = Codec().decode_request(packet, NOW)
    assert (packet[72], asked.wants_card, asked.wants_kernel) == (flags, timestamps == "hardware", timestamps != "user")


def test_a_reflector_may_stamp_in_ptp_format():
    packet = bytearray(answer(Codec(), request(Codec(), 44)))
    packet[4:12] = packet[16:24] = (1_800_000_000 << 32 | 123).to_bytes(8, "big")
    packet[12] |= 0x40
    assert Codec().decode_reply(bytes(packet))[3:6] == (NOW, 1_800_000_000_000_000_123, 1_800_000_000_000_000_123)


@given(KEYS, st.binary(max_size=200), st.integers(0, 256))
def test_a_reply_is_as_long_as_its_request_but_for_twamp_light_and_is_not_answered_again(key, junk, genuine):
    codec = Codec(key)
    packet = request(codec)[:genuine] + junk
    codec.decode_reply(packet)
    if reply := answer(codec, packet):
        assert len(reply) == (44 if len(packet) in (41, 42, 43) else len(packet))
        assert answer(codec, reply, NOW + 10**15) is None


def test_a_reply_from_a_reflector_without_a_clock_is_not_answered():
    ours = scapy.STAMPSessionReflectorTestUnauthenticated(answer(Codec(), request(Codec())))
    assert answer(Codec(), bytes(scapy.STAMPSessionReflectorTestUnauthenticated(ts_sender=ours.ts))) is None


@pytest.mark.parametrize("place", [0, 20, 100, 120, 150, 170, 190])
def test_with_a_key_nothing_tampered_with_is_believed(place):
    codec = Codec(b"key")
    packet = bytearray(answer(codec, request(codec)))
    packet[place] ^= 1
    reply = codec.decode_reply(bytes(packet))
    assert reply is None if place < 112 else reply.arrival is None
    assert answer(codec, request(Codec(b"other"))) is None
