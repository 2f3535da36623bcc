"""The probe on loopback. Nothing here depends on how fast the machine is."""

import json
import os
import signal
import sys
import time

import numpy as np
import psutil
import pytest
from scapy.contrib import stamp as scapy
from support import TRUELAG, cli_json, codes, recorded, reflecting, refusal, serving, udp_socket, wait_until

import truelag
from truelag.system import udp

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def probe(address, tmp_path, *options, rate=100, duration="1s"):
    return cli_json("probe", address, "--rate", rate, "--duration", duration, "-o", tmp_path / "run", *options)


def planned(result):
    lateness = result["streams"]["send_lateness"]
    return lateness["count"] + lateness["lost"]


class PlainReflector:
    """RFC 8762 and no more, in scapy's codec. `copies` says how often to answer each probe."""

    def __init__(self, stateful=False, copies=lambda seq: 1):
        self.socket, self.stateful, self.copies, self.count = udp_socket(), stateful, copies, 0
        self.address = f"127.0.0.1:{self.socket.getsockname()[1]}"
        self.socket.settimeout(0.05)

    def serve(self, stop):
        with self.socket:
            while not stop.is_set():
                try:
                    data, client = self.socket.recvfrom(65535)
                except TimeoutError:
                    continue
                received = time.time() + 2_208_988_800 + 5000  # its clock is far off
                asked = scapy.STAMPSessionSenderTestUnauthenticated(data[:44])
                seq, self.count = self.count if self.stateful else asked.seq, self.count + 1
                fields = {"ssid": 0, "seq_sender": asked.seq, "ts_sender": asked.ts, "ts_rx": received}
                reply = scapy.STAMPSessionReflectorTestUnauthenticated(seq=seq, ts=received + 1e-5, **fields)
                for _ in range(self.copies(asked.seq)):
                    self.socket.sendto(bytes(reply) + data[44:], client)


@linux
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_kernel_stamps_at_all_four_points_lie_inside_the_programs(tmp_path, host):
    with reflecting(host) as reflector:
        result = probe(reflector.address, tmp_path, "--size", 1200)
    assert planned(result) == 100
    assert result["streams"]["rtt"]["lost"] == 0
    assert set(result["streams"]["rtt_wire"]["details"]["timestamps"].values()) == {"kernel"}
    run = truelag.load(tmp_path / "run")
    program, wire = run["rtt"].to_pandas(), run["rtt_wire"].to_pandas()
    assert (wire.stamped == 15).mean() > 0.9
    assert ((wire.delay_s > 0) & (wire.delay_s <= program.delay_s)).all()
    order = [program.t1_ns, wire.t1_ns, wire.t2_ns, program.t2_ns, program.t3_ns, wire.t3_ns, wire.t4_ns, program.t4_ns]
    assert (np.median(np.diff(order, axis=0), axis=1) > 0).all()
    assert (run["rtt"].size_bytes, run.info["complete"]) == (1200, True)


@linux
def test_a_slow_probe_fetches_each_follow_up_without_disturbing_the_count(tmp_path):
    with reflecting() as reflector:
        probe(reflector.address, tmp_path, rate=1, duration="3s")
    wire = truelag.load(tmp_path / "run")["rtt_wire"].to_pandas()
    assert set(wire.stamped) == {15}
    assert set(np.diff(wire.reflector_seq)) == {1}


def test_at_10_khz_every_probe_is_accounted_for(tmp_path, start):
    address = start(*TRUELAG, "reflect", "--listen", "127.0.0.1:0").address()
    result = probe(address, tmp_path, rate=10_000)
    rtt, sent = result["streams"]["rtt"], result["streams"]["send_lateness"]["count"]
    assert planned(result) == 10_000
    assert rtt["count"] + rtt["lost"] == sent >= rtt["count"] > 1000
    assert set(np.diff(truelag.load(tmp_path / "run")["send_lateness"].sent_ns)) == {100_000}


def test_a_poisson_probe_is_labelled_and_makes_a_profile(tmp_path):
    with reflecting() as reflector:
        result = probe(reflector.address, tmp_path, "--poisson", rate=300)
    assert result["streams"]["rtt"]["details"]["schedule"] == "poisson"
    channels = cli_json("profile", tmp_path / "run", "-o", tmp_path / "lab.json")["channels"]
    assert channels["rtt"]["p50_s"] == pytest.approx(result["streams"]["rtt"]["p50_s"], abs=1e-9)


