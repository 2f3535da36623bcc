"""Test the motion capture probes against test servers, and the Vicon server against Vicon's own client."""

import itertools
import json
import select
import socket
import struct
import subprocess
import sys
import time

import numpy as np
import pytest
from labs import Wiring, lasting, on_loopback, probes, toml
from mocap import EXPOSURE_NS, on_time, vicon_frame
from overlap import overlapped, reserved_address
from support import ROOT, TRUELAG, cli, cli_json, codes, refusal, serving, udp_socket, wait_until

import truelag
from truelag.system.address import Address
from truelag.system.udp import receive_stamped, stamp_arrivals
from truelag.testing.vicon_server import ViconServer
from truelag.wire import vicon

REAL_CLIENT = """
import json, sys, motioncapture
client = motioncapture.connect("vicon", {"hostname": sys.argv[1]})
for _ in range(60):
    client.waitForNextFrame()
    print(json.dumps({name: body.position.tolist() for name, body in client.rigidBodies.items()}))
"""


def tracker(address=("127.0.0.1", 0)):
    """Serve Vicon frames in a thread. In each 50 frames, drop two and occlude the wand in five."""
    packets = (b"" if at % 50 in (10, 11) else vicon_frame(at, 20 <= at % 50 < 25) for at in itertools.count(1))
    return serving(ViconServer(Address(*address), on_time(packets)))


def frames_in(run):
    """Return how many frames the run's folder holds so far."""
    try:
        return len(np.load(run / "frames.npy"))
    except (OSError, EOFError, ValueError):
        return 0


@overlapped
def test_vicon_s_own_client_takes_the_test_server(extra):
    extra("motioncapture")
    with tracker() as server:
        command = [sys.executable, "-c", REAL_CLIENT, str(server.address)]
        lines = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout.splitlines()
    frames = [bodies for bodies in map(json.loads, lines[-50:]) if "g1" in bodies]
    assert len(frames) > 40
    for bodies in frames:
        assert bodies["g1"][:2] == [1, -0.25]
        assert ("wand" not in bodies) == (20 <= round(1000 * bodies["g1"][2]) % 50 < 25)


@pytest.mark.parametrize(
    ("wanted", "first", "later"),
    [({5, 26}, [5, 26], [5]), ({5, 26, vicon.CONTENTS}, [vicon.CONTENTS, 5, 26], [vicon.CONTENTS, 5])],
)
def test_the_test_server_sends_only_what_was_asked_for_and_has_changed(wanted, first, later):
    with tracker() as server, socket.create_connection(server.address, 30) as client, client.makefile("rb") as stream:
        client.sendall(vicon.offer(wanted) + vicon.request_push())
        payloads = [stream.read(vicon.payload_length(stream.read(8))) for _ in range(3)]
    assert [[kind for kind, _ in vicon.blocks(payload)] for payload in payloads] == [[vicon.OFFER], first, later]


@overlapped
def test_vicon_s_drops_stages_and_occlusions(tmp_path):
    with tracker() as server:
        result = cli_json("probe", f"vicon://{server.address}", "--duration", "3s", "-o", tmp_path / "run")
    run, streams = truelag.load(tmp_path / "run"), result["streams"]
    number = run["frames"].column("seq")
    assert len(number) > 100
    assert run["frames"].lost.tolist() == run["subject/g1"].lost.tolist() == np.isin(number % 50, (10, 11)).tolist()
    assert run["subject/wand"].lost.tolist() == np.isin(number % 50, (10, 11, *range(20, 25))).tolist()
    stages = {name: one["max_s"] for name, one in streams.items() if name.startswith("server")}
    assert stages == {"server": 0.0037, "server/Camera": 0.0025, "server/Data Processing": 0.0012}
    assert np.sum(run["server"].delay_ns == 3_700_000) == np.sum(~run["frames"].lost)  # though it was sent only once
    assert (streams["frames"]["min_s"] < 1e-5, streams["frames"]["error_bound_s"]) == (True, None)
    assert {"above-floor", "occluded", "user-timestamps"} & codes(result["findings"]) == {"above-floor", "occluded"}
    budget = tmp_path / "budget.toml"
    budget.write_text('[streams.frames]\np50 = "1s"')
    assert cli_json("check", tmp_path / "run", "--budget", budget)["verdict"] == "pass"
    assert cli_json("stats", tmp_path / "run", "--floor", "4ms")["streams"]["frames"]["min_s"] == 0.004
    cli("report", tmp_path / "run", "-o", tmp_path / "report.html")
    cli("profile", tmp_path / "run", "--channel", "pose=subject/wand", "--add", "pose=4ms", "-o", tmp_path / "lab.json")


