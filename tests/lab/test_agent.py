"""Test an agent with a coordinator, and with peers that have the wrong key or send malformed requests."""

import configparser
import contextlib
import functools
import itertools
import json
import random
import socket

import pytest
import zmq
from labs import free_port, lasting, on_loopback, probes, toml
from support import ROOT, TRUELAG, cli, cli_json, concurrently, refusal

from truelag.lab.agent.keys import read_keys
from truelag.lab.agent.wire import PROTOCOL
from truelag.lab.protocol import MEASURE
from truelag.system.recording_messages import unpack

KEYS = ROOT / "tests/formats/lab-1"
PROBE = {"target": "127.0.0.1:9", "rate_hz": 100, "size": 256, "dscp": 0, "poisson": False, "timestamps": "kernel"}
PLAN = {
    **dict.fromkeys(("reflect", "key", "sink", "ros_domain")),
    "allow": [],
    "expected_flows": [],
    "probes": {},
    "flows": {},
    "duration_ns": 10**10,
    "patience_ns": 10**10,
}


def request(session="one", **plan):
    """Return the frames of a first request, with these keys of the plan replaced."""
    return [PROTOCOL, json.dumps({"session": session, "have": 0, "plan": PLAN | plan}).encode()]


def one_probe(**fields):
    """Return a plan's `probes` with one link probe, with these fields replaced."""
    return {"link": PROBE | dict.fromkeys(("key", "reply_size", "request", "qos")) | fields}


@pytest.fixture
def agent(start):
    """Return a function that starts an agent with these options, and returns the program and its port."""

    def agent(*options):
        port = free_port(socket.SOCK_STREAM)
        program = start(*TRUELAG, "agent", "--listen", f"127.0.0.1:{port}", "--json", *options)
        program.address()
        return program, port

    return agent


@contextlib.contextmanager
def client(port, keys=None):
    """Yield a ZeroMQ socket that is connected to the agent."""
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.linger, dealer.rcvtimeo = 0, 60_000
        if keys:
            dealer.curve_secretkey, dealer.curve_publickey = keys.secret, zmq.curve_public(keys.secret)
            dealer.curve_serverkey = keys.peer
        dealer.connect(f"tcp://127.0.0.1:{port}")
        yield dealer


def first_reply(dealer, frames):
    """Send a request, and return the next message from the agent."""
    dealer.send_multipart(frames)
    return unpack(dealer.recv_multipart()[2])


@pytest.fixture
def measure(write):
    """Return a function that writes a lab in which the agent probes itself, and returns the command to measure it."""
    numbers = itertools.count()

    def arguments(port, key, **probe):
        hosts = on_loopback("robot")
        hosts["robot"] |= {"reach": "agent", "agent_port": port} | ({"agent_key": key} if key else {})
        lab = {"hosts": hosts, "probes": {"own": probes(own=("robot", "robot"))["own"] | probe}}
        path = write(toml(lab | {"phases": lasting("1s")}), f"lab-{next(numbers)}.toml")
        return "measure", path, "-o", path.with_suffix(".run")

    return arguments


@pytest.mark.parametrize("listen", ["0.0.0.0:9000", ":9000", "[::]:9000", "10.9.0.1"])
def test_off_loopback_it_does_not_start_without_keys(namespace, listen):
    assert "truelag keys" in refusal("agent", "--listen", listen, setup=[namespace.enter])


@pytest.mark.posix
def test_keys_are_private_and_never_replaced(tmp_path):
    cli("keys", "-o", tmp_path / "keys")
    before = {path: path.read_bytes() for path in (tmp_path / "keys").iterdir()}
    assert [path.stat().st_mode & 0o777 for path in before] == [0o600, 0o600]
    assert "exists" in refusal("keys", "-o", tmp_path / "keys")
    assert {path: path.read_bytes() for path in before} == before
    assert "not the agent's key" in refusal("agent", "--listen", "127.0.0.1", "--key", KEYS / "coordinator.key")


@pytest.mark.slow
def test_a_wrong_key_or_none_is_turned_away_and_the_right_one_served(agent, measure, write, tmp_path):
    program, port = agent("--key", KEYS / "agent.key")
    cli("keys", "-o", tmp_path / "other")
    right, other = (json.loads((folder / "coordinator.key").read_text()) for folder in (KEYS, tmp_path / "other"))
    knows_the_agent = write(json.dumps(right | {"secret": other["secret"]}), "stranger.key")
    wrong_keys = (knows_the_agent, tmp_path / "other/coordinator.key", None)
    calls = [functools.partial(refusal, *measure(port, key)) for key in wrong_keys]
    calls.append(functools.partial(cli_json, *measure(port, KEYS / "coordinator.key")))
    *refusals, result = concurrently(lambda call: call(), calls)
    assert ["turned us away" in line for line in refusals] == [True] * 3
    assert result["streams"]["own/rtt"]["count"] > 0
    output, errors = program.interrupt()
    assert json.loads(output)["measurements"] == 1
    assert "wrong key" in errors


