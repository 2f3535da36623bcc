"""Test the link probe on loopback. Nothing here depends on how fast the machine is."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from labs import all_gone
from overlap import overlapped, reserved_address
from scapy.contrib import stamp as scapy
from support import (
    ROOT,
    TRUELAG,
    cli_json,
    codes,
    recorded,
    reflecting,
    refusal,
    serving,
    udp_socket,
    wait_until,
)

import truelag


def probe(address, tmp_path, *options, rate=100, duration="1s", **cli_options):
    """Probe into `tmp_path / "run"`, and return the printed JSON."""
    arguments = ("--rate", rate, "--duration", duration, "-o", tmp_path / "run", *options)
    return cli_json("probe", address, *arguments, **cli_options)


def buffer_overflows():
    """Return how many UDP datagrams the kernel has dropped because a socket's receive buffer was full."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines() if line[:4] == "Udp:")
    return int(counts[names.index("RcvbufErrors")])


def planned(result):
    """Return how many probes were scheduled, whether they were sent or skipped."""
    lateness = result["streams"]["send_lateness"]
    return lateness["count"] + lateness["lost"]


class PlainReflector:
    """Implement RFC 8762 alone, with scapy's codec. `copies(seq)` says how often to answer each probe."""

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


@pytest.mark.linux
@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
@overlapped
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


@pytest.mark.linux
@overlapped
def test_a_slow_probe_fetches_each_follow_up_without_disturbing_the_count(tmp_path):
    with reflecting() as reflector:
        probe(reflector.address, tmp_path, rate=1, duration="3s")
    wire = truelag.load(tmp_path / "run")["rtt_wire"].to_pandas()
    assert set(wire.stamped) == {15}
    assert set(np.diff(wire.reflector_seq)) == {1}


@pytest.mark.linux
def test_at_10_khz_every_probe_is_accounted_for(tmp_path, start):
    address = start(*TRUELAG, "reflect", "--listen", "127.0.0.1:0").address()
    overflows = buffer_overflows()
    result = probe(address, tmp_path, rate=10_000)
    rtt, sent = result["streams"]["rtt"], result["streams"]["send_lateness"]["count"]
    assert planned(result) == 10_000
    assert rtt["count"] + rtt["lost"] == sent >= rtt["count"] > 0
    assert rtt["lost"] <= buffer_overflows() - overflows
    assert set(np.diff(truelag.load(tmp_path / "run")["send_lateness"].sent_ns)) == {100_000}


@overlapped
def test_a_poisson_probe_is_labelled_and_makes_a_profile(tmp_path):
    with reflecting() as reflector:
        result = probe(reflector.address, tmp_path, "--poisson", rate=300)
    assert result["streams"]["rtt"]["details"]["schedule"] == "poisson"
    channels = cli_json("profile", tmp_path / "run", "-o", tmp_path / "lab.json")["channels"]
    assert channels["rtt"]["p50_s"] == pytest.approx(result["streams"]["rtt"]["p50_s"], abs=1e-9)


def assert_only_user_timestamps(result):
    streams = result["streams"]
    assert set(streams["rtt_wire"]["details"]["timestamps"].values()) == {"user"}
    assert streams["rtt_wire"]["p50_s"] == streams["rtt"]["p50_s"]
    assert "user-timestamps" in codes(result["findings"])


@overlapped
def test_without_linux_the_programs_stamps_stand_in_and_the_run_says_so(tmp_path, start):
    """Both ends ask for the best timestamps, so only the portable path gives the program's own."""
    (tmp_path / "sitecustomize.py").write_text("from truelag.system import udp; udp.LINUX = False")
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}  # the sending process inherits it
    address = start(*TRUELAG, "reflect", "--listen", "127.0.0.1:0", env=environment).address()
    assert_only_user_timestamps(probe(address, tmp_path, env=environment))


@overlapped
def test_the_programs_stamps_are_used_when_they_are_asked_for(tmp_path):
    with reflecting(timestamps="user") as reflector:
        assert_only_user_timestamps(probe(reflector.address, tmp_path, "--timestamps", "user"))


@pytest.mark.parametrize("stateful", [False, True])
@overlapped
def test_against_a_plain_reflector(tmp_path, stateful):
    with serving(PlainReflector(stateful, lambda seq: {10: 0, 11: 0, 20: 3}.get(seq, 1))) as reflector:
        result = probe(reflector.address, tmp_path, rate=50)
    rtt = result["streams"]["rtt"]
    assert (rtt["lost"], rtt["duplicates"], rtt["loss_bursts"]["lengths"]) == (2, 2, {"2": 1})
    assert (rtt["lost_forward"], rtt["lost_back"]) == ((0, 2) if stateful else (None, None))
    assert 0 < rtt["min_s"] < 1
    assert result["streams"]["rtt_wire"]["details"]["timestamps"]["t3"] == "reflector"


