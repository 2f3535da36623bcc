"""Whole labs in network namespaces, with a real sshd, real agents and the bundle."""

import json
import shlex
import signal
import time
from types import SimpleNamespace

import numpy as np
import pytest
from labs import Clock, Wiring, all_gone, descendants, lasting, probes, rows_in, toml
from support import TRUELAG, cli, cli_json, codes, refusal, wait_until

import truelag

CLOCKS = {
    "workstation": Clock(0, 0, 0),
    "robot": Clock(-86400, 5000, 90),
    "mocap": Clock(37, 123, -60),
    "policy": Clock(2.5, 900_000, 25),
}
DELAYS_S = {"wifi": (0.009, 0.002), "vicon": (0.001, 0.004), "gpu": (0.003, 0.001), "actions": (0.005, 0.002)}


@pytest.fixture
def wiring(namespace, start, tmp_path):
    return Wiring(namespace, start, tmp_path)


@pytest.fixture
def three_hosts(namespace, wiring, write):
    """A workstation, and a robot behind an agent that also probes a policy server on a cable of their own."""
    workstation, robot, policy = (namespace.another() for _ in range(3))
    for pair in ((workstation, robot), (workstation, policy), (robot, policy)):
        wiring.cable(*pair)
    (agent, reach), _ = wiring.agent(robot), wiring.agent(policy)
    hosts = {
        "workstation": {"reach": "local"},
        "robot": {"address": ["10.9.1.2", "10.9.3.1"], **reach},
        "policy": {"address": ["10.9.2.2", "10.9.3.2"], **reach},
    }
    links = probes(wifi=("workstation", "robot"), gpu=("workstation", "policy"), beside=("robot", "10.9.3.2"))

    def lab(**more):
        return write(toml({"hosts": hosts, "probes": links, **more}), "lab.toml")

    return SimpleNamespace(workstation=workstation, robot=robot, agent=agent, lab=lab)


