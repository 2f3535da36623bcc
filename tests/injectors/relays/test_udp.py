"""Check the UDP relay with bounds that hold on a busy machine. benchmarks/emulate.py measures its accuracy."""

import json
import time

import numpy as np
import pytest
from support import TRUELAG, cli_json, codes, reflecting, refusal, serving, udp_socket, wait_until

from truelag import Profile
from truelag.injectors.relays import udp as module
from truelag.injectors.relays.udp import Relay
from truelag.system.address import Address


def relaying(target, forward, back=None, period=1000, **options):
    """Return a context that runs a relay to a socket in a thread, with these delays in seconds."""
    profile = Profile.from_delays({"forward": forward, "back": back or [0]}, period=period)
    address = Address(*target.getsockname()[:2])
    return serving(Relay(Address("127.0.0.1", 0), address, profile["forward"], back and profile["back"], **options))


def test_each_direction_gets_its_own_channel_and_each_client_its_own_replies():
    with udp_socket("::1") as target, relaying(target, [0.2], [0.05]) as relay, udp_socket() as a, udp_socket() as b:
        for client, text in ((a, b"from a"), (b, b"")):
            began = time.perf_counter()
            client.sendto(text, tuple(relay.address))
            data, sender = target.recvfrom(100)
            there = time.perf_counter()
            target.sendto(data + b"!", sender)
            assert client.recv(100) == text + b"!"
            assert there - began > 0.199
            assert time.perf_counter() - there > 0.049
    summary = relay.summary()
    assert [summary[direction]["delivered"] for direction in ("forward", "back")] == [2, 2]
    assert summary["forward"]["error"]["p50_s"] >= 0


@pytest.mark.parametrize(("start_s", "lost"), [(0, 0), (1000, 1), (2000, 0), (3000, 1)])
def test_the_recording_starts_where_asked_and_wraps(start_s, lost):
    with udp_socket() as target, relaying(target, [0, np.nan], start_ns=start_s * 10**9) as relay:
        target.sendto(b"x", tuple(relay.address))
        wait_until(lambda: relay.summary()["forward"]["received"])
    assert (relay.summary()["forward"]["lost"], relay.summary()["forward"]["delivered"]) == (lost, 1 - lost)


def test_its_memory_is_bounded_and_it_counts_what_it_drops(monkeypatch):
    monkeypatch.setattr(module, "MAX_QUEUED_BYTES", 3000)
    with udp_socket() as target, relaying(target, [500]) as relay:
        for _ in range(5):
            target.sendto(bytes(1000), tuple(relay.address))
        wait_until(lambda: relay.summary()["forward"]["received"] == 5)
    assert (relay.summary()["forward"]["dropped"], relay.summary()["in_flight"]) == (3, 2)


def test_a_probe_through_the_command_sees_the_delay_and_the_loss_of_each_direction(tmp_path, start):
    out = Profile.from_parameters({"out": {"base_s": 0.02, "loss": 0.2}})["out"]
    home = Profile.from_delays({"home": [0.01]}, period=1, origin="measured")["home"]
    Profile([out, home]).save(tmp_path / "lab.json")
    with reflecting() as reflector:
        route = ("--channel", "out", "--return-channel", "home", "--listen", "127.0.0.1:0", "--to", reflector.address)
        relay = start(*TRUELAG, "emulate", tmp_path / "lab.json", *route, "--json")
        options = ("--rate", 500, "--duration", "2s", "--emulated", "-o", tmp_path / "run")
        streams = cli_json("probe", relay.address(), *options)["streams"]
        own = json.loads(relay.interrupt()[0])
    rtt, forward, back = streams["rtt"], own["forward"], own["back"]
    assert rtt["origin"] == "emulated"
    assert [(finding["code"], finding["stream"]) for finding in own["findings"]] == [("far-rate", "back")]
    # The relay records how late it sent. Nearly half of the probes were no later than these two quantiles, and rtt_wire
    # leaves out the time that the probe and the reflector took to wake. The 2 ms cover the two calls that send.
    lateness_s = forward["error"]["p50_s"] + back["error"]["p99_s"]
    assert rtt["min_s"] >= 0.03
    assert streams["rtt_wire"]["min_s"] < 0.03 + 1.01 * lateness_s + 0.002
    assert rtt["loss_share"] == pytest.approx(0.2, abs=0.1)
    assert rtt["lost_back"] == back["lost"] == 0
    handshakes = forward["received"] - rtt["count"] - rtt["lost"]  # they cross the relay too
    assert rtt["lost"] <= forward["lost"] <= rtt["lost"] + handshakes


def test_it_warns_of_a_round_trip_used_both_ways_and_refuses_a_loop(tmp_path):
    Profile.from_delays({"rtt": [0.01]}, period=0.01, kind="round_trip").save(tmp_path / "lab.json")
    command = ("emulate", tmp_path / "lab.json", "--channel", "rtt")
    with udp_socket() as target:
        to = f"127.0.0.1:{target.getsockname()[1]}"
        both = cli_json(*command, "--return-channel", "rtt", "--listen", "127.0.0.1:0", "--to", to, "--duration", "0.1")
        itself = f"[::1]:{target.getsockname()[1]}"  # the port stays taken on 127.0.0.1, where other tests listen
        assert "the relay itself" in refusal(*command, "--listen", itself, "--to", itself)
    assert codes(both["findings"]) == {"round-trip-twice"}
