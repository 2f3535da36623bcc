"""Run real ptp4l and chronyd between namespaces, set up from configs/. They share one clock, so the true offset is 0.

None may steer it: ptp4l runs with `free_running 1`, and chronyd with -x.
"""

import contextlib
import re
import shlex
import shutil
import socket
import struct
import sys
import time

import numpy as np
import pytest
from support import ROOT, TRUELAG, cli_json, codes, concurrently, recorded, wait_until

import truelag
from truelag.timesync.daemons.discovery import Process

MASTER, ROBOT = "192.168.1.10", "192.168.1.20"


@pytest.fixture
def daemons(namespace, start, tmp_path):
    if not all(map(shutil.which, ("ptp4l", "pmc", "phc2sys", "chronyd", "chronyc"))):
        pytest.skip("needs linuxptp and chrony")
    namespace.run("mount -t tmpfs none /run")
    return Daemons(start, tmp_path)


class Daemons:
    """Start daemons that only measure, with their logs in one folder."""

    def __init__(self, start, folder):
        self.start, self.folder = start, folder

    def ptp4l(self, host, role, *options, name=None):
        """Start ptp4l with a role's configuration. Its socket and log have this name, or else the role's."""
        name = name or role
        log = shlex.quote(str(self.folder / f"{name}.log"))
        command = f"ptp4l -f {ROOT}/configs/ptp/{role}.conf -i cable -m -q --uds_address /run/{name}"
        safely = "--free_running 1 --time_stamping software --freq_est_interval 0"
        return self.start(*host.prefix, "sh", "-c", f"exec {command} {safely} {' '.join(options)} >{log}")

    def chronyd(self, host, role, *more):
        """Start chronyd with a role's configuration, without its public servers, and with these further lines."""
        text = (ROOT / f"configs/chrony/{role}.conf").read_text()
        text = re.sub(r"(?m)^(pool|driftfile|logdir) .*", "", text)
        own = [f"pidfile /run/{role}.pid", "bindcmdaddress /", f"logdir {self.folder}", *more]
        (self.folder / f"{role}.conf").write_text("\n".join([text, *own, ""]))
        return self.start(*host.prefix, "chronyd", "-x", "-d", "-u", "root", "-f", self.folder / f"{role}.conf")


def joined_by_cable(namespace):
    """Return the master and the robot, joined directly."""
    return namespace, namespace.neighbour([f"{MASTER}/24"], [f"{ROBOT}/24"])


def asymmetrically_bridged(namespace, start):
    """Return the master and the robot, joined by a bridge that takes 3 ms towards the robot and 1 ms back."""
    hosts = [namespace.neighbour([], [f"{ip}/24"], name) for name, ip in (("left", MASTER), ("right", ROBOT))]
    bridge = start(*namespace.prefix, sys.executable, ROOT / "tests/lopsided_bridge.py", "left", "right", 0.003, 0.001)
    assert bridge.process.stdout.readline()
    return hosts


def wait_for_clock(host, condition):
    """Run `truelag clock` on a host until its JSON meets the condition, and return that JSON."""
    seen = []
    wait_until(lambda: seen.append(cli_json("clock", setup=[host.enter])) or condition(seen[-1]))
    return seen[-1]


def samples_in(log):
    return log.read_text().count("master offset") if log.exists() else 0