def test_a_tcp_arrival_has_the_kernel_s_time_however_late_it_is_read():
    def send_and_receive():
        before_ns = time.time_ns()
        server.sendall(b"frame")
        select.select([client], (), ())
        return before_ns, time.time_ns(), *receive_stamped(client, 5)

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
        stamp_arrivals(client)
        client.connect(listener.getsockname())
        with listener.accept()[0] as server:
            wait_until(lambda: send_and_receive()[-1])  # the kernel takes a moment to begin timestamping
            before_ns, after_ns, data, kernel_ns = send_and_receive()
    assert (data, before_ns <= kernel_ns <= after_ns) == (b"frame", True)


@overlapped
def test_a_vicon_server_that_sends_junk_stalls_and_restarts(start, tmp_path):
    folder, faults, began = tmp_path / "run", [], time.monotonic()

    def packets():
        for number in itertools.count(5000):
            if faults == ["stall"]:
                time.sleep(1)
                faults.clear()
            yield faults.pop() if faults and faults != ["stall"] else vicon_frame(number)

    def wait_for_frames():
        wait_until(lambda: not faults)
        before = frames_in(folder)
        wait_until(lambda: frames_in(folder) > before + 150)

    with reserved_address(socket.SOCK_STREAM) as address:
        with serving(ViconServer(address, on_time(packets()))):
            program = start(*TRUELAG, "probe", f"vicon://{address}", "--duration", "1h", "-o", folder, "--json")
            for fault in (vicon.packet([(vicon.LATENCY, b"\xff" * 9)]), b"HTTP/1.1 400 Bad Request", "stall"):
                wait_for_frames()
                faults.append(fault)
            wait_for_frames()
        with tracker(address):
            wait_for_frames()
            result = json.loads(program.interrupt()[0])
    messages = {finding["code"]: finding["message"] for finding in result["findings"]}
    assert messages["junk"].startswith("2 packets")
    assert {"server-stall", "server-restart"} <= set(messages)
    assert 0.9 < result["streams"]["frames"]["max_s"] < time.monotonic() - began
    assert 750 < result["streams"]["frames"]["count"] == frames_in(folder)


@overlapped
def test_tracker_s_udp_stream(start, tmp_path):
    item = struct.pack("<BH24s6d", 0, 72, b"g1", *range(6))
    with reserved_address() as address, udp_socket() as sender:
        program = start(*TRUELAG, "probe", f"vicon-udp://{address}", "--duration", "1h", "-o", tmp_path / "run")
        for number in itertools.count(1):
            datagram = (struct.pack("<IB", number, 2) + 2 * item).ljust(256, b"\0")
            for data in [datagram[:40]] if number % 25 == 0 else [datagram, datagram]:
                sender.sendto(data, address)
            time.sleep(0.01)
            if program.process.poll() is not None or (number % 10 == 0 and frames_in(tmp_path / "run") > 150):
                break
        program.interrupt()
    run = truelag.load(tmp_path / "run")
    received = run["frames"].column("frame")[~run["frames"].lost].tolist()
    assert received == [number for number in range(received[0], received[-1] + 1) if number % 25]
    assert run["frames"].lost.sum() >= received[-1] // 25 - received[0] // 25
    assert (len(received) > 150, run["frames"].duplicates, "junk" in codes(run.notes)) == (True, 0, True)


