"""Run the bundle and the installed package on Windows' CPython under Wine, and compare with Linux.

Wine runs Windows' code paths, with a monotonic clock that steps as Windows' does, but on Linux's timers and sockets.
"""

import json
import re

import numpy as np
import pytest
from labs import lasting, probes, toml
from pages import data_of
from support import ROOT, TRUELAG, cli, cli_json, codes, wait_until
from wine import windows_host

import truelag
from truelag.core.units import MS

pytestmark = pytest.mark.extra

FOLDER = "Messung Zürich 測定"  # no Windows code page has all of it
# On a real PC the coarse clock has an origin of its own. Each tick's truth is read just before and after it.
PLANNED_LOOP = """
import json, sys, time
ticks = time.monotonic_ns
time.monotonic_ns = lambda: ticks() - 300_000_000
import truelag
clock, truth = getattr(time, sys.argv[1]), []
with truelag.Loop("arm", period=0.005, output="run") as loop:
    planned = clock()
    for cycle in range(100):
        before = clock()
        loop.tick(planned)
        truth.append((before - planned, clock() - planned))
        with loop.span("d\\xe9lai"):
            planned += 5_000_000
            time.sleep(max(planned - clock(), 0) / 1e9)
print(json.dumps(truth))
"""
LOOP = """
import os, time, truelag
loop = truelag.Loop("arm", period=0.005)
for cycle in range({cycles}):
    loop.tick()
    time.sleep(0.005)
os._exit(3)
"""
WORKER = """
import time
def import_numpy(parent):
    time.sleep(0.2)  # until the thread that reads the parent's pipe is waiting
    import numpy
    parent.send({"sum": int(numpy.arange(4).sum())})
"""
TCP_RELAY = """
import json, socket, threading, time, truelag
from truelag.injectors.relays.tcp import TcpRelay
from truelag.system.address import Address
server, stop, delays = socket.create_server(("127.0.0.1", 0)), threading.Event(), []
channel = truelag.Profile.from_delays({"link": [0.005]}, period=1)["link"]
relay = TcpRelay(Address("127.0.0.1", 0), Address(*server.getsockname()), channel)
threading.Thread(target=relay.serve, args=(stop,), daemon=True).start()
with socket.create_connection(relay.address) as client, server.accept()[0] as peer:
    for count in range(100):
        time.sleep(count % 7 / 1000)
        began = time.perf_counter_ns()
        client.sendall(b"x")
        peer.recv(1)
        delays.append(time.perf_counter_ns() - began)
print(json.dumps([delays, relay.summary()["forward"]["error"]["p50_s"]]))
"""
WALL_CLOCK = """
import json, time
fine = time.time_ns
time.time_ns = lambda: fine() // 15_625_000 * 15_625_000  # as on a real PC
from truelag.timesync.host_clock import HostClock
print(json.dumps([HostClock().anchor_ns for _ in range(50) if not time.sleep(0.001)]))
"""
READER_OF_THE_MANIFEST = """
import threading
from truelag.core.recording import RunWriter
with RunWriter("run", force=False, hosts={}, clocks={}) as run:
    threading.Timer(0.2, open("run/run.json").close).start()
    run.add_stream("rtt", ["seq", "delay_ns"], kind="round_trip", origin="measured")
"""
# Each of these multiplies row numbers, by nanoseconds or by a count, to beyond 32 bits.
LARGE_PRODUCTS = """
import json, numpy, truelag
from truelag.analysis.evaluation.timing import Start, Timing
from truelag.derive.chains.matching import _MessageIndex
with open("cyclictest.txt", "w") as file:
    file.writelines(f"{0:8}:{cycle:8}:{cycle % 50:8}\\n" for cycle in range(3000))
planned_ns = truelag.load("cyclictest.txt", period=0.001)["thread0"].sent_ns
channel = truelag.Profile.from_delays({"link": numpy.linspace(0.001, 0.01, 10)}, period=1)["link"]
action_ns = Timing.constant(0.5, 0.5, 10).replaying({"action": channel}, Start(0, 0.0)).action_ns
ids = numpy.arange(50_000, dtype="int64")
matched = _MessageIndex(ids, ids * 1000).latest(ids, ids * 1000 + 1, 0.1)
print(json.dumps([int(planned_ns[-1]), action_ns[-4:].tolist(), int((matched == ids).sum())]))
"""


@pytest.fixture(scope="module")
def windows():
    with windows_host() as host:
        yield host


@pytest.fixture(scope="module")
def pyz(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "truelag.pyz"
    cli("bundle", "-o", path)
    return path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / FOLDER).mkdir()
    return tmp_path / FOLDER


@pytest.fixture
def reflector(windows, start):
    """Return the address of a reflector of Linux's."""
    return start(*windows.namespace.prefix, *TRUELAG, "reflect", "--listen", "127.0.0.2:0", cwd=ROOT).address()


