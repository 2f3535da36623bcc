"""Test ICMP echoes against scapy's codec."""

from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP, IPOption_NOP
from scapy.layers.inet6 import ICMPv6EchoReply

from truelag.probes.link.icmp_client import IcmpCodec
from truelag.wire import icmp

NUMBERS = st.integers(0, 0xFFFF)


@given(NUMBERS, NUMBERS, st.binary())
def test_a_request_is_what_scapy_builds(identifier, seq, payload):
    assert icmp.encode_request(identifier, seq, payload) == bytes(ICMP(id=identifier, seq=seq) / payload)


@given(st.binary(), st.integers(0, 40))
def test_a_reply_is_read_with_or_without_its_ip_header_and_a_request_is_none(payload, options):
    header = IP(src="10.0.0.1", dst="10.0.0.2", options=[IPOption_NOP()] * options)
    reply = ICMP(type="echo-reply") / payload
    for packet in (reply, header / reply, ICMPv6EchoReply(data=payload, cksum=0)):
        assert icmp.reply_payload(bytes(packet)) == payload
    assert icmp.reply_payload(bytes(header / ICMP() / payload)) is None


@given(st.binary(max_size=99))
def test_what_others_ping_with_is_no_reply_of_ours(data):
    assert IcmpCodec().decode_reply(data) is None