def test_four_hosts_with_wrong_clocks_and_lopsided_links(namespace, wiring, start, write, python38, tmp_path):
    workstation, robot, mocap, policy = (namespace.another() for _ in range(4))
    pairs = ((workstation, robot), (workstation, mocap), (workstation, policy), (policy, robot))
    for pair, delays in zip(pairs, DELAYS_S.values()):
        wiring.cable(*pair, *delays)
    wiring.cable(workstation, robot)
    _, agent = wiring.agent(robot, *CLOCKS["robot"].words())
    cli("bundle", "-o", tmp_path / "truelag.pyz")
    start(*mocap.prefix, *CLOCKS["mocap"].words(), python38, "-B", tmp_path / "truelag.pyz", "reflect").address()
    sshd, home, environment = wiring.sshd(policy, "10.9.3.2")
    python = shlex.join([*CLOCKS["policy"].words(), python38])
    lab = {
        "hosts": {
            "workstation": {"address": "10.9.5.1", "reach": "local"},
            "robot": {"address": ["10.9.1.2", "10.9.4.2", "10.9.5.2"], **agent},
            "mocap": {"address": "10.9.2.2", "reach": "reflector"},
            "policy": {"address": "10.9.3.2", "reach": "ssh", "ssh": "lab-pc", "python": python},
        },
        "probes": probes(
            wifi=("workstation", "robot"),
            vicon=("workstation", "mocap"),
            gpu=("workstation", "policy"),
            actions=("policy", "10.9.4.2"),
            cable=("robot", "workstation"),
            ping=("workstation", "icmp://mocap"),
        ),
        "phases": lasting("8s"),
        "channels": {"action": "wifi/forward", "observation": "wifi/back"},
        "budgets": {"*/rtt": {"p50": "1s"}},
    }
    path, folder = write(toml(lab), "lab.toml"), tmp_path / "run"
    result = cli_json("measure", path, "-o", folder, prefix=workstation.prefix, env=environment)
    run = truelag.load(folder)

    leads = []
    for name in (*DELAYS_S, "cable"):
        probe, anchors = result["lab"]["probes"][name], run.info["clocks"][name]
        here, there = ((CLOCKS[probe[a]], anchors[b]["anchor_ns"]) for a, b in (("from", "local"), ("to", "remote")))
        for way, stamps, ends, floor_s in zip(
            ("forward", "back"),
            ("t1_ns t2_ns", "t3_ns t4_ns"),
            ((here, there), (there, here)),
            DELAYS_S.get(name, (0, 0)),
        ):
            stream = run[f"{name}/{way}"]
            rows = stream.records[~stream.lost]
            left, came = (clock.true_raw(rows[at], anchor) for at, (clock, anchor) in zip(stamps.split(), ends))
            truth = came - left
            assert len(truth) > 400
            assert truth.min() > floor_s * 1e9
            skew = 1e-4 * (np.abs(truth) + rows["high_ns"])  # a delay is in its own hosts' seconds
            assert np.all((rows["low_ns"] - skew <= truth) & (truth <= rows["high_ns"] + skew)), stream.name
            assert np.all(np.abs(rows["delay_ns"] - truth) <= stream.error_bound_s * 1e9 + skew)
        sent = run[f"{name}/rtt"].records
        on_timeline = sent["sent_ns"] - run["wifi/rtt"].sent_ns[0]
        leads.append((on_timeline - here[0].true_raw(sent["t1_ns"], here[1]), probe["from"]))
    # One timeline: each host's times stand off the real raw clock by what the coordinator's do.
    hosts = result["lab"]["hosts"]
    for lead, host in leads:
        allowed_s = hosts[host]["timeline_error_s"] + hosts["workstation"]["timeline_error_s"]
        assert np.abs(lead - leads[0][0][0]).max() < allowed_s * 1e9 + 1e5

    # The cable, though probed from the other end, shows what the lopsided link beside it cannot.
    wifi, alone = (run[f"{name}/forward_wire"].to_pandas().dropna() for name in ("wifi", "actions"))
    assert wifi.low_s.min() > 0.0075 > 0.001 > alone.low_s.min()
    assert result["streams"]["wifi/forward"]["details"]["clock"]["tightened_by"] == "cable"
    findings = [(finding["code"], finding["stream"]) for finding in result["findings"]]
    assert ("asymmetry", "wifi/rtt") in findings
    assert any("mocap's clock is 37 s ± " in one["message"] for one in result["findings"] if one["code"] == "tai-utc")
    assert not {"partial-run", "paths-disagree"} & codes(result["findings"])
    assert result["streams"]["ping/rtt"]["min_s"] > sum(DELAYS_S["vicon"])
    assert "ping/forward" not in run
    assert result["lab"]["probes"]["wifi"]["control"]["missed_share"]["100"] == 1
    assert hosts["policy"]["interfaces"]["eth4"]["sent_bytes"] > 100_000  # with no psutil there
    assert result["check"]["verdict"] == "pass"
    assert truelag.Profile.load(result["profile"])["action"].summary()["p50_s"] > 0.0075

    wait_until(lambda: all_gone(descendants(sshd)))
    assert list(home.rglob("*")) == [home / "tmp"]


def test_a_killed_agent_leaves_a_partial_run_that_says_so(three_hosts, start, tmp_path):
    lab, folder = three_hosts.lab(phases=lasting("10s"), patience="4s"), tmp_path / "run"
    program = start(*three_hosts.workstation.prefix, *TRUELAG, "measure", lab, "-o", folder, "--json")
    wait_until(lambda: rows_in(folder, "beside/rtt") > 50)
    station = descendants(three_hosts.agent)
    three_hosts.agent.kill()
    result = json.loads(program.result(status=3)[0])
    states = {name: one["state"] for part in ("hosts", "probes") for name, one in result["lab"][part].items()}
    assert (states["robot"], states["beside"], states["policy"], states["gpu"]) == (
        "lost",
        "lost",
        "measured",
        "measured",
    )
    assert any(one["code"] == "partial-run" and "robot was lost after" in one["message"] for one in result["findings"])
    assert 50 < result["streams"]["beside/rtt"]["count"] < 900 < len(truelag.load(folder)["gpu/send_lateness"])
    assert (
        result["lab"]["probes"]["wifi"]["control"]["missed_share"]["10"] < result["streams"]["wifi/rtt"]["loss_share"]
    )
    assert all_gone(station)