def check_link(path):
    """Check that a link's run lost nothing, and that its two directions fit in its round trip."""
    run = truelag.load(path)
    forward, back, wire, whole = (run[name].delay_ns for name in ("forward", "back", "rtt_wire", "rtt"))
    assert run.info["complete"]
    assert len(wire) > 10
    assert np.all((wire > 0) & (wire <= whole))
    assert np.all((wire <= forward + back + 10_000) & (forward + back <= whole + 10_000))


def assert_same(theirs, ours, place=""):
    """Check that two JSON values are equal, but for the rounding of floats and the separator of paths."""
    if isinstance(ours, dict):
        assert theirs.keys() == ours.keys(), place
        for key in ours:
            assert_same(theirs[key], ours[key], f"{place}.{key}")
    elif isinstance(ours, list):
        assert len(theirs) == len(ours), place
        for at, pair in enumerate(zip(theirs, ours)):
            assert_same(*pair, f"{place}[{at}]")
    elif isinstance(ours, str):
        assert theirs.replace("\\", "/") == ours.replace("\\", "/"), place
    else:
        assert theirs == (pytest.approx(ours, rel=1e-6, abs=1e-12) if isinstance(ours, float) else ours), place


def test_the_bundle_reflects_for_a_probe_on_linux(windows, pyz, start, folder):
    (folder / "lab.key").write_bytes(b"a word\r\n")
    command = windows.command("-S", pyz, "reflect", "--listen", "127.0.0.1:0", "--key", "lab.key", cwd=folder, path=pyz)
    probe = ("probe", start(*command).address(), "--rate", 50, "--duration", "1s", "--key", "lab.key", "-o", "run")
    cli(*probe, cwd=folder, setup=[windows.namespace.enter])
    check_link(folder / "run")


def test_the_bundle_probes_a_reflector_on_linux(windows, pyz, reflector, folder):
    probe = ("-S", pyz, "probe", reflector, "--rate", 50, "--duration", "1s", "-o", "run")
    assert "lost 0" in windows.run(*probe, cwd=folder, path=pyz).stderr
    check_link(folder / "run")
    assert truelag.load(folder / "run").info["hosts"]["local"]["system"].startswith("Windows")


def test_an_agent_with_a_key_probes_for_a_coordinator_on_linux(windows, reflector, start, folder):
    keys, port = ROOT / "tests/formats/lab-1", int(reflector.rpartition(":")[2])
    start(*windows.command("-m", "truelag", "agent", "--key", keys / "agent.key", cwd=folder)).address()
    hosts = {
        "mocap": {"reach": "agent", "address": "127.0.0.1", "agent_key": keys / "coordinator.key"},
        "robot": {"reach": "reflector", "address": "127.0.0.2", "port": port},
    }
    lab = {"hosts": hosts, "probes": probes(link=("mocap", "robot")), "phases": lasting("2s")}
    (folder / "lab.toml").write_text(toml(lab))
    result = cli_json("measure", "lab.toml", "-o", "run", cwd=folder, setup=[windows.namespace.enter])
    assert result["streams"]["link/rtt"]["count"] > 10
    assert truelag.load(folder / "run").info["hosts"]["mocap"]["system"].startswith("Windows")


def test_force_replaces_no_run_that_is_being_recorded(windows, pyz, reflector, start, folder):
    probe = ("-S", pyz, "probe", reflector, "--force", "-o")
    first = start(*windows.command(*probe, "run", "--duration", "1h", cwd=folder, path=pyz)).process
    wait_until((folder / "run/rtt.npy").exists)
    assert "still being recorded" in windows.run(*probe, "RUN", cwd=folder, path=pyz, status=2).stderr
    first.kill()
    first.communicate()
    windows.run(*probe, "run", "--duration", "0.5s", cwd=folder, path=pyz)
    assert truelag.load(folder / "run").info["complete"]


def test_a_reader_of_the_manifest_ends_no_recording(windows, folder):
    windows.run("-S", "-c", READER_OF_THE_MANIFEST, cwd=folder)
    manifest = json.loads((folder / "run/run.json").read_text())
    assert (manifest["complete"], list(manifest["streams"])) == (True, ["rtt"])


@pytest.mark.parametrize(("clock", "step_ns"), [("monotonic_ns", 16 * MS), ("perf_counter_ns", 0)])
def test_a_loops_lateness_is_right_on_either_clock(windows, pyz, folder, clock, step_ns):
    least, most = np.array(json.loads(windows.run("-S", "-c", PLANNED_LOOP, clock, cwd=folder, path=pyz).stdout)).T
    run = truelag.load(folder / "run")
    assert {name: len(run[name]) for name in run} == {"arm/period": 99, "arm/lateness": 100, "arm/délai": 100}
    lateness = run["arm/lateness"].delay_ns
    assert np.all(lateness <= most + step_ns)
    assert np.median(lateness - least) >= 0  # Wine's server advances the coarse clock, and may do so late