@pytest.mark.parametrize(("version", "mode"), [("2.9", "multicast"), ("3.1", "unicast"), ("4.1", "multicast")])
@overlapped
def test_natnet_over_a_lopsided_link(namespace, start, tmp_path, version, mode):
    robot, motive = namespace.another(), namespace.another()
    Wiring(namespace, start, tmp_path).cable(robot, motive, 0.001, 0.003)
    start(*motive.prefix, sys.executable, ROOT / "tests/mocap.py", "10.9.1.2", version, mode).process.stdout.readline()
    arguments = ("probe", "natnet://10.9.1.2", "--duration", "1h", "-o", tmp_path / "run", "--json")
    program = start(*robot.prefix, *TRUELAG, *arguments)
    wait_until(lambda: frames_in(tmp_path / "run") > 350)
    result, run = json.loads(program.interrupt()[0]), truelag.load(tmp_path / "run")
    frames = run["frames"]
    assert frames.lost.tolist() == np.isin(frames.column("seq") % 100, (30, 60)).tolist()
    assert "junk" in codes(result["findings"])
    assert frames.details["covers"] == ("above_floor" if version < "3" else "exposure_to_arrival")
    if version > "3":
        assert result["streams"]["server"]["p50_s"] == pytest.approx(EXPOSURE_NS / 1e9, abs=1e-6)
        assert frames.column("high_ns")[~frames.lost].min() > EXPOSURE_NS + 3_000_000
        echoes = run.tables["echoes"]
        assert 0.002 < frames.error_bound_s < (echoes["t4_ns"] - echoes["t1_ns"]).max() / 1e9


@overlapped
def test_natnet_goes_on_after_a_restart(namespace, start, tmp_path):
    motive = (*namespace.prefix, sys.executable, ROOT / "tests/mocap.py", "127.0.0.1", "4.0", "unicast")
    (first := start(*motive)).process.stdout.readline()
    folder = tmp_path / "run"
    program = start(
        *namespace.prefix, *TRUELAG, "probe", "natnet://127.0.0.1", "--duration", "1h", "-o", folder, "--json"
    )
    wait_until(lambda: frames_in(folder) > 300)
    first.kill()
    start(*motive)
    before = frames_in(folder)
    wait_until(lambda: frames_in(folder) > before + 100)
    result = json.loads(program.interrupt()[0])
    assert {"server-stall", "server-restart"} <= codes(result["findings"])
    assert result["streams"]["frames"]["loss_bursts"]["longest"] > 50


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("vicon://127.0.0.1", "no DataStream server answers (Connection refused)"),
        ("vicon-udp://", "enable the UDP object stream"),
        ("natnet://127.0.0.1", "no NatNet server answers"),
        ("vicn://pc", "Did you mean 'vicon://'"),
    ],
)
@overlapped
def test_an_absent_server_replaces_no_run(namespace, tmp_path, target, message):
    assert message in refusal("probe", target, "-o", tmp_path / "run", setup=[namespace.enter])
    assert not (tmp_path / "run").exists()


@overlapped
def test_vicon_in_a_lab_and_from_the_bundle(python38, tmp_path):
    cli("bundle", "-o", tmp_path / "truelag.pyz")
    with tracker() as server:
        lab = {
            "hosts": {"mocap": {"address": "127.0.0.1", "reach": "none"}, "robot": on_loopback("-", "robot")["robot"]},
            "probes": probes(poses=("robot", f"vicon://mocap:{server.address.port}"), own=("robot", "robot")),
            "phases": lasting("4s"),
            "channels": {"pose": "poses/subject/g1"},
            "budgets": {"poses/server": {"p50": "4ms"}},
        }
        (tmp_path / "lab.toml").write_text(toml(lab))
        result = cli_json("measure", tmp_path / "lab.toml", "-o", tmp_path / "run")
        bare = (
            python38,
            "-S",
            "-B",
            tmp_path / "truelag.pyz",
            "probe",
            f"vicon://{server.address}",
            "--duration",
            "1s",
        )
        subprocess.run([*bare, "-o", tmp_path / "bare"], check=True)
    run = truelag.load(tmp_path / "run")
    assert run["own/rtt"].sent_ns[0] < np.median(run["poses/frames"].sent_ns) < run["own/rtt"].sent_ns[-1]
    assert (result["check"]["verdict"], list(truelag.Profile.load(result["profile"]))) == ("pass", ["pose"])
    assert len(truelag.load(tmp_path / "bare")["frames"]) > 10
