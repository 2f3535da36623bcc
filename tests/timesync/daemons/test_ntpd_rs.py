"""Test the status of ntpd-rs. The values in `RECORDED` are those of a real 1.4.0, one of whose two servers was down."""

import os
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json, codes, wait_until

from truelag.core.clock_log import LOCKED, LOCKING, LOST, REFERENCE, UNSYNCHRONISED, ClockLog
from truelag.timesync.daemons import ntpd_rs
from truelag.timesync.daemons.common import clean_lines
from truelag.timesync.daemons.discovery import Process

SILENT = (8, 0, 2147483648.5)
AHEAD = (0, 0.0050049154099554094, 0.00016679801050731866)
STARTING, FOLLOWING, SERVING = (3, 0, 0, 16), (0, 0.010161304848771846, 0.0050049154099554094, 3), (0, 0, 0, 1)


def status(system, *sources):
    """Return what ntp-ctl prints. `system` is (leap, delay, dispersion, stratum); a source, (polls, offset, delay)."""
    names = ("leap_indicator", "root_delay_seconds", "root_dispersion_seconds", "stratum")
    lines = ['ntp_uptime_seconds{version="1.4.0",build_commit="-",build_commit_date="-"} 12.273092584']
    lines += [f"# TYPE ntp_system_{name} gauge\nntp_system_{name} {value}" for name, value in zip(names, system)]
    for at, name in enumerate(("unanswered_polls", "offset_seconds", "delay_seconds")):
        for number, source in enumerate(sources):
            lines.append(
                f'ntp_source_{name}{{name="lab:123",address="10.0.0.{number}:123",id="{number}"}} {source[at]}'
            )
    return "\n".join([*lines, "# EOF", ""])


RECORDED = status(FOLLOWING, SILENT, AHEAD)


def samples(text):
    log = ClockLog()
    ntpd_rs.read(clean_lines(text), log)
    return [sample for track in log.tracks.values() for sample in track.samples]


@pytest.mark.parametrize(
    ("text", "state", "offset_s"),
    [
        (status(STARTING), UNSYNCHRONISED, None),
        (status(STARTING, SILENT), UNSYNCHRONISED, None),
        (status(STARTING, (0, *SILENT[1:])), UNSYNCHRONISED, None),
        (status(STARTING, SILENT, AHEAD), LOCKING, -AHEAD[1]),
        (status((3, 0, 0, 10), AHEAD), LOCKING, -AHEAD[1]),  # with `local-stratum = 10`
        (RECORDED, LOCKED, -AHEAD[1]),
        (status(FOLLOWING, (0, -0.5, 0.001)), LOCKING, 0.5),
        (status(FOLLOWING, SILENT, (4, *AHEAD[1:])), LOST, None),
        (status(FOLLOWING), LOST, None),
        (status(SERVING), REFERENCE, None),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_each_state(text, state, offset_s):
    (sample,) = samples(text)
    assert (sample.state, sample.offset_s, sample.error_s is None) == (
        state,
        offset_s,
        state != LOCKED and offset_s != 0.5,
    )


@given(st.lists(st.floats(-0.01, 0.01), min_size=2, max_size=6), st.floats(1, 1e6))
def test_one_falseticker_does_not_set_the_offset(offsets, false_offset):
    (sample,) = samples(status(FOLLOWING, *((0, f"{offset:.20f}", 0.001) for offset in (false_offset, *offsets))))
    assert abs(sample.offset_s) <= 0.01


def test_a_status_that_is_cut_short_gives_no_sample():
    assert [len(samples(RECORDED + RECORDED[:end])) for end in (0, RECORDED.index("ntp_source"), -7, -1)] == [
        1,
        1,
        1,
        2,
    ]


def test_a_saved_status_gives_the_offset_and_the_maximum_error(write):
    result = cli_json("clock", write(RECORDED, "status.txt"))
    clock = result["clocks"]["ntpd-rs"]
    assert (clock["synchronised"], clock["grandmaster"], result["findings"]) == (True, "lab:123", [])
    assert clock["error_s"] == pytest.approx(0.005005 + 0.005005 + 0.010161 / 2, abs=1e-6)


@pytest.mark.parametrize(
    ("config", "steers"),
    [
        ("", True),  # it could not be read
        ("[[source]]\nmode = 'server'", True),
        ("[[ source ]]", True),
        ("source = [{ mode = 'server' }]", True),
        ("# [[source]]\n[source-defaults]\n[[server]]", False),
    ],
)
def test_it_steers_unless_it_has_no_source(config, steers):
    assert Process("ntpd-rs", [], [line.split() for line in config.splitlines()]).steers == steers


def test_it_is_found_asked_through_its_own_configuration_and_seen_to_compete(namespace, start, write, monkeypatch):
    """Idle shells stand in for the daemons, which would steer this machine's clock."""
    config, answer = write("[[source]]", "lab ntp.toml"), write(status(STARTING, AHEAD), "answer")
    client = write(f'#!/bin/sh\n[ "$*" = "status -f prometheus -c {config}" ] && cat {answer}', "ntp-ctl")
    client.chmod(0o755)
    monkeypatch.setenv("PATH", f"{config.parent}:{os.environ['PATH']}")

    def run_as(name, *arguments):
        start(*namespace.prefix, shutil.copy("/bin/sh", config.parent / name), "-s", "--", *arguments)
        wait_until(lambda: len(clock()["clocks"]) == len(started) + 2)
        started.append(name)

    def clock():
        return cli_json("clock", setup=[namespace.enter])

    started = []
    run_as("ntp-daemon", f"--config={config}")
    alone = clock()
    assert (alone["clocks"]["ntpd-rs"]["state"], codes(alone["findings"])) == (LOCKING, {"not-synchronised"})
    assert "systemctl restart ntpd-rs" in cli("doctor", setup=[namespace.enter]).stdout
    run_as("ntpd")
    assert "competing-daemons" in codes(clock()["findings"])