def test_record_ends_with_a_program_that_dies_with_its_loop_open(windows, pyz, folder):
    record = ("-S", pyz, "record", "-o", "run", "--", "python", "-S", "-c", LOOP.format(cycles=50))
    windows.run(*record, cwd=folder, path=pyz, status=3)
    run = truelag.load(folder / "run")
    assert (len(run["arm/period"]), codes(run.notes)) == (49, {"program-failed", "no-host-samples"})


def test_a_program_that_record_ends_has_not_failed(windows, pyz, folder):
    record = ("-S", pyz, "record", "-o", "run", "--duration", "6s", "--", "python", "-S", "-c")
    windows.run(*record, LOOP.format(cycles=10**6), cwd=folder, path=pyz)
    assert "program-failed" not in codes(truelag.load(folder / "run").notes)


def test_a_worker_imports_numpy_while_it_reads_its_pipe(windows, folder):
    (folder / "work.py").write_text(WORKER)
    code = "import work; from truelag.system.worker import Worker; print(*Worker(work.import_numpy))"
    done = windows.run("-c", f"import os; os.environ['PYTHONPATH'] = '.'; {code}", cwd=folder)
    assert done.stdout == "{'sum': 6}\n"


def test_the_tcp_relay_is_never_early_and_knows_how_late_it_is(windows, folder):
    delays_ns, late_s = json.loads(windows.run("-c", TCP_RELAY, cwd=folder).stdout)
    assert min(delays_ns) >= 5 * MS
    assert late_s * 1e9 <= 1.05 * (np.median(delays_ns) - 5 * MS)


def test_the_probes_clock_is_set_finely_to_the_wall_clock(windows, folder):
    anchors_ns = json.loads(windows.run("-S", "-c", WALL_CLOCK, cwd=folder).stdout)
    assert np.subtract(*np.percentile(anchors_ns, [75, 25])) < MS


def test_numpys_32_bit_default_integer_overflows_nowhere(windows, folder):
    results = json.loads(windows.run("-c", LARGE_PRODUCTS, cwd=folder).stdout)
    assert results == [2999 * MS, [9 * MS, 9 * MS, 10 * MS, 10 * MS], 50_000]


@pytest.fixture
def log(folder):
    """Write ten minutes of a link with losses, and a stall every 7 s. In nanoseconds, its times overflow 32 bits."""
    random, sent_s = np.random.default_rng(0), np.arange(30_000) / 50
    delays_s = 0.003 + random.exponential(0.001, len(sent_s)) + np.maximum(0.2 - sent_s % 7, 0)
    rows = np.column_stack((np.arange(len(sent_s)), sent_s, delays_s * 1e6))[random.random(len(sent_s)) > 0.01]
    header = "seq,time_s,rtt_µs"
    np.savetxt(folder / "log.csv", rows, "%d,%.2f,%d", newline="\r\n", header=header, comments="", encoding="cp1252")
    return "log.csv"


def test_stats_are_the_same(windows, folder, log):
    ours = cli_json("stats", log, cwd=folder)
    assert_same(json.loads(windows.truelag("stats", log, "--json", cwd=folder).stdout), ours)
    assert "periodic-stall" in codes(ours["findings"])


def test_a_profile_is_the_same(windows, folder, log):
    printed = windows.truelag("profile", log, "-o", "theirs.json", cwd=folder).stdout
    durations = re.compile(r"[\d.]+ [µm]?s\b").findall
    assert durations(printed) == durations(cli("profile", log, "-o", "ours.json", cwd=folder).stdout) != []
    theirs, ours = (json.loads((folder / f"{name}.json").read_text()) for name in ("theirs", "ours"))
    for part in ("summary", "channels"):
        assert_same(theirs[part], ours[part])


def test_a_report_is_the_same(windows, folder, log):
    windows.truelag("report", log, "-o", "theirs.html", cwd=folder)
    cli("report", log, "-o", "ours.html", cwd=folder)
    theirs, ours = ((folder / f"{name}.html").read_text(encoding="utf-8") for name in ("theirs", "ours"))
    assert_same(data_of(theirs), data_of(ours))


def test_the_demo_finds_what_linux_finds_in_its_run(windows, folder):
    theirs = json.loads(windows.truelag("demo", "--json", cwd=folder).stdout)
    ours = cli_json("stats", "truelag-demo/run", cwd=folder)
    for part in ("streams", "findings"):
        assert_same(theirs[part], ours[part])
    assert ours["streams"]["rtt"]["count"] > 100
    assert "rtt" in truelag.Profile.load(folder / "truelag-demo/profile.json")
    assert data_of((folder / "truelag-demo/report.html").read_text(encoding="utf-8"))
