"""Test that a probe's delay is laid to the right place: a host's CPU, a host's interface, or the link."""

import functools
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from labs import simulated_lab
from support import TRUELAG, cli, codes, stream_of

import truelag
from truelag.analysis.findings import round_trip_parts
from truelag.analysis.findings.analyse import analyse
from truelag.core.run import Run
from truelag.core.stream import make_records
from truelag.core.units import MS, format_duration
from truelag.derive.streams import derive_streams
from truelag.probes.link.accounting import KERNEL_T1, KERNEL_T4

COUNT = 2000
RANDOM = np.random.default_rng(0).random(COUNT)
LOADED = np.arange(COUNT) >= COUNT // 2
OWN_CODES = {"host-overloaded", "queueing", "late-sends"}


def measured(wire_ms=0.01, *, has_load=False, late_ms=0.05, **parts_ms):
    """Return a lab whose link from desk to robot spends these times in its hosts, beyond an idle host's own."""
    phases = [("idle", 0, 10), ("camera", 10, 20)]
    links = {"link": ("desk", "robot", wire_ms, wire_ms)}
    run, _ = simulated_lab({"desk": (0, 0), "robot": (5, 20)}, links, seconds=20, phases=phases)
    if has_load:
        load = {"from": "desk", "to": "robot", "bits_per_s": 1e6, "frame_hz": 30, "table": "desk:load:1"}
        run.info["lab"]["phases"][1]["loads"].append(load)
    wire = run["link/rtt_wire"]
    records = wire.records.copy()
    columns = {"queued_here": "t1_ns", "waking_there": "t2_ns", "queued_there": "t3_ns", "waking_here": "t4_ns"}
    for part, column in columns.items():
        extra = np.rint((0.03 + np.zeros(COUNT) + parts_ms.get(part, 0)) * MS).astype(np.int64)
        records[column] += extra if part.startswith("waking") else -extra
        records["delay_ns"] += extra
    lateness = stream_of(np.zeros(COUNT) + late_ms, name="link/send_lateness", kind="lateness", details={"target": "x"})
    streams = [replace(run["link/rtt"], records=records), wire, lateness]
    return derive_streams(Run("lab", streams, run.info, tables=run.tables))


def own_findings(run):
    return [one for one in analyse(run).findings if one.code in OWN_CODES]


@pytest.mark.parametrize(
    "parts",
    [{}, {"waking_there": 0.4}, {"waking_here": 4 * (RANDOM < 0.005)}, {"wire_ms": 4, "waking_there": 3}],
    ids=["an idle cable", "a slow computer", "stray waits", "most is on the wire"],
)
def test_what_is_no_overload(parts):
    assert own_findings(measured(**parts)) == []


def test_a_tail_that_is_the_hosts_is_noted_without_a_warning():
    (finding,) = own_findings(measured(waking_here=3 * (RANDOM < 0.02)))
    assert (finding.code, finding.severity) == ("host-overloaded", "info")