@overlapped
def test_it_keeps_sending_when_nothing_comes_back(tmp_path):
    with serving(PlainReflector(copies=lambda seq: seq >= 2**31)) as reflector:
        result = probe(reflector.address, tmp_path, rate=50)
    assert planned(result) == 50
    assert result["streams"]["rtt"]["p50_s"] is None
    assert "no-replies" in codes(result["findings"])


@overlapped
def test_probes_with_no_reply_by_the_end_may_be_late(tmp_path):
    with serving(PlainReflector(copies=lambda seq: seq >= 2**31 or seq < 10)) as reflector:
        assert "unanswered-at-end" in codes(probe(reflector.address, tmp_path, rate=50)["findings"])


@overlapped
def test_a_key_must_match_however_its_file_was_saved(tmp_path):
    (tmp_path / "wrong").write_text("other")
    (tmp_path / "right").write_bytes("sésame\r\n".encode("utf-16"))
    with reflecting(key="sésame") as reflector:
        message = refusal("probe", reflector.address, "-o", tmp_path / "run", "--key", tmp_path / "wrong")
        result = probe(reflector.address, tmp_path, "--key", tmp_path / "right")
    assert "the same --key" in message
    assert result["streams"]["rtt"]["lost"] == 0


@overlapped
def test_an_unreachable_target_says_what_to_start_and_replaces_nothing(tmp_path):
    with reserved_address() as address:
        with reflecting(*address):
            probe(address, tmp_path, duration="0.2s")
        before = (tmp_path / "run/rtt.npy").read_bytes()
        message = refusal("probe", address, "-o", tmp_path / "run", "--force")
    assert f"On {address.host}, start `truelag reflect --listen :{address.port}`" in message
    assert (tmp_path / "run/rtt.npy").read_bytes() == before


@contextlib.contextmanager
def running_probe(tmp_path, start):
    """Start an endless probe, and yield it and its sending process once it has recorded over 50 replies."""
    with reflecting() as reflector:
        arguments = ("probe", reflector.address, "--duration", "1h", "-o", tmp_path / "run", "--json")
        program = start(*TRUELAG, *arguments, start_new_session=True)
        wait_until(lambda: recorded(tmp_path / "run") > 50)
        yield program, min(psutil.Process(program.process.pid).children(), key=psutil.Process.create_time)


@pytest.mark.posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@overlapped
def test_ctrl_c_ends_cleanly_with_results(tmp_path, start, number):
    with running_probe(tmp_path, start) as (program, _):
        os.killpg(program.process.pid, number)  # as a terminal does
        result = json.loads(program.result()[0])
    assert result["streams"]["rtt"]["count"] > 50
    assert result["streams"]["rtt"]["lost"] == 0
    assert "incomplete-run" not in codes(result["findings"])


@pytest.mark.posix
@overlapped
def test_kill_9_keeps_the_data_and_leaves_no_process(tmp_path, start):
    with running_probe(tmp_path, start) as (program, sender):
        before = recorded(tmp_path / "run")
        program.process.kill()
        program.result(status=-9)  # returns only once the sender too has closed standard error
    wait_until(lambda: all_gone([sender]))
    result = cli_json("stats", tmp_path / "run")
    assert result["streams"]["rtt"]["count"] >= before
    assert "incomplete-run" in codes(result["findings"])


@pytest.mark.posix
@overlapped
def test_a_held_up_probe_counts_what_it_did_not_send_and_blames_no_link(tmp_path, start):
    with running_probe(tmp_path, start) as (program, sender):
        sender.suspend()
        wait_until(lambda: sender.status() == psutil.STATUS_STOPPED)
        stopped = time.monotonic()
        time.sleep(1)
        before, stopped_s = recorded(tmp_path / "run"), time.monotonic() - stopped
        sender.resume()
        wait_until(lambda: recorded(tmp_path / "run") > before + 50)
        result = json.loads(program.interrupt()[0])
    assert result["streams"]["send_lateness"]["lost"] >= 100 * (stopped_s - 0.1) - 2  # up to 0.1 s late is still sent
    assert result["streams"]["rtt"]["lost"] == 0
    assert "unsent" in codes(result["findings"])
