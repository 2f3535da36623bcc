"""Check what a watch makes of simulated windows."""

import itertools
import json
import shutil

import numpy as np
import pytest
from labs import EPOCH_NS, on_loopback, probes, simulated_lab, toml
from support import ROOT, codes

import truelag
from truelag.analysis.profiling.build import make_profile
from truelag.core.chain import Chain
from truelag.core.stream import make_records
from truelag.core.units import MISSING, SECOND
from truelag.lab.lab_file import load_lab
from truelag.lab.watch.store import Store
from truelag.lab.watch.window_buffer import WindowBuffer
from truelag.lab.watch.window_checks import WindowChecker

WINDOW_S = 10
BUDGET = {"budgets": {"wifi/rtt": {"p50": "10ms"}}}


def wifi(out_ms, seed=0):
    """Return a simulated lab with a forward delay in ms for each window. NaN loses all of a window's probes."""
    random, levels = np.random.default_rng(seed), np.array(out_ms, dtype=float)

    def out(sent):
        return np.nan_to_num(levels[(sent // WINDOW_S).astype(int)]) + random.exponential(0.1, len(sent))

    links = {"wifi": ("desk", "robot", out, 1)}
    run, _ = simulated_lab({"desk": (0, 0), "robot": (0, 30)}, links, seed, WINDOW_S * len(levels))
    run["wifi/rtt"].records["delay_ns"][np.repeat(np.isnan(levels), 100 * WINDOW_S)] = MISSING
    return run


def window_of(rows, at, count):
    """Return the records of window number `at`, of `count` windows."""
    if "id" in rows.dtype.names:
        return rows[rows["time_ns"] // (WINDOW_S * SECOND) == at]
    return np.array_split(rows, count)[at]


@pytest.fixture
def watch(write, tmp_path):
    """Return a function that checks a run window by window. It returns the checker, and each window's alert kinds."""

    def watch(run, keep=10**9, profile=None, **more):
        lab = {"hosts": on_loopback("desk", "robot"), "probes": probes(wifi=("desk", "robot")), **more}
        buffer, raised, now_ns = WindowBuffer(lambda: now_ns), [], 0
        buffer.state(**run.info)
        for name, stream in run.items():
            labels = {key: getattr(stream, key) for key in ("kind", "origin", "error_bound_s", "period_s", "details")}
            buffer.add_stream(name, stream.records.dtype.names, **labels)
        for name, table in run.tables.items():
            buffer.add_table(name, table.dtype.names)
        series = {**run.tables, **{name: stream.records for name, stream in run.items()}}
        count = len(run["wifi/rtt"]) // (100 * WINDOW_S)
        with Store(tmp_path / "watch", keep, print) as store:
            checker = WindowChecker(load_lab(write(toml(lab), "lab.toml")), store, WINDOW_S * SECOND, profile, print)
            checker.alerts.resume()
            for at in range(count):
                now_ns = EPOCH_NS + at * WINDOW_S * SECOND
                buffer.append({name: window_of(rows, at, count).tobytes() for name, rows in series.items()})
                checker.close_window(buffer, now_ns, now_ns + WINDOW_S * SECOND, last=at == count - 1)
                raised.append(" ".join(sorted({kind for kind, _ in checker.alerts.active})))
        assert len(buffer.streams()[0]) <= 2 * 100 * WINDOW_S
        return checker, raised

    return watch


def incidents(tmp_path):
    return sorted((tmp_path / "watch").glob("incidents/*"))


def test_a_broken_budget_is_one_alert_and_one_incident_with_the_windows_around_it(watch, tmp_path):
    checker, raised = watch(wifi([2, 2, 2, 15, 15, 15, 2, 2]), **BUDGET)
    assert raised == ["", "", "", "budget", "budget", "budget", "", ""]
    events = [json.loads(line) for line in (tmp_path / "watch/alerts.jsonl").read_text().splitlines()]
    assert [(event["event"], event["subject"]) for event in events] == [
        (event, "wifi/rtt p50") for event in ("raised", "cleared")
    ]
    (run,) = map(truelag.load, incidents(tmp_path))
    assert run["wifi/rtt"].column("seq").tolist() == list(range(2000, 5000))
    assert "incident" in codes(run.notes)
    assert checker.delay_stats.totals["wifi/rtt"].within[-1] == pytest.approx(8000, abs=2)


def test_a_healthy_link_raises_and_keeps_nothing(watch, tmp_path):
    make_profile([wifi([2] * 6, seed=1)], ["loop=wifi/rtt"]).profile.save(tmp_path / "profile.json")
    _, raised = watch(wifi([2] * 30), profile=tmp_path / "profile.json", channels={"loop": "wifi/rtt"}, **BUDGET)
    assert (set(raised), incidents(tmp_path)) == ({""}, [])
    assert len((tmp_path / "watch/windows.jsonl").read_text().splitlines()) == 30


def test_drift_takes_three_windows_in_a_row(watch, tmp_path):
    make_profile([wifi([2] * 6, seed=1)], ["loop=wifi/rtt"]).profile.save(tmp_path / "profile.json")
    _, raised = watch(wifi([5, 5, 2, 5, 5, 5, 5, 2]), profile=tmp_path / "profile.json")
    assert raised == ["", "", "", "", "", "drift", "drift", ""]


def test_an_alert_marks_the_probe_that_it_is_about(watch, tmp_path):
    make_profile([wifi([2] * 6, seed=1)], ["loop=wifi/rtt"]).profile.save(tmp_path / "profile.json")
    for out_ms, lab, alerted in (
        ([2], BUDGET, set()),
        ([15], BUDGET, {"wifi"}),
        ([np.nan], {}, {"wifi"}),
        ([5, 5, 5], {"profile": tmp_path / "profile.json", "channels": {"loop": "wifi/rtt"}}, {"wifi"}),
    ):
        checker, _ = watch(wifi(out_ms), **lab)
        assert checker.alerted_probes() == alerted


def test_drift_stands_while_nothing_answers(watch, tmp_path):
    make_profile([wifi([2] * 6, seed=1)], ["loop=wifi/rtt"]).profile.save(tmp_path / "profile.json")
    _, raised = watch(wifi([5, 5, 5, np.nan, 2]), profile=tmp_path / "profile.json")
    assert raised[2:] == ["drift", "drift silent", ""]


def test_a_link_that_answers_nothing_is_silent_and_clears_no_alert(watch):
    _, raised = watch(wifi([15, np.nan, 2]), **BUDGET)
    assert raised == ["budget", "budget silent", ""]


def test_the_oldest_incidents_and_lines_make_room(watch, tmp_path):
    checker, _ = watch(wifi([2, 15] * 20), keep=2_000_000, **BUDGET)
    files = [path for path in (tmp_path / "watch").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 2_000_000
    assert 1 < len(incidents(tmp_path)) < checker.incidents == 20
    assert truelag.load(incidents(tmp_path)[-1])["wifi/rtt"].column("seq")[-1] == 39_999
    with Store(tmp_path / "logs", 100_000, print) as store:
        for count in range(5000):
            store.log("windows", {"count": count})
    lines = itertools.chain(*(path.read_text().splitlines() for path in sorted(tmp_path.glob("logs/*.jsonl"))))
    counts = [json.loads(line)["count"] for line in lines]
    assert counts == list(range(5000 - len(counts), 5000))
    assert 50 < len(counts) < 200


@pytest.mark.parametrize(("out_ms", "lab", "raised"), [(30, BUDGET, "budget"), (2, BUDGET, ""), (30, {}, "")])
def test_an_alert_in_format_1_is_carried_on_with(watch, tmp_path, out_ms, lab, raised):
    shutil.copytree(ROOT / "tests/formats/watch-1", tmp_path / "watch")
    checker, after = watch(wifi([out_ms]), **lab)
    assert after == [raised]
    assert [alert.since for alert in checker.alerts.active.values()] == ["2026-12-25T20:00:00+00:00"] * bool(raised)


@pytest.mark.linux
def test_a_folder_that_cannot_be_written_gives_one_warning(tmp_path):
    messages = []
    with Store(tmp_path / "watch", 10**6, messages.append) as store:
        (tmp_path / "watch/windows.jsonl").symlink_to("/dev/full")
        for _ in range(3):
            store.log("windows", {})
    (warning,) = messages
    assert "The watch goes on" in warning


def test_a_chain_that_dies_is_silent_and_clears_no_alert(watch):
    run = wifi([2] * 6)
    run.tables["desk:clock"]["monotonic_ns"] = run.tables["desk:clock"]["t2_ns"] - EPOCH_NS
    sent_s = np.arange(0.5, 60, 0.01)
    arrived_s = sent_s + np.where(sent_s < 45, 0.03, 0.001)
    for stage, times_s, kept in (("a", sent_s, sent_s > 0), ("b", arrived_s, (sent_s < 9) | (sent_s > 50))):
        marks = make_records(time_ns=np.rint(times_s * 1e9), id=np.arange(len(sent_s)))
        run.tables[f"loop/x:mark:{stage}"] = marks[kept]
    run.info["lab"]["probes"]["loop"] = {"from": "desk", "to": None, "target": "loop:x", "state": "measured"}
    run.info["lab"]["chains"] = {"way": Chain(["a", "b"], {}, {})._asdict()}
    lab = {"chains": {"way": {"stages": ["a", "b"]}}, "budgets": {"way/end_to_end": {"p50": "10ms"}}}
    lab["probes"] = {**probes(wifi=("desk", "robot")), "loop": {"from": "desk", "target": "loop:x"}}
    _, raised = watch(run, **lab)
    assert raised == ["budget", *["budget silent"] * 4, ""]
