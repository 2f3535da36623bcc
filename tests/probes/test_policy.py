"""Test zmq:// against libzmq's own REP and REQ sockets."""

import contextlib
import socket
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from labs import lasting, on_loopback, toml
from overlap import overlapped, reserved_address
from support import TRUELAG, cli, cli_json, refusal, serving

import truelag


def tcp_address():
    return reserved_address(socket.SOCK_STREAM)


def serving_policy(policy, address):
    """Run `truelag.serve_policy` in a thread."""
    return serving(SimpleNamespace(serve=lambda stop: truelag.serve_policy(policy, f"tcp://{address}", stop=stop)))


@overlapped
def test_the_echo_takes_an_image_and_gives_actions(start, tmp_path):
    echo = start(*TRUELAG, "reflect", "--listen", "zmq://127.0.0.1:0")
    sizes = ("--size", 921_600, "--reply-size", 1856)
    streams = cli_json("probe", echo.address(), *sizes, "--duration", "2s", "-o", tmp_path / "run")["streams"]
    assert list(streams) == ["rtt", "queue", "inference", "transfer", "send_lateness"]
    rtt = streams["rtt"]
    assert (rtt["lost"], rtt["size_bytes"], rtt["details"]["reply_size_bytes"]) == (0, 921_600, 1856)
    assert f"Answered {rtt['count'] + 1} packets" in echo.interrupt()[0]


@overlapped
def test_the_wrapper_tells_queue_from_inference_and_other_clients_notice_nothing(tmp_path):
    requests, calls_ns = [], []

    def policy(request):
        began_ns = time.time_ns()
        requests.append(request)
        time.sleep(0.5 if len(requests) == 4 else 0.02)
        calls_ns.append((began_ns, time.time_ns()))
        return request[::-1]

    (tmp_path / "request").write_bytes(b"\0my own")
    arguments = ("--request", tmp_path / "request", "--duration", "2s", "-o", tmp_path / "run")
    with tcp_address() as address, serving_policy(policy, address):
        cli_json("probe", f"zmq://{address}", *arguments)
        with zmq.Context() as context, context.socket(zmq.REQ) as client:
            client.connect(f"tcp://{address}")
            client.send(b"plain")
            assert client.recv_multipart() == [b"nialp"]
    assert set(requests) == {b"\0my own", b"plain"}
    run = truelag.load(tmp_path / "run")
    rtt, queue, inference, transfer = (run[name].delay_ns for name in ("rtt", "queue", "inference", "transfer"))
    assert np.array_equal(rtt, queue + inference + transfer)
    began_ns, ended_ns = np.array(calls_ns[1:-1]).T  # without the handshake and the plain client
    waited_ns = began_ns - run["rtt"].sent_ns
    assert np.all(inference >= ended_ns - began_ns)
    assert queue[3:].max() > waited_ns[3:].max() / 2  # behind the slow call


@overlapped
def test_a_plain_rep_server_that_falls_behind_is_late_and_loses_nothing(tmp_path):
    def serve(stop):
        with zmq.Context() as context, context.socket(zmq.REP) as server:
            server.bind(f"tcp://{address}")
            while not stop.is_set():
                if server.poll(100):
                    server.recv()
                    time.sleep(0.4)
                    server.send_multipart([b"two", b"parts"])

    with tcp_address() as address, serving(SimpleNamespace(serve=serve)):
        streams = cli_json("probe", f"zmq://{address}", "--duration", "1s", "-o", tmp_path / "run")["streams"]
    assert list(streams) == ["rtt", "send_lateness"]
    assert (streams["rtt"]["lost"], streams["rtt"]["count"]) == (0, streams["send_lateness"]["count"])
    assert streams["rtt"]["max_s"] > 0.4 * streams["rtt"]["count"] - 1


def test_what_a_policy_raises_ends_its_server():
    def ask():
        with zmq.Context() as context, context.socket(zmq.REQ) as client:
            client.connect(f"tcp://{address}")
            client.send(b"x")

    with tcp_address() as address:
        (asking := threading.Thread(target=ask)).start()
        with pytest.raises(ValueError, match="invalid literal"):
            truelag.serve_policy(int, f"tcp://{address}")
        asking.join()


@overlapped
def test_no_server_and_bad_targets(tmp_path):
    with tcp_address() as address:
        arguments = ("probe", f"zmq://{address}", "-o", tmp_path / "run")
        assert "no ZeroMQ server answers" in refusal(*arguments)
        assert "takes no --dscp" in refusal(*arguments, "--dscp", 46)
    assert "a port above 0" in refusal("probe", "zmq://gpu", "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@overlapped
def test_a_server_that_does_not_answer(tmp_path):
    with zmq.Context() as context, contextlib.closing(context.socket(zmq.ROUTER)) as deaf:
        port = deaf.bind_to_random_port("tcp://127.0.0.1")
        assert "--request FILE" in refusal("probe", f"zmq://127.0.0.1:{port}", "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@overlapped
def test_in_a_lab_it_is_a_link(tmp_path):
    (tmp_path / "request.bin").write_bytes(b"image")
    with tcp_address() as address, serving_policy(bytes.upper, address):
        link = {"from": "robot", "target": f"zmq://gpu:{address.port}", "request": "request.bin", "rate": 20}
        hosts = on_loopback("gpu", "robot")
        hosts["gpu"]["address"] = address.host
        (tmp_path / "lab.toml").write_text(toml({"hosts": hosts, "probes": {"vla": link}, "phases": lasting("3s")}))
        result = cli_json("measure", tmp_path / "lab.toml", "-o", tmp_path / "run")
    assert result["lab"]["probes"]["vla"]["phases"]["idle"]["rtt"]["count"] > 0
    assert result["streams"]["vla/inference"]["size_bytes"] == 5
    assert "vla/inference" in cli("stats", tmp_path / "run").stdout