@pytest.mark.parametrize(
    ("parts", "who"),
    [
        ({"waking_here": 5.8}, "desk"),
        ({"waking_there": 4 * (RANDOM < 0.2)}, "robot"),
        ({"waking_there": 60 * (np.arange(COUNT) // 40 == 9)}, "robot"),
        ({"waking_here": 3, "waking_there": 3}, "desk and robot"),
    ],
)
def test_an_overloaded_host_is_named_first(parts, who):
    first = analyse(measured(**parts)).findings[0]
    assert (first.code, first.severity, first.stream) == ("host-overloaded", "warning", "link/rtt")
    assert f"a core on {who}," in first.message


def test_late_sends_are_reported_once():
    late_ms = 30 * (RANDOM > 0.9)
    assert [one.code for one in own_findings(measured(late_ms=late_ms))] == ["late-sends"]
    (finding,) = own_findings(measured(late_ms=late_ms, waking_here=5))
    assert (finding.code, "sent over 30 ms late" in finding.message) == ("host-overloaded", True)


@pytest.mark.parametrize(("part", "host"), [("queued_here", "desk"), ("queued_there", "robot")])
@pytest.mark.parametrize("has_load", [True, False], ids=["the lab's load", "other traffic"])
def test_a_queue_in_a_hosts_own_interface_is_no_lack_of_cpu(part, host, has_load):
    (finding,) = own_findings(measured(has_load=has_load, **{part: 18 * RANDOM * LOADED}))
    assert (finding.code, finding.stream) == ("queueing", "link/rtt")
    assert f"{host}'s own network interface" in finding.message


def test_a_host_that_the_load_keeps_busy_is_no_queue():
    assert [one.code for one in own_findings(measured(has_load=True, waking_here=5 * LOADED))] == ["host-overloaded"]


def test_a_long_recording_is_judged_by_stretches_of_all_of_it(monkeypatch):
    monkeypatch.setattr(round_trip_parts, "_STRETCHES", 20)
    monkeypatch.setattr(round_trip_parts, "_STRETCH_ROWS", 10)
    (finding,) = own_findings(measured(waking_here=5 * LOADED))
    assert "For 50% of" in finding.message


def test_streams_that_lost_different_rows_to_damage_are_not_compared():
    whole, wire = stream_of([1, 9, 1, 9]), stream_of([1, 9, 1, 9])
    wire = replace(wire, records=make_records(seq=np.array([0, 2, 3]), delay_ns=np.array([1, 1, 9]) * MS))
    parts = round_trip_parts.split_round_trips(whole, wire)
    assert np.array_equal(parts.rtt, parts.wire)


def test_the_queue_that_the_release_did_not_see(cases):
    analysis = analyse(truelag.load(cases / "runs/egress_queue"))
    first, phases = analysis.findings[0], analysis.lab["probes"]["policy"]["phases"]
    assert (first.code, first.stream) == ("queueing", "policy/rtt")
    assert "robot's own network interface" in first.message
    assert "from {} to {}.".format(*(format_duration(one["rtt"]["p99_s"]) for one in phases.values())) in first.message
    assert "18.3 ms" in first.message
    assert "host-overloaded" not in codes(analysis.findings)


def test_a_real_queue_in_the_probing_hosts_interface(namespace, start, tmp_path):
    robot = namespace.neighbour(["10.9.0.1/24"], ["10.9.0.2/24"])
    # On one core, the reflector often replies before the probe has woken for its request's transmit timestamp.
    on_one_core = functools.partial(os.sched_setaffinity, 0, {max(os.sched_getaffinity(0))})
    start(*robot.prefix, *TRUELAG, "reflect", preexec_fn=on_one_core).address()
    namespace.run("tc qdisc add dev cable root tbf rate 1mbit burst 1600 limit 12000")
    flood = """
import socket, time
camera = socket.socket(type=socket.SOCK_DGRAM)
print(flush=True)
while True:
    for _ in range(4):
        camera.sendto(bytes(1000), ("10.9.0.2", 9))
    time.sleep(0.025)
"""
    start(*namespace.prefix, sys.executable, "-c", flood).process.stdout.readline()
    options = ("--rate", 100, "--duration", "2s", "-o", tmp_path / "run")
    cli("probe", "10.9.0.2", *options, setup=[namespace.enter, on_one_core])
    run = truelag.load(tmp_path / "run")
    (queue,) = [one for one in own_findings(run) if one.code == "queueing"]
    assert "the probing host's own network interface" in queue.message
    assert np.median(run["rtt_wire"].arrived_ns) < MS < np.median(run["rtt"].arrived_ns)
    assert KERNEL_T4 not in run["rtt_wire"].records["stamped"] & (KERNEL_T1 | KERNEL_T4)


@pytest.mark.slow
@pytest.mark.linux
def test_a_real_reflector_beside_busy_processes(start, tmp_path):
    on_one_core = ("taskset", "-c", max(os.sched_getaffinity(0)))
    reflector = start(*on_one_core, *TRUELAG, "reflect", "--listen", "127.0.0.1:0")
    address = reflector.address()
    os.setpriority(os.PRIO_PROCESS, reflector.process.pid, 10)
    for _ in range(3):
        start(*on_one_core, sys.executable, "-Sc", "print(flush=True)\nwhile True: pass").process.stdout.readline()
    cli("probe", address, "--rate", 200, "--duration", "1.5s", "-o", tmp_path / "run")
    first = analyse(truelag.load(tmp_path / "run")).findings[0]
    assert first.code == "host-overloaded"
    assert "the reflector's host" in first.message
