"""Check what the terminal shows: the verdict first, one screen after a recording, and a profile's statistics."""

import gzip
import json
import os
import sys

import numpy as np
import pytest
from labs import simulated_lab
from support import ROOT, cli, cli_json, reflecting, refusal, run_of, stream_of

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.cli.demo import demo
from truelag.cli.results import print_analysis
from truelag.cli.terminal import print_table
from truelag.derive.streams import derive_streams

WIFI_LIKE = ROOT / "configs/profiles/wifi-like.json"
VERDICTS = ("Fine", "Not fine", "Inconclusive")


def test_a_probe_fits_on_one_screen_and_all_prints_what_stats_does(tmp_path):
    narrow = {**os.environ, "COLUMNS": "80"}
    with reflecting() as reflector:
        arguments = "probe", reflector.address, "--duration", "0.5s", "--rate", 400, "-o", tmp_path, "--force"
        brief, full = (cli(*arguments, *flags, env=narrow).stdout for flags in ((), ("--all",)))
    assert brief.startswith(VERDICTS)
    assert len(brief.splitlines()) <= 22 < len(full.splitlines())
    assert [line.split()[0] for line in brief.splitlines() if " 0% " in line] == ["rtt", "forward", "back", "rtt_wire"]
    assert full == cli("stats", tmp_path, env=narrow).stdout


def test_many_streams_with_many_faults_fit_on_one_screen_and_the_rest_is_counted(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    random, streams = np.random.default_rng(0), []
    for number in range(30):
        delays = 3 + random.exponential(0.3, 1000)
        if number >= 25:
            delays[random.random(1000) < 0.05] = np.nan
            delays[500:530] += np.arange(300, 0, -10) * (number - 24)
        streams.append(stream_of(delays, name=f"[b]{number}"))
    print_analysis(analyse(run_of(*streams)), as_json=False, in_full=False)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 22
    assert lines[1].startswith("cause   [b]29: ")
    assert all(any(line.startswith(f"[b]{number} ") for line in lines) for number in range(25, 30))
    assert any(line.startswith("22 more") for line in lines)
    assert "more warning" in lines[-1]


@pytest.mark.slow
def test_the_demo_prints_a_summary_before_its_cart_poles(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("truelag.cli.demo._DURATION_S", 2)
    demo(tmp_path)
    summary, _, cart_poles = capsys.readouterr().out.partition("cart-poles")
    assert summary.strip().startswith(VERDICTS)
    assert len(summary.strip().splitlines()) <= 22
    assert "Delays replayed in order" in cart_poles


def test_a_table_that_is_slightly_too_wide_keeps_its_cells_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "82")
    stalls = "17, longest 32.9 ms"
    print_table({name: {"lost forward, back": "16, 4", "stalls": stalls} for name in ("rtt", "forward", "back")})
    assert capsys.readouterr().out.count(f"  {stalls}") == 3


def test_stats_describes_a_profile_however_it_was_saved(tmp_path, write):
    delays = np.full(1000, 0.004)
    delays[100:110], delays[500] = np.linspace(0.104, 0.014, 10), np.nan
    truelag.Profile.from_delays({"action": delays}, 0.01).save(path := tmp_path / "lab.json")
    result = cli_json("stats", path)
    action = result["channels"]["action"]
    assert (action["count"], action["lost"], action["p50_s"], action["max_s"]) == (999, 1, 0.004, 0.104)
    assert (action["stalls"]["count"], action["stalls"]["longest_s"]) == (1, 0.104)
    assert "1, longest 104 ms" in cli("stats", path).stdout

    text = json.dumps(json.loads(path.read_text()), sort_keys=True)
    assert cli_json("stats", write(text, "sorted.json")) == result
    assert cli_json("stats", "-", input=text) == result
    (tmp_path / "lab.json.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    assert cli_json("stats", tmp_path / "lab.json.gz") == result


def test_stats_describes_each_part_of_a_mix(tmp_path):
    fast, slow, dead = (truelag.Profile.from_delays({"action": [one] * 2}, 0.01) for one in (0.002, 0.03, np.nan))
    fast.mix(slow, dead, weights=[2, 1, 1]).save(path := tmp_path / "mix.json")
    parts = cli_json("stats", path)["channels"]["action"]["mix"]
    assert [(part["weight"], part["p50_s"]) for part in parts] == [(0.5, 0.002), (0.25, 0.03), (0.25, None)]
    assert "action 2 (25%)" in cli("stats", path).stdout


@pytest.mark.parametrize("path", [WIFI_LIKE, *sorted((ROOT / "tests/formats").glob("profile-*"))], ids=lambda p: p.name)
def test_stats_describes_every_stored_profile(path):
    shown = cli("stats", path).stdout
    assert all(name in shown for name in truelag.Profile.load(path))


def test_a_profile_takes_no_reading_option_and_is_no_recording(tmp_path):
    assert "Leave out --unit" in refusal("stats", WIFI_LIKE, "--unit", "ms")
    assert "`truelag stats` describes it" in refusal("report", WIFI_LIKE, "-o", tmp_path / "report.html")


def test_a_lab_over_its_budget_is_not_called_fine(capsys):
    analysis = analyse(run_of(stream_of(30 + np.random.default_rng(0).exponential(0.3, 3000))))
    for is_over_budget, headline in ((False, "Fine: "), (True, "Not fine: the lab is over its budget.")):
        print_analysis(analysis, False, in_full=False, is_over_budget=is_over_budget)
        assert capsys.readouterr().out.startswith(headline)


def test_a_labs_verdict_is_repeated_below_its_tables_on_a_terminal(capsys, monkeypatch):
    run, _ = simulated_lab(dict.fromkeys("ab", (0, 0)), {"one": ("a", "b", 1, 1)})
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_analysis(analyse(derive_streams(run)), False, in_full=False)
    first, *_, last = capsys.readouterr().out.splitlines()
    assert last.startswith(VERDICTS)
    assert last in first
