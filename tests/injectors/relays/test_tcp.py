"""Check the TCP relay. Delays are bounded only from below, or by timeouts far longer than any machine's pauses."""

import contextlib
import json
import os
import socket
import threading
import time

import numpy as np
import pytest
from support import TRUELAG, codes, refusal, serving, wait_until

from truelag import Profile
from truelag.injectors.relays import tcp
from truelag.injectors.relays.tcp import TcpRelay
from truelag.system.address import Address


@contextlib.contextmanager
def connected(forward, back=None, period=1000):
    """Yield a client socket, its peer at the target, and the relay between them, with these delays in seconds."""
    profile = Profile.from_delays({"forward": forward, "back": back or [0]}, period=period)
    with socket.create_server(("127.0.0.1", 0)) as server:
        relay = TcpRelay(Address("127.0.0.1", 0), Address(*server.getsockname()), profile["forward"], profile["back"])
        with serving(relay), socket.create_connection(relay.address, 60) as client, server.accept()[0] as peer:
            peer.settimeout(60)
            yield client, peer, relay


def test_each_direction_has_its_delay_and_a_half_close_is_passed_on():
    with connected([0.2], [0.05]) as (client, peer, relay):
        began = time.perf_counter()
        client.sendall(b"question")
        client.shutdown(socket.SHUT_WR)
        assert peer.makefile("rb").read() == b"question"
        there = time.perf_counter()
        peer.sendall(b"answer")
        assert client.recv(100) == b"answer"
        assert (there - began > 0.199, time.perf_counter() - there > 0.049) == (True, True)
        wait_until(lambda: relay.summary()["back"]["delivered"])
    assert [relay.summary()[direction]["received"] for direction in ("forward", "back")] == [1, 1]


def test_every_byte_comes_in_order_through_jitter_loss_and_a_small_window(monkeypatch):
    monkeypatch.setattr(tcp, "WINDOW_BYTES", 200_000)
    random, data = np.random.default_rng(0), os.urandom(3_000_000)
    delays = [np.nan, *np.where(random.random(1000) < 0.2, np.nan, random.uniform(0, 0.02, 1000))]
    with connected(delays, period=0.001) as (client, peer, relay):
        threading.Thread(target=lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR))).start()
        assert peer.makefile("rb").read() == data
    assert relay.summary()["forward"]["lost"] > 0


def test_a_loss_waits_for_a_timeout_that_doubles():
    with connected([np.nan] * 5 + [0] * 1000, period=0.1) as (client, peer, _):
        began = time.perf_counter()
        client.sendall(b"x")
        assert peer.recv(1) == b"x"
        assert time.perf_counter() - began > 0.2 + 0.4


def test_a_later_segment_that_gets_through_triggers_a_fast_retransmit(monkeypatch):
    monkeypatch.setattr(tcp, "_FIRST_TIMEOUT_NS", 500 * 10**9)
    with connected([np.nan] + [0.05] * 10_000, period=0.1) as (client, peer, relay):
        client.sendall(b"a")
        wait_until(lambda: relay.summary()["forward"]["lost"])
        time.sleep(0.1)
        began = time.perf_counter()
        client.sendall(b"b")
        assert peer.makefile("rb").read(2) == b"ab"
        assert time.perf_counter() - began > 0.099


@pytest.fixture
def lab(tmp_path):
    """Return the start of an `emulate` command, for a channel with jitter and loss."""
    Profile.from_parameters({"out": {"base_s": 0.03, "jitter_s": 0.01, "loss": 0.1}}).save(tmp_path / "lab.json")
    return ("emulate", tmp_path / "lab.json", "--channel", "out")


@pytest.mark.parametrize("pattern", [("PUSH", "PULL"), ("DEALER", "ROUTER"), ("PUB", "SUB")])
def test_real_zeromq_through_the_command(extra, lab, start, pattern):
    zmq = extra("zmq")
    with zmq.Context() as context, context.socket(zmq.XPUB if "PUB" in pattern else getattr(zmq, pattern[0])) as sender:
        receiver = context.socket(getattr(zmq, pattern[1]))
        sender.linger, receiver.linger, sender.rcvtimeo, receiver.rcvtimeo = 0, 0, 60_000, 60_000
        port = receiver.bind_to_random_port("tcp://127.0.0.1")
        relay = start(*TRUELAG, *lab, "--listen", "zmq://127.0.0.1:0", "--to", f"tcp://127.0.0.1:{port}", "--json")
        sender.connect(f"tcp://{relay.address()}")
        if "PUB" in pattern:
            receiver.subscribe(b"")
            wait_until(lambda: receiver.poll(0) or sender.poll(0))
        for count in range(50):
            sender.send_multipart([b"%d" % count, b"%f" % time.perf_counter(), bytes(100_000 * (count == 7))])
            if count % 10 == 9:
                got = [(receiver.recv_multipart()[-3:], time.perf_counter()) for _ in range(10)]
                assert [int(parts[0]) for parts, _ in got] == list(range(count - 9, count + 1))
                assert min(now - float(parts[1]) for parts, now in got) > 0.029
        receiver.close()
    assert json.loads(relay.interrupt()[0])["forward"]["delivered"] >= 5


def test_a_target_that_is_not_there_is_reported_and_mistakes_are_refused(lab, start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        to = f"127.0.0.1:{closed.getsockname()[1]}"
        relay = start(*TRUELAG, *lab, "--listen", "tcp://127.0.0.1:0", "--to", to, "--json")
        with socket.create_connection(Address.parse(relay.address(), ""), 60) as client:
            assert client.recv(1) == b""
        assert codes(json.loads(relay.interrupt()[0])["findings"]) == {"refused-connections"}
        assert "cannot listen there" in refusal(*lab, "--listen", f"tcp://{to}", "--to", to)
        assert "does not translate" in refusal(*lab, "--listen", "udp://127.0.0.1:0", "--to", f"tcp://{to}")
        assert "no protocol 'ipc'" in refusal(*lab, "--listen", "ipc://a", "--to", to)
