"""Check `chain` on a table with a column for each stage."""

import re

import numpy as np
import pytest
from support import cli, cli_json, refusal

STAGES = "read,sent,applied"


@pytest.fixture
def table(tmp_path):
    """Write 500 messages in microseconds, across a 32-bit wrap. The hops take 2 and 5 ms, and ten are lost."""
    read = 2**32 - 2_000_000 + 10_000 * np.arange(500) + np.random.default_rng(0).integers(0, 50, 500)
    rows = [
        f"{time % 2**32},{(time + 2000) % 2**32},{'' if row % 50 == 25 else (time + 7000) % 2**32}"
        for row, time in enumerate(read)
    ]
    (path := tmp_path / "log.csv").write_text("\n".join([STAGES, *rows]) + "\n")
    return path


def codes_of(result):
    return {finding["code"] for finding in result["findings"]}


def test_columns_are_stages(table, tmp_path):
    files = "-o", tmp_path / "run", "--report", tmp_path / "report.html", "--trace", tmp_path / "trace.json"
    result = cli_json("chain", table, "--stages", STAGES, "--unit", "us", "--policy", "sent", *files)
    whole = result["streams"]["end_to_end"]
    assert [whole[key] for key in ("count", "lost", "min_s", "max_s")] == [490, 10, 0.007, 0.007]
    assert (whole["origin"], whole["error_bound_s"]) == ("imported", None)
    assert "waterfall" in (tmp_path / "report.html").read_text()
    channels = cli_json("profile", tmp_path / "run", "-o", tmp_path / "lab.json")["channels"]
    assert [(one["p50_s"], one["lost"]) for one in channels.values()] == [(0.002, 0), (0.005, 10)]


def test_options_apply_or_are_reported(table):
    command = "chain", table, "--stages", "1,3,motor=1ms", "--unit", "us"
    result = cli_json(*command, "--clock-offset", "0", "--seq", "none", "--sheet", "one")
    assert [result["streams"]["end_to_end"][key] for key in ("p50_s", "error_bound_s")] == [0.008, 0]
    (unused,) = [one["message"] for one in result["findings"] if one["code"] == "unused-option"]
    assert "without --seq, --sheet," in unused
    remedy = re.search(r"`truelag (.*)`", refusal(*command, "--floor", "1ms"))[1].split()
    assert "unused-option" not in codes_of(cli_json(*remedy, table, "--unit", "us", "--floor", "1ms"))


def test_refusals(table):
    for flags, message in {
        ("--unit", "us"): "Its columns are: read, sent, applied.",
        ("--stages", STAGES): "Give it with --unit",
        ("--stages", "read,snet", "--unit", "us"): "Did you mean 'sent'",
        ("--stages", "read,1", "--unit", "us"): "a column of its own",
        ("--stages", "sent,read", "--unit", "us"): "'read' is usually 2 ms before 'sent'",
        (table, "--stages", STAGES): "Give it alone",
    }.items():
        assert message in refusal("chain", table, *flags)


def test_a_real_robot(corpus, tmp_path):
    path, stages = corpus / "robots/balancing_robot_wifi.csv", "sensor_read_s,state_sent_s,command_received_s,6"
    whole = cli_json("chain", path, "--stages", stages, "-o", tmp_path / "run")["streams"]["end_to_end"]
    assert [whole[key] for key in ("p50_s", "p99_s", "max_s")] == pytest.approx([0.035891, 0.038972, 0.04807], abs=1e-6)
    cli("profile", tmp_path / "run", "-o", tmp_path / "lab.json")
    assert "only those that one clock timed" in refusal("chain", path, "--stages", "1,2,3,4,5,6")


def written(path, change):
    """Write 1,000 messages at 50 Hz, whose hops take 4 to 5 ms, after `change` has edited their times in seconds."""
    hops = np.random.default_rng(0).uniform(0.004, 0.005, (1000, 3))
    times = 1.7e9 + 0.02 * np.arange(1000)[:, None] + hops.cumsum(axis=1)
    change(times)
    np.savetxt(path, times, "%.6f", ",", header=STAGES, comments="")
    return path


DAMAGE = {
    "early": lambda times: times[1:] - 1,
    "frozen": lambda times: times[0],
    "of 1980": lambda times: times[1:] - 1.4e9,
}


@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize("kind", DAMAGE)
def test_bad_timestamps_are_no_delay_loss_or_silence(tmp_path, kind, column):
    def damage(times):
        times[300:340, column] = DAMAGE[kind](times[299:340, column])

    path = written(tmp_path / "log.csv", damage)
    result = cli_json("chain", path, "--stages", STAGES, "--policy", "sent", "-o", tmp_path / "run")
    (warning,) = [one for one in result["findings"] if one["severity"] == "warning"]
    assert warning["code"] == "bad-stamps"
    assert "40 messages, the first on line 302," in warning["message"]
    whole = result["streams"]["end_to_end"]
    assert (whole["count"], whole["lost"]) == (960, 0)
    assert 0.0079 < whole["min_s"] < whole["age"]["max_s"] < 0.033
    channels = cli_json("profile", tmp_path / "run", "-o", tmp_path / "lab.json")["channels"]
    assert [one["max_s"] for one in channels.values()] == pytest.approx([0.005, 0.005], abs=1e-4)


@pytest.mark.parametrize("is_logged_on_arrival", [False, True])
def test_a_message_that_was_overtaken_has_good_timestamps(tmp_path, is_logged_on_arrival):
    def delay(times):
        times[[100, 300, 301], 1:] += 0.305
        times[:] = times[np.argsort(times[:, 2 * is_logged_on_arrival])]

    result = cli_json("chain", written(tmp_path / "log.csv", delay), "--stages", STAGES)
    assert "bad-stamps" not in codes_of(result)
    assert result["streams"]["end_to_end"]["max_s"] == pytest.approx(0.314, abs=0.001)


def test_a_column_that_never_changes_is_refused(tmp_path):
    path = written(tmp_path / "log.csv", lambda times: times[:, 0].fill(1.7e9))
    assert "Leave out of --stages" in refusal("chain", path, "--stages", STAGES)
    cli("chain", path, "--stages", "sent,applied")