def test_ptp4l_follows_then_loses_its_master_and_is_never_offset_0(namespace, daemons, tmp_path):
    master, robot = joined_by_cable(namespace)
    daemons.ptp4l(robot, "robot", "--message_tag 'left arm'")
    alone = wait_for_clock(robot, lambda seen: seen["clock"] == "ptp4l" and seen["state"] != "unreadable")
    assert (alone["synchronised"], alone["state"], alone["offset_s"]) == (False, "unsynchronised", None)

    grandmaster = daemons.ptp4l(master, "grandmaster")
    wait_until(lambda: samples_in(tmp_path / "robot.log") > 4)
    following = wait_for_clock(robot, lambda seen: seen["offset_s"] is not None)
    assert abs(following["offset_s"]) < 0.05
    assert (following["synchronised"], following["details"]["steers"]) == (False, False)  # it only measures
    leading = cli_json("clock", setup=[master.enter])
    assert (leading["synchronised"], leading["state"], leading["offset_s"]) == (None, "reference", None)

    grandmaster.kill()
    lost = wait_for_clock(robot, lambda seen: seen["state"] == "lost its master")
    assert (lost["synchronised"], lost["offset_s"], lost["rms_s"]) == (False, None, None)
    assert codes(lost["findings"]) == {"not-synchronised"}
    log = cli_json("clock", tmp_path / "robot.log")
    assert (log["state"], log["count"], log["skipped"]) == ("lost its master", 0, 0)
    assert (log["grandmaster"], abs(log["all"]["p50_s"]) < 0.001) == (following["grandmaster"], True)

    namespace.run("rm /run/robot")  # pmc then exits with 0 and says nothing, as when it is forbidden
    forbidden = cli_json("clock", setup=[robot.enter])
    assert (forbidden["synchronised"], forbidden["offset_s"], forbidden["clocks"]["ptp4l"]["state"]) == (
        cli_json("clock", setup=[robot.enter])["clocks"]["kernel"]["synchronised"],
        None,
        "unreadable",
    )


