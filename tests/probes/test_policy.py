"""zmq://, against libzmq's own REP and REQ sockets."""

import contextlib
import socket
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from labs import free_port, lasting, on_loopback, toml
from support import TRUELAG, cli, cli_json, refusal, serving

import truelag


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port(socket.SOCK_STREAM)}"


def wrapped(policy, address):
    return serving(SimpleNamespace(serve=lambda stop: truelag.serve_policy(policy, f"tcp://{address}", stop=stop)))


def test_the_echo_takes_an_image_and_gives_actions(start, address, tmp_path):
    echo = start(*TRUELAG, "reflect", "--listen", f"zmq://{address}")
    sizes = ("--size", 921_600, "--reply-size", 1856)
    streams = cli_json("probe", echo.address(), *sizes, "--duration", "2s", "-o", tmp_path / "run")["streams"]
    assert list(streams) == ["rtt", "queue", "inference", "transfer", "send_lateness"]
    rtt = streams["rtt"]
    assert (rtt["lost"], rtt["size_bytes"], rtt["details"]["reply_size_bytes"]) == (0, 921_600, 1856)
    assert f"Answered {rtt['count'] + 1} packets" in echo.interrupt()[0]


def test_the_wrapper_tells_queue_from_inference_and_other_clients_notice_nothing(address, write, tmp_path):
    requests = []

    def policy(request):
        requests.append(request)
        time.sleep(0.5 if len(requests) == 4 else 0.02)
        return request[::-1]

    with wrapped(policy, address), zmq.Context() as context, context.socket(zmq.REQ) as client:
        cli_json(
            "probe", f"zmq://{address}", "--request", write(b"\0my own"), "--duration", "2s", "-o", tmp_path / "run"
        )
        client.connect(f"tcp://{address}")
        client.send(b"plain")
        assert client.recv_multipart() == [b"nialp"]
    assert set(requests) == {b"\0my own", b"plain"}
    rtt, queue, inference, transfer = (stream.delay_ns for stream in list(truelag.load(tmp_path / "run").values())[:4])
    assert np.array_equal(rtt, queue + inference + transfer)
    assert (inference.min() >= 2e7, inference[2] >= 5e8, queue[3] > queue[2] + 1e8) == (True, True, True)


def test_a_plain_rep_server_that_falls_behind_is_late_and_loses_nothing(address, tmp_path):
    def serve(stop):
        with zmq.Context() as context, context.socket(zmq.REP) as server:
            server.bind(f"tcp://{address}")
            while not stop.is_set():
                if server.poll(100):
                    server.recv()
                    time.sleep(0.4)
                    server.send_multipart([b"two", b"parts"])

    with serving(SimpleNamespace(serve=serve)):
        streams = cli_json("probe", f"zmq://{address}", "--duration", "1s", "-o", tmp_path / "run")["streams"]
    assert list(streams) == ["rtt", "send_lateness"]
    assert (streams["rtt"]["lost"], streams["rtt"]["count"]) == (0, streams["send_lateness"]["count"])
    assert streams["rtt"]["max_s"] > 0.4 * streams["rtt"]["count"] - 1


def test_what_a_policy_raises_ends_its_server(address):
    def ask():
        with zmq.Context() as context, context.socket(zmq.REQ) as client:
            client.connect(f"tcp://{address}")
            client.send(b"x")

    (asking := threading.Thread(target=ask)).start()
    with pytest.raises(ValueError, match="invalid literal"):
        truelag.serve_policy(int, f"tcp://{address}")
    asking.join()


def test_no_server_and_one_that_does_not_answer(address, tmp_path):
    arguments = ("probe", f"zmq://{address}", "-o", tmp_path / "run")
    assert "no ZeroMQ server answers" in refusal(*arguments)
    with zmq.Context() as context, contextlib.closing(context.socket(zmq.ROUTER)) as deaf:
        deaf.bind(f"tcp://{address}")
        assert "--request FILE" in refusal(*arguments)
    assert "takes no --dscp" in refusal(*arguments, "--dscp", 46)
    assert "a port above 0" in refusal("probe", "zmq://gpu", "-o", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_in_a_lab_it_is_a_link(address, write, tmp_path):
    write(b"image", "request.bin")
    link = {"from": "robot", "target": f"zmq://gpu:{address.partition(':')[2]}", "request": "request.bin", "rate": 20}
    lab = {"hosts": on_loopback("gpu", "robot"), "probes": {"vla": link}, "phases": lasting("3s")}
    with wrapped(bytes.upper, address):
        result = cli_json("measure", write(toml(lab), "lab.toml"), "-o", tmp_path / "run")
    assert result["lab"]["probes"]["vla"]["phases"]["idle"]["rtt"]["count"] > 0
    assert result["streams"]["vla/inference"]["size_bytes"] == 5
    assert "vla/inference" in cli("stats", tmp_path / "run").stdout