@pytest.mark.parametrize("reach", ["agent", "ssh"])
def test_what_was_measured_during_a_partition_arrives_afterwards(namespace, wiring, start, write, tmp_path, reach):
    workstation, robot, camera = (namespace.another() for _ in range(3))
    wiring.cable(workstation, robot)
    wiring.cable(robot, camera)
    environment, how = None, {"reach": "ssh", "ssh": "lab-pc", "python": TRUELAG[0]}
    if reach == "ssh":
        robot.run("echo 0 0 > /proc/sys/net/ipv4/ping_group_range")
        *_, environment = wiring.sshd(robot, "10.9.1.2")
    else:
        _, how = wiring.agent(robot)
    hosts = {"robot": {"address": "10.9.1.2", **how}, "camera": {"address": "10.9.2.2", "reach": "none"}}
    links = {"eye": {"from": "robot", "target": "icmp://camera", "rate": 100}}
    lab, folder = write(toml({"hosts": hosts, "probes": links, "phases": lasting("6s")}), "lab.toml"), tmp_path / "run"
    program = start(*workstation.prefix, *TRUELAG, "measure", lab, "-o", folder, "--json", env=environment)
    wait_until(lambda: rows_in(folder, "eye/rtt") > 0)
    for host in (workstation, robot):
        host.filter("iifname eth1 drop")
    time.sleep(7)  # past the end, and past a new connection
    assert rows_in(folder, "eye/send_lateness") < 600
    for host in (workstation, robot):
        host.run("nft flush ruleset")
    result = json.loads(program.result()[0])
    run = truelag.load(folder)
    assert run["eye/send_lateness"].records["seq"].tolist() == list(range(600))
    assert (run["eye/rtt"].duplicates, int(run["eye/rtt"].lost.sum())) == (0, 0)
    assert {"host-cut-off", "partial-run"} & codes(result["findings"]) == {"host-cut-off"}


def test_the_others_stop_by_themselves_when_the_coordinator_dies(three_hosts, start, tmp_path):
    lab, folder = three_hosts.lab(phases=lasting("1h"), patience="5s"), tmp_path / "run"
    program = start(*three_hosts.workstation.prefix, *TRUELAG, "measure", lab, "-o", folder)
    wait_until(lambda: rows_in(folder, "beside/rtt") > 50)
    stations = [*descendants(program), *descendants(three_hosts.agent)]
    program.process.send_signal(signal.SIGKILL)
    wait_until(lambda: all_gone(stations))
    assert len(stations) > 4
    assert three_hosts.agent.process.poll() is None
    assert "incomplete-run" in codes(cli_json("stats", folder)["findings"])
    cli(
        "measure", three_hosts.lab(phases=lasting("1s")), "-o", folder, "--force", prefix=three_hosts.workstation.prefix
    )


