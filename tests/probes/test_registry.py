"""Test the probe registry: the built-in specs, and a new probe in a plug-in."""

import re
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from labs import free_port, lasting, on_loopback, toml
from support import TRUELAG, cli, cli_json, concurrently, refusal
from versions import install_sleep_probe

from truelag import TruelagError
from truelag.core.plugins import load_object
from truelag.core.run import open_run
from truelag.core.validation import BOOLEAN
from truelag.lab.protocol import decode_probe, encode_probe
from truelag.probes.options import Option, read_key
from truelag.probes.registry import OPTIONS, SPECS, _collect_options, make_settings

PAUSE_MS = 20
SHORTEST_S = 0.9 * PAUSE_MS / 1000
"""A sleep is never shorter than it was asked to be, but for the rates of two clocks. The default is 1 ms."""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    return install_sleep_probe(tmp_path_factory.mktemp("extended"))


@pytest.mark.parametrize(
    "spec",
    [pytest.param(spec, marks=pytest.mark.extra) if spec.scheme == "video:" else spec for spec in SPECS],
    ids=lambda spec: spec.scheme or "reflector",
)
def test_a_spec_names_code_that_exists_and_agrees_with_the_others(spec):
    assert all(callable(load_object(name)) for name in (spec.recorder, spec.derivation, spec.responder) if name)
    assert [other for other in SPECS if other.scheme == spec.scheme.lower()] == [spec]
    assert (spec.feed_kind is None) == (spec.derivation is None)
    same_kind = [other for other in SPECS if spec.feed_kind and other.feed_kind == spec.feed_kind]
    assert all((other.tables, other.derivation) == (spec.tables, spec.derivation) for other in same_kind)
    for option in spec.options:
        assert (option.accepts, option.plan_key) == (OPTIONS[option.name].accepts, OPTIONS[option.name].plan_key)


@pytest.mark.parametrize(
    ("name", "default", "message"),
    [("duration", False, "is taken"), ("qos", False, "another type"), ("follow", True, "must default to False")],
)
def test_an_option_that_would_break_other_probes_is_refused(name, default, message):
    spec = replace(SPECS[0], options=(Option(name, BOOLEAN, default, ""),))
    with pytest.raises(TypeError, match=message):
        _collect_options([*SPECS, spec])


@pytest.mark.parametrize(
    ("content", "key"),
    [
        ("sésame\r\n".encode("utf-16"), "sésame"),
        ("sésame".encode("utf-8-sig"), "sésame"),
        (b"\xc2\xb5\xe9\x81", "Âµé\ufffd"),
    ],
)
def test_a_key_file_gives_the_released_key(write, content, key):
    assert read_key(write(content)) == key


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("a", {"rate": 0.5}, "--rate must be from 1 to 10000 Hz, not 0.5."),
        ("a", {"size": 43}, "--size must be from 44 to 65507 bytes, not 43."),
        ("a", {"size": 44, "key": "word"}, "--size must be from 112 to 65507 bytes, not 44."),
        ("a", {"dscp": 64}, "--dscp must be from 0 to 63, not 64."),
        ("ntp://a", {"size": 256}, "ntp://a: an NTP request takes no --size. Leave it out."),
        ("icmp://a:7", {}, "icmp://a:7: an echo request has no port. Leave it out."),
        ("zmq://a", {}, "TARGET needs a host and a port above 0, not 'zmq://a'."),
        ("zmq://a:1", {"reply_size": -1}, "--reply-size must be from 0 to 67108864 bytes."),
        ("zmq://a:1", {"request": "", "size": 99}, "so has its reply. Leave out --size and --reply-size."),
        ("ros2:imu", {}, "TARGET should be like ros2:/arm/state, not 'ros2:imu'."),
        ("ros2-echo:/a", {"qos": "fast"}, "--qos must be reliable or best-effort, not 'fast'."),
        ("loop:a", {"poisson": True}, "loop:a: a loop takes no --poisson. Leave it out."),
        ("rtsp://me:word@cam/main", {}, "To measure a camera, write video:rtsp://me:***@cam/main."),
        ("/dev/video0", {}, "To measure a camera, write video:/dev/video0."),
    ],
)
def test_a_bad_target_or_option_is_named(target, options, message):
    with pytest.raises(TruelagError, match=re.escape(message)):
        make_settings(target, options)