@pytest.mark.slow
def test_malformed_messages_start_nothing_and_end_nothing(agent, measure, tmp_path):
    program, port = agent("--key", KEYS / "agent.key")
    noise = random.Random(0)
    for length in (1, 64, 100_000):
        with socket.create_connection(("127.0.0.1", port)) as raw, contextlib.suppress(ConnectionError):
            raw.sendall(noise.randbytes(length))
    flow = {"number": 1, "target": "127.0.0.1:9", "bits_per_s": 1e6, "frame_hz": None, "begin_ns": 0, "end_ns": 1}
    bodies = (b"", b"\xff\xfe\xfd", b"null", b"[]", b"{}", b"[" * 100_000, b"9" * 9999, noise.randbytes(999))
    malformed = [
        [b""],
        [b"truelag-agent-2", request()[1]],
        [*request(), b""],
        *([PROTOCOL, body] for body in bodies),
        [PROTOCOL, b'{"session": "unknown", "have": 3}'],
        request(session="../x"),
        request(command=f"touch {tmp_path}/ran"),
        request(probes=one_probe(output=f"{tmp_path}/ran")),
        request(probes=one_probe(target=f"file://{tmp_path}/ran")),
        request(probes={"../ran": one_probe()["link"]}),
        request(probes=one_probe(rate_hz=float("nan"))),
        request(probes=one_probe(rate_hz=-1)),
        request(probes=one_probe(size=10**9)),
        request(flows={"a": flow | {"bits_per_s": float("inf")}}),
        request(reflect=":123"),
        request(patience_ns=10**15),
        request(duration_ns="1"),
    ]
    with client(port, read_keys(KEYS / "coordinator.key", "coordinator")) as dealer:
        for frames in malformed:
            reply = first_reply(dealer, frames)
            assert (reply.verb, bool(reply.fields["why"])) == ("end", True), frames
        dealer.send_multipart([PROTOCOL, bytes(2 << 20)])
    cli(*measure(port, KEYS / "coordinator.key"))
    assert json.loads(program.interrupt()[0]) == {"measurements": 1, "refused": len(malformed)}
    assert not (tmp_path / "ran").exists()


def test_a_lab_beyond_its_limits_is_refused_with_the_flag(agent, measure):
    _, port = agent("--max-rate", 150, "--max-load", "1Mbit/s", "--max-duration", "20s")
    assert "200 probes a second, and the agent's --max-rate is 150" in refusal(*measure(port, None, rate=200))
    assert "1.6 Mbit/s, and the agent's --max-load is 1 Mbit/s" in refusal(*measure(port, None, size=2000))
    flow = {"number": 1, "target": "127.0.0.1:9", "bits_per_s": 6e5, "frame_hz": None, "begin_ns": 0, "end_ns": 9}
    with client(port) as dealer:
        assert "--max-duration is 20 s" in first_reply(dealer, request(duration_ns=21 * 10**9)).fields["why"]
        assert "--max-load" in first_reply(dealer, request(flows={"a": flow, "b": flow})).fields["why"]
        consecutive = {"a": flow, "b": flow | {"begin_ns": 9, "end_ns": 18}}
        assert first_reply(dealer, request(flows=consecutive)).verb == "hello"


def test_it_stops_at_its_longest_duration_whatever_it_is_told(agent):
    _, port = agent("--max-duration", "1s")
    with client(port) as dealer:
        dealer.send_multipart(request(duration_ns=None))
        beat, have = {"sent_ns": 0, "stage": MEASURE, "elapsed_ns": 0}, 1
        while (verb := unpack(dealer.recv_multipart()[2]).verb) not in ("done", "end", "gave_up"):
            dealer.send_multipart([PROTOCOL, json.dumps({"session": "one", "have": have, "beat": beat}).encode()])
            have += 1
    assert verb == "done"


def test_a_second_coordinator_waits_its_turn(agent):
    _, port = agent()
    with client(port) as first, client(port) as second:
        assert first_reply(first, request("first")).verb == "hello"
        first.send_multipart(request("first"))
        assert "busy" in first_reply(second, request("second")).fields["why"]


def test_it_sends_only_to_private_addresses_unless_allowed(namespace, start, write, tmp_path):
    namespace.neighbour(["198.51.100.1/24"], ["198.51.100.2/24"])
    hosts = {"robot": {"address": "127.0.0.1", "reach": "agent"}, "far": {"address": "198.51.100.2", "reach": "none"}}
    lab = write(toml({"hosts": hosts, "probes": probes(out=("robot", "icmp://far")), "phases": lasting("1s")}))
    strict = start(*namespace.prefix, *TRUELAG, "agent")
    assert strict.address() == "127.0.0.1:8622"
    assert "--allow 198.51.100.2" in refusal("measure", lab, "-o", tmp_path / "run", setup=[namespace.enter])
    strict.interrupt()
    start(*namespace.prefix, *TRUELAG, "agent", "--allow", "198.51.100.0/24").address()
    assert cli_json("measure", lab, "-o", tmp_path / "run", setup=[namespace.enter])["streams"]["out/rtt"]["count"]


def test_the_command_of_the_systemd_unit_starts_it(namespace, start):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "configs/systemd/truelag-agent.service")
    _, *words = unit["Service"]["ExecStart"].replace("${CREDENTIALS_DIRECTORY}", str(KEYS)).split()
    assert start(*namespace.prefix, *TRUELAG, *words).address().endswith(":8622")