def test_the_offset_advised_for_a_falseticker_makes_chrony_lock(namespace, daemons, tmp_path):
    def feed_refclocks():
        """Send each refclock a sample, as gpsd does. NMEA's are 310 ms late."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            for name, offset_s in (("NMEA", -0.31), ("PPS", 0)):
                seconds, microseconds = divmod(time.time_ns() // 1000, 10**6)
                with contextlib.suppress(OSError):  # chronyd has not made its socket yet
                    sample = struct.pack("lldiiii", seconds, microseconds, offset_s, 0, 0, 0, 0x534F434B)
                    sender.sendto(sample, str(tmp_path / name))
        return True

    def start_chronyd(nmea_offset):
        lines = [
            f"refclock SOCK {tmp_path}/NMEA refid NMEA poll 0 filter 1 delay 0.1 offset {nmea_offset}",
            f"refclock SOCK {tmp_path}/PPS refid PPS poll 0 filter 1",
        ]
        return daemons.chronyd(namespace, "robot", *lines)

    advice = re.compile(r"NMEA is a falseticker.* add (\S+) to `offset`")
    chronyd = start_chronyd(0)
    seen = wait_for_clock(namespace, lambda seen: feed_refclocks() and advice.search(str(seen["findings"])))
    assert seen["synchronised"] is False
    chronyd.interrupt()
    start_chronyd(advice.search(str(seen["findings"]))[1])
    assert wait_for_clock(namespace, lambda seen: feed_refclocks() and seen["synchronised"])["findings"] == []


def test_captures_of_real_ptp_over_ethernet_and_udp(namespace, daemons, tmp_path):
    if not shutil.which("dumpcap"):
        pytest.skip("needs tshark")
    modes = {"ethernet-p2p": "-2 -P", "udp-e2e": "-4 -E"}

    def capture(name):
        master, robot = joined_by_cable(namespace.another())
        daemons.ptp4l(master, "grandmaster", modes[name], name=f"{name}-master")
        daemons.ptp4l(robot, "robot", modes[name], name=name)
        wait_until(lambda: samples_in(tmp_path / f"{name}.log") > 0)
        robot.run(f"dumpcap -q -i cable -c 200 -w - >{tmp_path}/{name}.pcapng")
        return cli_json("clock", tmp_path / f"{name}.pcapng")

    for result in concurrently(capture, modes):
        assert result["details"]["messages"]["Sync"]["median_interval_s"] == pytest.approx(0.125, rel=0.2)
        assert (abs(result["p50_s"]) < 0.001, abs(result["path_delay_s"]) < 0.001, result["skipped"]) == (True, True, 0)


def test_chrony_follows_then_loses_its_server_and_the_run_records_both(namespace, daemons, tmp_path, start):
    master, robot = joined_by_cable(namespace)
    daemons.chronyd(robot, "robot")
    reflector = start(*master.prefix, *TRUELAG, "reflect")
    alone = wait_for_clock(robot, lambda seen: seen["clock"] == "chronyd" and seen["state"] != "unreadable")
    assert (alone["synchronised"], alone["offset_s"]) == (False, None)

    server = daemons.chronyd(master, "grandmaster")
    following = wait_for_clock(robot, lambda seen: seen["synchronised"])
    assert (abs(following["offset_s"]) <= following["error_s"], following["grandmaster"]) == (True, MASTER)
    assert cli_json("clock", setup=[master.enter])["state"] == "reference"

    reflector.address()
    probe = start(*robot.prefix, *TRUELAG, "probe", MASTER, "--duration", "1h", "-o", tmp_path / "run", "--json")
    wait_until(lambda: recorded(tmp_path / "run") > 100)
    server.kill()
    lost = wait_for_clock(robot, lambda seen: not seen["synchronised"])
    assert (lost["state"], lost["offset_s"]) == ("lost its master", None)
    wait_until(lambda: "lost its master" in (tmp_path / "run/run.json").read_text())
    probe.interrupt()
    result = cli_json("clock", tmp_path / "run")
    assert [interval["state"] for interval in result["details"]["sync"]] == ["locked", "lost its master"]
    assert (result["synchronised"], "not-synchronised" in codes(result["findings"])) == (False, True)
    assert cli_json("clock", tmp_path / "tracking.log")["count"] >= 1


def true_delays_s(run):
    """Return the true forward and back delays of a probe's answered packets, as both hosts share one wall clock."""
    rtt, wire = (run[name].to_pandas().dropna(subset=["delay_s"]) for name in ("rtt", "rtt_wire"))
    wall_offset = (rtt.lead_there_ns.fillna(0) - rtt.lead_here_ns).to_numpy(float)
    forward, back = (wire.t2_ns - wire.t1_ns).to_numpy(float), (wire.t4_ns - wire.t3_ns).to_numpy(float)
    return (forward + wall_offset) / 1e9, (back - wall_offset) / 1e9


def test_on_an_asymmetric_link_the_daemons_are_wrong_by_1_ms_and_our_bound_holds_the_truth(
    namespace, daemons, tmp_path, start
):
    master, robot = asymmetrically_bridged(namespace, start)
    daemons.ptp4l(master, "grandmaster"), daemons.ptp4l(robot, "robot")
    daemons.chronyd(master, "grandmaster"), daemons.chronyd(robot, "robot", "log measurements")
    start(*master.prefix, *TRUELAG, "reflect").address()
    wait_until(lambda: samples_in(tmp_path / "robot.log") > 0)
    probes = {"link": (MASTER, "--rate", 100), "ntp": (f"ntp://{MASTER}", "--rate", 10)}

    def probe(name):
        return cli_json("probe", *probes[name], "--duration", "8s", "-o", tmp_path / name, setup=[robot.enter])

    for name, result in zip(probes, concurrently(probe, probes)):
        run, clock = truelag.load(tmp_path / name), result["streams"]["forward"]["details"]["clock"]
        forward, back = true_delays_s(run)
        assert clock["offset_low_s"] <= 0 <= clock["offset_high_s"]
        assert clock["offset_high_s"] - clock["offset_low_s"] < (forward + back).min() + 0.006
        measured = run["forward_wire"].to_pandas().dropna(subset=["delay_s"])
        assert np.all((measured.low_s <= forward) & (forward <= measured.high_s))
        assert forward.min() >= 0.001

    # A busy bridge forwards late. The link probe recorded by how much, while the daemons measured the same path.
    forward, back = true_delays_s(truelag.load(tmp_path / "link"))
    tolerance_s = 0.0005 + max(np.quantile(delays, 0.9) - delays.min() for delays in (forward, back)) / 2
    wait_until(lambda: samples_in(tmp_path / "robot.log") > 10)
    ptp = cli_json("clock", tmp_path / "robot.log")
    assert ptp["all"]["p50_s"] == pytest.approx(0.001, abs=tolerance_s)
    assert "long-path" in codes(ptp["findings"])
    chrony = wait_for_clock(robot, lambda seen: seen["synchronised"] and abs(seen["offset_s"] - 0.001) < 0.0005)
    assert chrony["error_s"] > chrony["offset_s"] + 0.002
    assert abs(cli_json("clock", tmp_path / "measurements.log")["p50_s"]) < tolerance_s  # it takes itself to be right


