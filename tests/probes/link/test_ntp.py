"""Test `probe ntp://` against a server that uses scapy's codec. The tests of real daemons probe chronyd too."""

import time

import numpy as np
import pytest
from overlap import overlapped
from scapy.layers.ntp import NTPHeader
from support import cli_json, codes, refusal, serving, udp_socket

import truelag
from truelag.probes.link.ntp_client import max_polite_rate


class Server:
    """Answer NTP requests. `kisses` maps a request's number to the kiss code that is sent in place of the time."""

    def __init__(self, offset_s=0.0, tick_s=1e-6, kisses=None, **fields):
        self.socket, self.requests, self.kissed_ns = udp_socket(), [], None
        self.socket.settimeout(0.05)
        self.target = f"ntp://127.0.0.1:{self.socket.getsockname()[1]}"
        self.offset_s, self.tick_s, self.kisses, self.fields = offset_s, tick_s, kisses or {}, fields

    def serve(self, stop):
        with self.socket:
            while not stop.is_set():
                try:
                    data, client = self.socket.recvfrom(1000)
                except TimeoutError:
                    continue
                now = (time.time() + self.offset_s) // self.tick_s * self.tick_s + 2_208_988_800
                reply = NTPHeader(mode=4, version=3, recv=now, sent=now, **{"precision": -19, **self.fields})
                if kiss := self.kisses.get(len(self.requests)):
                    reply = NTPHeader(mode=4, leap=3, stratum=0, ref_id=kiss, recv=0, sent=0)
                self.requests.append(NTPHeader(data))
                self.socket.sendto(bytes(reply)[:24] + data[40:48] + bytes(reply)[32:], client)
                if kiss:
                    self.kissed_ns = time.time_ns()


def probe(server, tmp_path, *options):
    with serving(server):
        return cli_json("probe", server.target, "-o", tmp_path / "run", *options)


@overlapped
def test_an_unsynchronised_server_an_hour_ahead_is_asked_once_a_second(tmp_path):
    server = Server(3600, leap=3, stratum=0)
    result = probe(server, tmp_path, "--duration", "3s")
    clock = result["streams"]["forward"]["details"]["clock"]
    assert clock["offset_low_s"] <= 3600 <= clock["offset_high_s"] < 3601
    sending = result["streams"]["send_lateness"]
    assert (sending["count"] + sending["lost"], len(server.requests)) == (3, 1 + sending["count"])  # with the handshake
    assert {(request.mode, request.version) for request in server.requests} == {(3, 4)}
    assert "clock-offset" in codes(result["findings"])


@overlapped
def test_the_bound_allows_for_the_coarse_clock_that_a_server_states(tmp_path):
    result = probe(Server(-2, tick_s=2**-6, precision=-6), tmp_path, "--duration", "2s", "--rate", 1000)
    clock = result["streams"]["forward"]["details"]["clock"]
    assert clock["offset_low_s"] <= -2 <= clock["offset_high_s"]
    assert (result["streams"]["rtt"]["details"]["rate_hz"], "rate-lowered" in codes(result["findings"])) == (16, True)


def test_a_server_outside_the_lab_is_asked_every_8_s():
    assert [max_polite_rate(host) for host in ("192.168.1.5", "fe80::1%eth0", "8.8.8.8")] == [16, 16, 1 / 8]


def planned_times_ns(tmp_path):
    """Return the planned time of each probe that was sent."""
    lateness = truelag.load(tmp_path / "run")["send_lateness"]
    return lateness.sent_ns[~lateness.lost]


@overlapped
def test_rate_slows_the_probe_and_is_no_loss(tmp_path):
    server = Server(kisses={3: b"RATE"})
    result = probe(server, tmp_path, "--duration", "6s", "--rate", 5)
    planned_ns = planned_times_ns(tmp_path)
    assert len(server.requests) == 1 + len(planned_ns)
    assert np.diff(planned_ns)[planned_ns[1:] > server.kissed_ns].min() >= 2 * 10**9
    assert (result["streams"]["rtt"]["lost"], "kiss-of-death" in codes(result["findings"])) == (0, True)
    assert truelag.load(tmp_path / "run")["rtt"].period_s is None


@overlapped
def test_deny_ends_the_probe_and_keeps_what_was_measured(tmp_path):
    server = Server(kisses={3: b"DENY"})
    result = probe(server, tmp_path, "--duration", "1h", "--rate", 2)
    assert planned_times_ns(tmp_path).max() < server.kissed_ns
    assert result["streams"]["rtt"]["count"] == len(server.requests) - 2 >= 2  # all but the handshake and the kiss
    assert "kiss-of-death" in codes(result["findings"])


@pytest.mark.parametrize("kiss", ["RSTR", "RATE"])
@overlapped
def test_a_kiss_in_place_of_the_first_answer_is_an_error(tmp_path, kiss):
    with serving(Server(kisses={0: kiss.encode()})) as server:
        assert f"kiss-of-death {kiss}" in refusal("probe", server.target, "-o", tmp_path / "run")
    assert len(server.requests) == 1


@overlapped
def test_refusals(tmp_path):
    with udp_socket() as silent:
        target = f"ntp://127.0.0.1:{silent.getsockname()[1]}"
        assert "Cannot reach an NTP server" in refusal("probe", target, "-o", tmp_path / "run")
        assert "takes no --size" in refusal("probe", target, "--size", 500, "-o", tmp_path / "run")
