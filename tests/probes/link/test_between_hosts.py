"""The probe between network namespaces, with the kernel's own firewall as the truth."""

import json
import re
import shutil

import pytest
from support import TRUELAG, cli_json, codes, recorded, refusal, wait_until


@pytest.fixture
def robot(namespace):
    here = ("10.9.0.1/24", "198.51.100.1/24", "fd09::1/64")
    return namespace.neighbour(here, ("10.9.0.2/24", "10.9.0.3/24", "198.51.100.2/24", "fd09::2/64"))


@pytest.fixture
def probe(namespace, tmp_path):
    def probe(target, *options):
        arguments = ("--duration", "1s", "-o", tmp_path / "run", "--force", *options)
        return cli_json("probe", target, *arguments, prefix=namespace.prefix)

    return probe


def seq_is(offset, numbers):
    """A match on the sender's sequence number, so many bytes into the UDP payload."""
    return f"@th,{64 + 8 * offset},32 {{ {', '.join(map(str, numbers))} }}"


def test_loss_is_put_down_to_the_right_direction(namespace, robot, start, probe):
    start(*robot.prefix, *TRUELAG, "reflect").address()
    robot.filter(f"udp dport 8620 {seq_is(0, [5, 6, 7, 20])} drop")
    namespace.filter(f"udp sport 8620 {seq_is(24, [8, 30])} drop")
    rtt = probe("10.9.0.2")["streams"]["rtt"]
    assert (rtt["lost"], rtt["lost_forward"], rtt["lost_back"]) == (6, 4, 2)
    assert rtt["loss_bursts"]["lengths"] == {"1": 2, "4": 1}


def test_sends_that_this_host_refuses_are_reported_and_shift_no_stamp(namespace, robot, start, probe):
    start(*robot.prefix, *TRUELAG, "reflect").address()
    namespace.filter(f"udp dport 8620 {seq_is(0, [5, 20])} drop", hook="output")
    result = probe("10.9.0.2")
    assert result["streams"]["rtt"]["lost_forward"] == 2
    assert set(result["streams"]["rtt_wire"]["details"]["timestamps"].values()) == {"kernel"}
    assert "send-errors" in codes(result["findings"])


@pytest.mark.parametrize(("target", "family"), [("10.9.0.3", "ip"), ("fd09::2", "ip6")])
def test_one_reflector_serves_each_address_and_dscp_holds_both_ways(namespace, robot, start, probe, target, family):
    start(*robot.prefix, *TRUELAG, "reflect").address()
    for host in (namespace, robot):
        host.filter(f"meta l4proto udp {family} dscp != 46 drop")
    wire = probe(target, "--dscp", 46, "--size", 3000)["streams"]["rtt_wire"]
    assert wire["lost"] == 0
    assert set(wire["details"]["timestamps"].values()) == {"kernel"}


def test_a_public_address_is_answered_only_if_allowed(namespace, robot, start, probe, tmp_path):
    strict = start(*robot.prefix, *TRUELAG, "reflect", "--json")
    strict.address()
    assert "--allow" in refusal("probe", "198.51.100.2", "-o", tmp_path / "run", prefix=namespace.prefix)
    assert json.loads(strict.interrupt()[0])["answered"] == 0
    start(*robot.prefix, *TRUELAG, "reflect", "--allow", "198.51.100.0/24").address()
    assert probe("198.51.100.2")["streams"]["rtt"]["lost"] == 0


def test_a_target_with_no_route(namespace, tmp_path):
    assert "route" in refusal("probe", "10.9.0.2", "-o", tmp_path / "run", prefix=namespace.prefix)


def test_a_reflector_that_restarts_gives_loss_in_no_direction(namespace, robot, start, tmp_path):
    first = start(*robot.prefix, *TRUELAG, "reflect")
    first.address()
    probe = start(
        *namespace.prefix, *TRUELAG, "probe", "10.9.0.2", "--duration", "1h", "-o", tmp_path / "run", "--json"
    )
    wait_until(lambda: recorded(tmp_path / "run") > 20)
    first.interrupt()
    start(*robot.prefix, *TRUELAG, "reflect").address()
    before = recorded(tmp_path / "run")
    wait_until(lambda: recorded(tmp_path / "run") > before + 150)
    rtt = json.loads(probe.interrupt()[0])["streams"]["rtt"]
    assert rtt["lost"] > 0
    assert (rtt["lost_forward"], rtt["lost_back"]) == (0, 0)


def test_wireshark_decodes_the_exchange(namespace, start, tmp_path):
    if not shutil.which("tshark"):
        pytest.skip("needs tshark")
    start(*namespace.prefix, *TRUELAG, "reflect").address()
    start(*namespace.prefix, *TRUELAG, "probe", "127.0.0.1", "--duration", "1h", "-o", tmp_path / "run")
    wait_until(lambda: recorded(tmp_path / "run"))
    fields = "-e twamp.test.sender_seq_number -e twamp.test.sender_ttl -e udp.length"
    lines = namespace.run(f"tshark -i lo -c 5 -f 'udp src port 8620' -d udp.port==8620,twamp.test -T fields {fields}")
    rows = [list(map(int, re.findall(r"\d+", line))) for line in lines.splitlines()]
    assert rows == [[rows[0][0] + count, 64, 264] for count in range(5)]


def test_a_full_disk_is_one_error_and_keeps_what_was_recorded(namespace, start, tmp_path):
    namespace.run(f"mount -t tmpfs -o size=160k none {tmp_path}")
    start(*namespace.prefix, *TRUELAG, "reflect").address()
    probe = start(*namespace.prefix, *TRUELAG, "probe", "127.0.0.1", "--rate", 500, "-o", tmp_path / "run")
    assert "No space left on device. What was recorded so far is kept" in probe.result(status=2)[1]
    result = cli_json("stats", tmp_path / "run", prefix=namespace.prefix)
    assert result["streams"]["rtt"]["count"] > 500
    assert "incomplete-run" in codes(result["findings"])

    namespace.run(f"cd {tmp_path}; rm run/send_lateness.npy; echo '<title>Timing report' > page")
    namespace.run(f"cd {tmp_path}; seq 9 > log; cat /dev/zero > x || true")
    message = refusal("report", tmp_path / "log", "--unit", "ms", "-o", tmp_path / "page", prefix=namespace.prefix)
    assert "No space left" in message
    assert namespace.run(f"cat {tmp_path}/page; ls -A {tmp_path}").split() == [
        "<title>Timing",
        "report",
        "log",
        "page",
        "run",
        "x",
    ]