def test_a_camera_s_bursts_queue_on_a_slow_link(namespace, wiring, write, tmp_path):
    workstation, robot = namespace.another(), namespace.another()
    wiring.cable(workstation, robot, bits_per_s=4e6)
    _, agent = wiring.agent(robot)
    load = {"from": "robot", "to": "workstation", "rate": "2.8Mbit/s", "frames": 10}
    lab = {
        "hosts": {"workstation": {"address": "10.9.1.1", "reach": "local"}, "robot": {"address": "10.9.1.2", **agent}},
        "probes": probes(wifi=("workstation", "robot")),
        "phases": [*lasting("5s"), {"name": "camera", "duration": "5s", "load": [load]}],
    }
    folder = tmp_path / "run"
    result = cli_json("measure", write(toml(lab), "lab.toml"), "-o", folder, prefix=workstation.prefix)
    (queueing,) = [finding for finding in result["findings"] if finding["code"] == "queueing"]
    assert queueing["stream"] == "wifi/rtt"
    assert "'camera'" in queueing["message"]
    assert "way back" in queueing["message"]
    (sent,) = result["lab"]["phases"]["camera"]["loads"]
    assert 0.5 * 2.8e6 < sent["arrived_bits_per_s"] <= sent["sent_bits_per_s"] < 1.02 * 2.8e6
    idle, loaded = (cli_json("stats", folder, "--phase", name)["streams"]["wifi/back"] for name in ("idle", "camera"))
    assert loaded["p50_s"] > idle["p50_s"] + 0.01
    assert loaded["p50_s"] == result["lab"]["probes"]["wifi"]["phases"]["camera"]["back"]["p50_s"]


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"ssh": "lab-pc", "python": "python2.1"}, "Name its Python with the key `python`"),
        ({"ssh": "guest@lab-pc"}, "ssh-copy-id guest@lab-pc"),
        ({"ssh": "-oProxyCommand=touch pwned"}, "Check that `ssh"),
    ],
)
def test_ssh_says_why_it_did_not_get_in(namespace, wiring, write, tmp_path, entry, said):
    workstation, robot = namespace.another(), namespace.another()
    wiring.cable(workstation, robot)
    *_, environment = wiring.sshd(robot, "10.9.1.2")
    hosts = {"robot": {"address": "10.9.1.2", "reach": "ssh", **entry}}
    lab = write(toml({"hosts": hosts, "probes": probes(own=("robot", "robot"))}), "lab.toml")
    line = refusal("measure", lab, "-o", tmp_path / "run", prefix=workstation.prefix, env=environment, cwd=tmp_path)
    assert "nothing could be measured. robot is missing." in line
    assert said in line
    assert not (tmp_path / "run").exists()
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize("groups", ["1 0", "0 0"], ids=["raw socket", "ping socket"])
@pytest.mark.parametrize("target", ["10.9.0.2", "fd09::2"])
def test_icmp_counts_the_echoes_that_a_firewall_drops(namespace, tmp_path, groups, target):
    device = namespace.neighbour(["10.9.0.1/24", "fd09::1/64"], ["10.9.0.2/24", "fd09::2/64"])
    namespace.run(f"echo {groups} > /proc/sys/net/ipv4/ping_group_range || test '{groups}' = '1 0'")
    for family in ("icmp", "icmpv6"):
        device.filter(f"{family} type echo-request @th,96,32 {{ 5, 6, 20 }} drop")
    options = ("--rate", 50, "--duration", "1s", "--size", 33, "-o", tmp_path / "run")
    streams = cli_json("probe", f"icmp://{target}", *options, prefix=namespace.prefix)["streams"]
    assert list(streams) == ["rtt", "rtt_wire", "send_lateness"]
    assert (streams["rtt"]["lost"], streams["rtt"]["duplicates"], streams["rtt"]["lost_forward"]) == (3, 0, None)
    assert streams["rtt_wire"]["details"]["timestamps"] == {"t1": "kernel", "t4": "kernel"}
    assert 0 < streams["rtt_wire"]["p50_s"] < streams["rtt"]["p50_s"]


def test_icmp_says_what_stands_in_its_way(namespace, tmp_path):
    namespace.neighbour(["10.9.0.1/24"], ["10.9.0.2/24"]).filter("icmp type echo-request drop")
    arguments = ("probe", "icmp://10.9.0.2", "-o", tmp_path / "run")
    assert "Cannot ping 10.9.0.2: no reply" in refusal(*arguments, prefix=namespace.prefix)
    assert "ping_group_range" in refusal(*arguments, prefix=(*namespace.prefix, "unshare", "-U"))