def test_a_lab_file_s_option_is_named_by_its_key():
    with pytest.raises(TruelagError, match=r"^display_delay must be"):
        make_settings("video:0", {"display_delay": "2s"}, dashes="")


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("a", {"rate": 5, "key": "word"}),
        ("NTP://a", {}),
        ("zmq://a:1", {"reply_size": 0}),
        ("vicon://a", {"size": 256}),
    ],
)
def test_settings_survive_a_plan(target, options):
    settings = make_settings(target, options)
    assert decode_probe(encode_probe(settings)) == settings


def test_a_new_probe_has_its_flag_its_table_and_its_stream(extended, tmp_path):
    run = tmp_path / "run"
    recorded = cli_json("probe", "sleep:nap", "--pause-ms", PAUSE_MS, "--duration", "0.3s", "-o", run, **extended)
    assert recorded["streams"]["nap"]["min_s"] > SHORTEST_S
    assert cli_json("stats", run, **extended)["streams"] == recorded["streams"]
    assert f"{run}: its feed is of the kind 'sleep'" in refusal("stats", run)
    with pytest.raises(TruelagError, match="install the plug-in"):
        open_run(run)
    manifest = run / "run.json"
    manifest.write_text(re.sub(r'"name": *"nap"', '"title": "nap"', manifest.read_text()))
    assert "the plug-in's sleep_probe.streams:derive failed on it (KeyError" in refusal("stats", run, **extended)
    table = run / "sleeps.npy"
    table.write_bytes(table.read_bytes().replace(b"began_ns", b"begun_ns"))
    assert "include time_ns, began_ns" in refusal("stats", run, **extended)


def test_a_new_probe_is_in_the_help_and_its_option_is_checked(extended, write, tmp_path):
    probes = {"nap": {"from": "a", "target": "sleep:nap", "pause_ms": 0}}
    lab = write(toml({"hosts": on_loopback("a"), "probes": probes}), "lab.toml")
    mistakes = {
        ("probe", "sleep:nap", "--pause-ms", 0): "--pause-ms must be a whole number from 1 to 1,000, not 0.",
        ("probe", "loop:arm", "--pause-ms", 5): "a loop takes no --pause-ms.",
        ("measure", lab): "line 2, probes.nap.pause_ms: 0 should be a whole number from 1 to 1,000",
    }
    errors = concurrently(lambda command: refusal(*command, "-o", tmp_path / "run", **extended), mistakes)
    assert [(expected, error) for expected, error in zip(mistakes.values(), errors) if expected not in error] == []
    words = " ".join(cli("probe", "--help", **extended).stdout.split())
    assert " or sleep:NAME." in words
    assert "--pause-ms MS Milliseconds to sleep for." in words


def test_a_new_probe_runs_from_the_bundle_with_no_other_packages(extended, tmp_path):
    cli("bundle", "-o", tmp_path / "truelag.pyz")
    arguments = f"probe sleep:nap --pause-ms {PAUSE_MS} --duration 0.3s -o run".split()
    environment = {"PYTHONPATH": str(extended["cwd"])}
    subprocess.run([sys.executable, "-S", "truelag.pyz", *arguments], cwd=tmp_path, env=environment, check=True)
    assert cli_json("stats", tmp_path / "run", **extended)["streams"]["nap"]["min_s"] > SHORTEST_S


def test_a_new_probe_runs_in_a_lab_locally_and_behind_an_agent(extended, start, write, tmp_path):
    port, hosts = free_port(socket.SOCK_STREAM), on_loopback("desk", "robot")
    start(*TRUELAG, "agent", "--listen", f"127.0.0.2:{port}", **extended).address()
    hosts["robot"] |= {"reach": "agent", "agent_port": port}
    probes = {host: {"from": host, "target": "sleep:nap", "pause_ms": PAUSE_MS} for host in hosts}
    lab = write(toml({"hosts": hosts, "probes": probes, "phases": lasting("2s")}), "lab.toml")
    streams = cli_json("measure", lab, "-o", tmp_path / "run", **extended)["streams"]
    assert {name: stream["min_s"] > SHORTEST_S for name, stream in streams.items()} == {
        "desk/nap": True,
        "robot/nap": True,
    }