def test_two_synchronised_hosts_lend_the_probe_their_clocks(namespace, daemons, tmp_path, start):
    """Check that hosts synchronised over a cable estimate the true delays of an asymmetric link beside it."""
    master, robot = asymmetrically_bridged(namespace, start)
    master.run(f"ip link add sync type veth peer name sync netns {robot.pid}")
    for host, address in ((master, "10.0.0.1"), (robot, "10.0.0.2")):
        host.run(f"ip address add {address}/24 dev sync; ip link set sync up")
    daemons.chronyd(master, "grandmaster")
    daemons.chronyd(robot, "robot", "server 10.0.0.1 minpoll -3 maxpoll -3 xleave prefer trust")
    reflector = start(*master.prefix, *TRUELAG, "reflect")
    wait_for_clock(robot, lambda seen: seen["grandmaster"] == "10.0.0.1" and (seen["error_s"] or 1) < 0.0001)
    reflector.address()

    def probed():
        return cli_json("probe", MASTER, "--duration", "2s", "-o", tmp_path / "run", "--force", setup=[robot.enter])

    results = []  # the reflector takes a moment to learn of its own clock
    wait_until(
        lambda: results.append(probed()["streams"]) or "clocks" in results[-1]["back"]["details"]["clock"]["estimate"]
    )
    assert 0.001 <= results[-1]["forward_wire"]["min_s"] < 0.002 < 0.003 <= results[-1]["back_wire"]["min_s"]
    assert results[-1]["forward"]["error_bound_s"] > 0.0025  # they moved the estimate, and proved nothing


@pytest.mark.parametrize("role", ["grandmaster", "robot"])
def test_the_configurations_load_as_they_are(namespace, daemons, start, role):
    assert "makestep" in namespace.run(f"chronyd -x -p -f {ROOT}/configs/chrony/{role}.conf")
    commands = {}
    for unit in (f"lab-phc2sys-{role}", "lab-ptp4l@"):
        (line,) = re.findall(r"(?m)^ExecStart=/usr/sbin/(.*)", (ROOT / f"configs/ptp/{unit}.service").read_text())
        name, *arguments = line.replace("/etc/linuxptp/lab.conf", f"{ROOT}/configs/ptp/{role}.conf").split()
        commands[name] = arguments
    assert Process("phc2sys", commands["phc2sys"], []).steers
    # Without -r it leaves the system's clock alone, and with no ptp4l here it gets no further than this.
    waiting = start(*namespace.prefix, "phc2sys", "-m", "-q", *(word for word in commands["phc2sys"] if word != "-r"))
    assert "Waiting for ptp4l" in waiting.process.stdout.readline()
    refusing = start(*namespace.prefix, "ptp4l", "-m", "-q", "--free_running", "1", *commands["ptp4l"][:-1], "lo")
    assert "does not support requested timestamping" in "".join(refusing.result(status=255))
