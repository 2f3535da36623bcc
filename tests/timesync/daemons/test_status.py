"""Check the survey of a host's daemons. Idle programs stand in for any that would steer this machine's clock."""

import os
import shutil

import pytest
from support import cli, cli_json, codes, wait_until

from truelag.analysis.clocks.quality import assess_live
from truelag.core.clock_log import LOCKED, REFERENCE, UNREADABLE, UNSYNCHRONISED
from truelag.timesync.daemons.discovery import Process
from truelag.timesync.daemons.status import Status, combine_statuses

KERNEL_LOCKED, KERNEL_UNSYNCHRONISED = Status("kernel", LOCKED, error_s=0.004), Status("kernel", UNSYNCHRONISED)


def survey_of(commands, kernel=KERNEL_LOCKED, **states):
    """Return the survey of daemons with these command lines. Each is locked, unless `states` names it."""
    processes = [Process(words[0], words[1:], []) for words in map(str.split, commands)]
    statuses = [
        Status(one.name, state, one.steers, *((1e-6, 2e-6) if state == LOCKED else ()), remark="Ask nicely.")
        for one in processes
        if one.name != "phc2sys" and (state := states.get(one.name, LOCKED))
    ]
    return combine_statuses(processes, statuses, kernel)


@pytest.mark.parametrize(
    ("commands", "states", "competing"),
    [
        (["chronyd -F 1", "ptp4l -i eth0", "phc2sys -a -r"], {}, True),
        (["chronyd", "ptp4l -S -i eth0"], {}, True),
        (["systemd-timesyncd", "ptp4l", "phc2sys -s eth0 -w"], {}, True),
        (["chronyd -x", "ptp4l --time_stamping=software"], {}, False),
        (["chronyd", "ptp4l -i eth0", "phc2sys -a -r -E ntpshm"], {}, False),
        (["chronyd", "ptp4l -i eth0", "phc2sys -s CLOCK_REALTIME -c eth0 -w"], {}, False),
        (["chronyd", "ptp4l -i eth0", "phc2sys -a -rr"], {"ptp4l": REFERENCE}, False),
        (["chronyd", "ptp4l -i eth0", "phc2sys -a -r -r"], {"ptp4l": UNREADABLE}, False),
    ],
)
def test_competing_daemons(commands, states, competing):
    assert ("competing-daemons" in codes(survey_of(commands, **states).findings)) == competing


def test_only_the_remarks_that_no_finding_includes_are_listed():
    assert assess_live(survey_of(["chronyd"])).remarks == {"chronyd": "Ask nicely."}
    for state in (UNSYNCHRONISED, UNREADABLE):
        quality = assess_live(survey_of(["chronyd"], chronyd=state))
        assert (quality.remarks, "Ask nicely." in quality.findings[0].message) == ({}, True)


def test_serving_a_lidar_hides_no_unsynchronised_daemon():
    found = survey_of(["chronyd", "ptp4l -S"], chronyd=UNSYNCHRONISED, ptp4l=REFERENCE)
    assert (found.synchronised, found.error_s, codes(found.findings)) == (False, None, {"not-synchronised"})


def test_ptp4l_on_the_cards_clock_synchronises_the_system_only_through_phc2sys():
    alone = survey_of(["ptp4l -i eth0"])
    assert (alone.synchronised, alone.main.offset_s, "phc2sys" in alone.findings[0].message) == (False, None, True)
    assert survey_of(["ptp4l -i eth0", "phc2sys -a -r"], KERNEL_UNSYNCHRONISED).synchronised is False
    assert survey_of(["ptp4l -i eth0", "phc2sys -a -r"]).synchronised is True


@pytest.mark.parametrize("commands", [[], ["chronyd"]], ids=["absent", "forbidden"])
def test_without_a_daemons_word_the_kernel_gives_an_error_and_no_offset(commands):
    vouched, unknown = (
        survey_of(commands, kernel, chronyd=UNREADABLE) for kernel in (KERNEL_LOCKED, KERNEL_UNSYNCHRONISED)
    )
    assert (vouched.synchronised, vouched.main.offset_s, vouched.error_s) == (True, None, 0.004)
    assert (unknown.synchronised, unknown.main.offset_s, codes(unknown.findings)) == (False, None, {"not-synchronised"})


def test_ntpd_and_timesyncd_are_found_asked_and_seen_to_compete(namespace, start, tmp_path, corpus, monkeypatch):
    assert list(cli_json("clock", setup=[namespace.enter])["clocks"]) == ["kernel"]
    stand_ins = {
        "ntpd": ("ntpq", "centos-7.7_ntpq-pn"),
        "systemd-timesyncd": ("timedatectl", "timedatectl_timesync-status"),
    }
    for daemon, (client, answer) in stand_ins.items():
        start(*namespace.prefix, shutil.copy(shutil.which("cat"), tmp_path / daemon))
        (tmp_path / client).write_text(f"#!/bin/sh\ncat {corpus}/ntp/{answer}.txt\n")
        (tmp_path / client).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    wait_until(lambda: len(cli_json("clock", setup=[namespace.enter])["clocks"]) == 3)
    result = cli_json("clock", setup=[namespace.enter])
    assert result["clocks"]["ntpd"]["grandmaster"] == "72.5.72.15"
    assert result["clocks"]["systemd-timesyncd"]["grandmaster"] == "216.239.35.8 (time.google.com)"
    assert "competing-daemons" in codes(result["findings"])
    assert "systemctl disable --now systemd-timesyncd" in cli("doctor", setup=[namespace.enter]).stdout
