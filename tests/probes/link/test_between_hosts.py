"""Test the probe between network namespaces, with the kernel's firewall as the truth."""

import json
import re
import shutil

import pytest
from overlap import overlapped
from support import TRUELAG, cli_json, codes, recorded, refusal, wait_until

from truelag.cli.overwrite import REPORT_MARK


def add_robot(namespace):
    """Return a new host that is cabled to this one, with private, public and IPv6 addresses."""
    here = ("10.9.0.1/24", "198.51.100.1/24", "fd09::1/64")
    return namespace.neighbour(here, ("10.9.0.2/24", "10.9.0.3/24", "198.51.100.2/24", "fd09::2/64"))


def probe(host, tmp_path, target, *options):
    """Probe from the host for a second, and return the printed JSON."""
    arguments = ("--duration", "1s", "-o", tmp_path / "run", "--force", *options)
    return cli_json("probe", target, *arguments, setup=[host.enter])


def seq_is(offset, numbers):
    """Return an nftables match on the sender's sequence number, which is `offset` bytes into the UDP payload."""
    return f"@th,{64 + 8 * offset},32 {{ {', '.join(map(str, numbers))} }}"


@overlapped
def test_loss_is_put_down_to_the_right_direction(namespace, start, tmp_path):
    robot = add_robot(namespace)
    start(*robot.prefix, *TRUELAG, "reflect").address()
    robot.filter(f"udp dport 8620 {seq_is(0, [5, 6, 7, 20])} drop")
    namespace.filter(f"udp sport 8620 {seq_is(24, [8, 30])} drop")
    rtt = probe(namespace, tmp_path, "10.9.0.2")["streams"]["rtt"]
    assert (rtt["lost"], rtt["lost_forward"], rtt["lost_back"]) == (6, 4, 2)
    assert rtt["loss_bursts"]["lengths"] == {"1": 2, "4": 1}


@overlapped
def test_sends_that_this_host_refuses_are_reported_and_shift_no_stamp(namespace, start, tmp_path):
    robot = add_robot(namespace)
    start(*robot.prefix, *TRUELAG, "reflect").address()
    namespace.filter(f"udp dport 8620 {seq_is(0, [5, 20])} drop", hook="output")
    result = probe(namespace, tmp_path, "10.9.0.2")
    assert result["streams"]["rtt"]["lost_forward"] == 2
    assert set(result["streams"]["rtt_wire"]["details"]["timestamps"].values()) == {"kernel"}
    assert "send-errors" in codes(result["findings"])


@pytest.mark.parametrize(("target", "family"), [("10.9.0.3", "ip"), ("fd09::2", "ip6")])
@overlapped
def test_one_reflector_serves_each_address_and_dscp_holds_both_ways(namespace, start, tmp_path, target, family):
    robot = add_robot(namespace)
    start(*robot.prefix, *TRUELAG, "reflect").address()
    for host in (namespace, robot):
        host.filter(f"meta l4proto udp {family} dscp != 46 drop")
    wire = probe(namespace, tmp_path, target, "--dscp", 46, "--size", 3000)["streams"]["rtt_wire"]
    assert wire["lost"] == 0
    assert set(wire["details"]["timestamps"].values()) == {"kernel"}


@overlapped
def test_a_public_address_is_answered_only_if_allowed(namespace, start, tmp_path):
    robot = add_robot(namespace)
    strict = start(*robot.prefix, *TRUELAG, "reflect", "--json")
    strict.address()
    assert "--allow" in refusal("probe", "198.51.100.2", "-o", tmp_path / "run", setup=[namespace.enter])
    assert json.loads(strict.interrupt()[0])["answered"] == 0
    start(*robot.prefix, *TRUELAG, "reflect", "--allow", "198.51.100.0/24").address()
    assert probe(namespace, tmp_path, "198.51.100.2")["streams"]["rtt"]["lost"] == 0


@overlapped
def test_a_target_with_no_route(namespace, tmp_path):
    assert "route" in refusal("probe", "10.9.0.2", "-o", tmp_path / "run", setup=[namespace.enter])


@overlapped
def test_a_reflector_that_restarts_gives_loss_in_no_direction(namespace, start, tmp_path):
    robot = add_robot(namespace)
    first = start(*robot.prefix, *TRUELAG, "reflect")
    first.address()
    program = start(
        *namespace.prefix, *TRUELAG, "probe", "10.9.0.2", "--duration", "1h", "-o", tmp_path / "run", "--json"
    )
    wait_until(lambda: recorded(tmp_path / "run") > 20)
    first.interrupt()
    start(*robot.prefix, *TRUELAG, "reflect").address()
    before = recorded(tmp_path / "run")
    wait_until(lambda: recorded(tmp_path / "run") > before + 150)
    rtt = json.loads(program.interrupt()[0])["streams"]["rtt"]
    assert rtt["lost"] > 0
    assert (rtt["lost_forward"], rtt["lost_back"]) == (0, 0)


@overlapped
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


@overlapped
def test_a_full_disk_is_one_error_and_keeps_what_was_recorded(namespace, start, tmp_path):
    namespace.run(f"mount -t tmpfs -o size=160k none {tmp_path}")
    start(*namespace.prefix, *TRUELAG, "reflect").address()
    program = start(*namespace.prefix, *TRUELAG, "probe", "127.0.0.1", "--rate", 500, "-o", tmp_path / "run")
    assert "No space left on device. What was recorded so far is kept" in program.result(status=2)[1]
    result = cli_json("stats", tmp_path / "run", setup=[namespace.enter])
    assert result["streams"]["rtt"]["count"] > 500
    assert "incomplete-run" in codes(result["findings"])

    namespace.run(f"cd {tmp_path}; rm run/send_lateness.npy; echo '{REPORT_MARK}' > page")
    namespace.run(f"cd {tmp_path}; seq 9 > log; cat /dev/zero > x || true")
    message = refusal("report", tmp_path / "log", "--unit", "ms", "-o", tmp_path / "page", setup=[namespace.enter])
    assert "No space left" in message
    assert namespace.run(f"cat {tmp_path}/page; ls -A {tmp_path}").split() == [
        *REPORT_MARK.split(),
        "log",
        "page",
        "run",
        "x",
    ]