def test_without_linux_the_programs_stamps_stand_in_and_the_run_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(udp, "LINUX", False)
    with reflecting() as reflector:
        result = probe(reflector.address, tmp_path, "--timestamps", "user")
    streams = result["streams"]
    assert set(streams["rtt_wire"]["details"]["timestamps"].values()) == {"user"}
    assert streams["rtt_wire"]["p50_s"] == streams["rtt"]["p50_s"]
    assert "user-timestamps" in codes(result["findings"])


@pytest.mark.parametrize("stateful", [False, True])
def test_against_a_plain_reflector(tmp_path, stateful):
    with serving(PlainReflector(stateful, lambda seq: {10: 0, 11: 0, 20: 3}.get(seq, 1))) as reflector:
        result = probe(reflector.address, tmp_path, rate=50)
    rtt = result["streams"]["rtt"]
    assert (rtt["lost"], rtt["duplicates"], rtt["loss_bursts"]["lengths"]) == (2, 2, {"2": 1})
    assert (rtt["lost_forward"], rtt["lost_back"]) == ((0, 2) if stateful else (None, None))
    assert 0 < rtt["min_s"] < 1
    assert result["streams"]["rtt_wire"]["details"]["timestamps"]["t3"] == "reflector"


def test_it_keeps_sending_when_nothing_comes_back(tmp_path):
    with serving(PlainReflector(copies=lambda seq: seq >= 2**31)) as reflector:
        result = probe(reflector.address, tmp_path, rate=50)
    assert planned(result) == 50
    assert result["streams"]["rtt"]["p50_s"] is None
    assert "no-replies" in codes(result["findings"])


def test_probes_with_no_reply_by_the_end_may_be_late(tmp_path):
    with serving(PlainReflector(copies=lambda seq: seq >= 2**31 or seq < 10)) as reflector:
        assert "unanswered-at-end" in codes(probe(reflector.address, tmp_path, rate=50)["findings"])


def test_a_key_must_match_however_its_file_was_saved(tmp_path, write):
    with reflecting(key="sésame") as reflector:
        message = refusal("probe", reflector.address, "-o", tmp_path / "run", "--key", write("other"))
        result = probe(reflector.address, tmp_path, "--key", write("sésame\r\n", encoding="utf-16"))
    assert "the same --key" in message
    assert result["streams"]["rtt"]["lost"] == 0


def test_an_unreachable_target_says_what_to_start_and_replaces_nothing(tmp_path):
    with reflecting() as reflector:
        probe(reflector.address, tmp_path, duration="0.2s")
    before = (tmp_path / "run/rtt.npy").read_bytes()
    message = refusal("probe", reflector.address, "-o", tmp_path / "run", "--force")
    assert f"On 127.0.0.1, start `truelag reflect --listen :{reflector.address.port}`" in message
    assert (tmp_path / "run/rtt.npy").read_bytes() == before


@pytest.fixture
def endless(tmp_path, start):
    """A probe that is well under way."""
    with reflecting() as reflector:
        arguments = ("probe", reflector.address, "--duration", "1h", "-o", tmp_path / "run", "--json")
        program = start(*TRUELAG, *arguments, start_new_session=True)
        wait_until(lambda: recorded(tmp_path / "run") > 50)
        yield program


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_cleanly_with_results(endless, number):
    os.killpg(endless.process.pid, number)  # as a terminal does
    result = json.loads(endless.result()[0])
    assert result["streams"]["rtt"]["count"] > 50
    assert result["streams"]["rtt"]["lost"] == 0
    assert "incomplete-run" not in codes(result["findings"])


def test_kill_9_keeps_the_data_and_leaves_no_process(endless, tmp_path):
    (child,) = psutil.Process(endless.process.pid).children()
    before = recorded(tmp_path / "run")
    endless.process.kill()
    endless.result(status=-9)  # returns only once the child too has closed the pipes
    wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    result = cli_json("stats", tmp_path / "run")
    assert result["streams"]["rtt"]["count"] >= before
    assert "incomplete-run" in codes(result["findings"])


def test_a_held_up_probe_counts_what_it_did_not_send_and_blames_no_link(endless, tmp_path):
    (child,) = psutil.Process(endless.process.pid).children()
    child.suspend()
    time.sleep(1)
    before = recorded(tmp_path / "run")
    child.resume()
    wait_until(lambda: recorded(tmp_path / "run") > before + 50)
    result = json.loads(endless.interrupt()[0])
    assert result["streams"]["send_lateness"]["lost"] >= 80
    assert result["streams"]["rtt"]["lost"] == 0
    assert "unsent" in codes(result["findings"])
