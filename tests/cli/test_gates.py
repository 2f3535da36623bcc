"""Check the gates as CI meets them: exit codes, files, and the examples."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from budget_oracle import keeps_budget
from loops import lateness_us, loop_run
from support import ROOT, activated, cli, cli_json, concurrently, refusal

import truelag
from truelag.analysis.gates.budget import parse_budget
from truelag.analysis.gates.checking import check
from truelag.analysis.gates.summaries import as_junit, as_markdown
from truelag.analysis.report.page import render
from truelag.core.run import save_run

EXAMPLES = ROOT / "examples/loop"
FILES = ("--junit", "out.xml", "--markdown", "out.md", "--report", "out.html")


@pytest.fixture
def logs(tmp_path, monkeypatch):
    """Return a function that writes tables of round trips into the working folder, and returns their names."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)

    def logs(stem, count, scale=1):
        for number in range(count):
            rows = enumerate(scale * lateness_us(rng, 3000, spread=0.01, sigma=0.1))
            Path(f"{stem}{number}.csv").write_text(
                "seq,sent_s,rtt_ms\n" + "".join(f"{at},{at / 100},{value / 10}\n" for at, value in rows)
            )
        return [f"{stem}{number}.csv" for number in range(count)]

    return logs


def summaries():
    """Check that the three summary files agree, and return JUnit's counts of tests, failures and skips."""
    suite = ElementTree.parse("out.xml").find("testsuite")
    counts = [len(suite.findall(tag)) for tag in ("testcase", "testcase/failure", "testcase/skipped")]
    assert counts == [int(suite.get(key)) for key in ("tests", "failures", "skipped")]
    headline = re.search(r"\*\*(.*)\*\*", Path("out.md").read_text(encoding="utf-8"))[1].replace("\\", "")
    assert headline in Path("out.html").read_text(encoding="utf-8")
    assert 'class="chart"' in Path("out.html").read_text(encoding="utf-8").partition("</section>")[0]
    return counts


def test_check_and_budget(logs, write):
    cli("budget", *logs("good", 3), "-o", "budget.toml")
    assert "--force" in refusal("budget", "good0.csv", "-o", "budget.toml")
    assert cli_json("check", "good0.csv", "--budget", "budget.toml")["verdict"] == "pass"
    result = cli_json("check", *logs("slow", 1, 2), "--budget", "budget.toml", *FILES, status=1)
    first = result["results"][0]
    assert (first["metric"], first["verdict"], first["measured_s"] > first["limit_s"]) == ("p50", "fail", True)
    assert summaries() == [4, 2, 0]
    cli("check", "good0.csv", "--budget", write('[streams.rtt]\np9999 = "1s"', "far.toml"), *FILES, status=3)
    assert summaries() == [1, 0, 1]
    assert "Give --junit another name" in refusal("check", "good0.csv", "--budget", "far.toml", "--junit", "good1.csv")


def test_compare_recorded_runs(logs):
    base, same, slow = logs("base", 4), logs("same", 4), logs("slow", 4, 1.3)
    assert cli_json("compare", "--base", *base, "--new", *same)["new_runs"] == 4
    assert "FAIL" in cli("compare", f"--new={slow[0]}", *slow[1:], *FILES, "--base", *base, status=1).stdout
    assert summaries() == [3, 2, 0]
    cli("compare", "--base", *base, "--margin", "50%", "--metric", "p50,max", "--new", *slow)
    assert cli_json("compare", "--base", base[0], "--new", slow[0], status=3)["more_runs"] == 2
    result = cli_json("compare", "--base", *base, "--new", *slow, "--margin", "10%", "--margin", "5ms")
    assert (result["margin"], result["margin_s"], result["paired"]) == (0.1, 0.005, False)
    assert "--time-limit" in refusal("compare", "--base", *base, "--new", *same, "--time-limit", "1min")
    assert "nothing to judge in rtt" in refusal("compare", "--base", *base, "--new", *same, "--shared-host")
    assert "10%" in refusal("compare", "--base", *base, "--new", *same, "--margin", "0.1")
    assert "--new" in refusal("compare", "--base", *base)


@pytest.mark.slow
def test_compare_runs_two_commands_by_turns(tmp_path):
    code = """
import sys, time, truelag
open("order", "a").write(sys.argv[1])
with truelag.Loop("arm", 0.001) as loop:
    for _ in range(300):
        loop.tick(time.monotonic_ns() - int(sys.argv[1]) * 10**8)
"""
    base, new = (shlex.join([sys.executable, "-c", code, tenths]) for tenths in "12")
    options = ("--base-command", base, "--runs", "3", "--stream", "*/lateness", "--metric", "p50")
    result = cli_json("compare", *options, "--new-command", new, "-o", "runs", status=1, cwd=tmp_path)
    assert [round(result["results"][0][key], 2) for key in ("base_s", "new_s")] == [0.1, 0.2]
    assert re.fullmatch("(12|21){3}", (tmp_path / "order").read_text())
    assert sorted(os.listdir(tmp_path / "runs"))[2:4] == ["base-03", "new-01"]
    assert "a run is there" in refusal("compare", *options, "--new-command", new, "-o", "runs", cwd=tmp_path)
    assert "No shell" in refusal("compare", *options, "--new-command", "make && ./a")
    failing = shlex.join([sys.executable, "-c", code + "sys.exit(5)", "1"])
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    said = cli("compare", *options, "--new-command", failing, status=2, cwd=tmp_path, env=environment).stderr
    assert "status 5" in said
    assert "arm/period" in truelag.load(said.rpartition("look at ")[2].split()[0])
    misspelt = cli("compare", *options, "--new-command", new, "--stream", "x", status=2, cwd=tmp_path, env=environment)
    assert "Round 2" not in misspelt.stderr


def late_by(*tenths, then=""):
    """Return a command whose loop is late by these tenths of a second, in turn from one run to the next."""
    code = f"""
import os, signal, time, truelag
with open("count{tenths}", "a") as count:
    number = count.tell()
    count.write(".")
with truelag.Loop("arm", 0.001) as loop:
    for _ in range(20):
        loop.tick(time.monotonic_ns() - {tenths}[number % {len(tenths)}] * 10**8)
{then}
"""
    return shlex.join([sys.executable, "-c", code])


MEDIAN = ("--stream", "*/lateness", "--metric", "p50")


@pytest.mark.slow
def test_commands_run_until_it_is_decided_and_their_folders_give_the_same_verdict(tmp_path):
    commands = ("--base-command", late_by(2), "--new-command", late_by(2, 2, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3))
    result = cli_json("compare", *commands, *MEDIAN, "-o", "runs", status=1, cwd=tmp_path)
    assert (result["new_runs"], result["paired"], len(os.listdir(tmp_path / "runs"))) == (12, True, 24)
    again = ("compare", *MEDIAN, "--base", *result["base"], "--new", *result["new"][::-1])
    assert cli_json(*again, status=1, cwd=tmp_path)["results"] == result["results"]
    fewer = cli("compare", *commands, *MEDIAN, "--margin=1s", "--runs=3", "-o", "runs", "--force", cwd=tmp_path)
    assert "Moved 18 runs of an earlier comparison" in fewer.stderr
    assert [len(list(tmp_path.glob(f"runs/{names}"))) for names in ("base-*", "new-*", "earlier-*/*")] == [3, 3, 18]


def test_the_time_limit_keeps_the_runs(tmp_path):
    commands = ("--base-command", late_by(1), "--new-command", late_by(2), "--time-limit", "1ms")
    done = cli("compare", *commands, *MEDIAN, status=3, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert "--time-limit" in done.stdout
    assert sorted(os.listdir(done.stderr.rpartition("kept in ")[2].strip())) == ["base-01", "new-01"]


@pytest.mark.parametrize(("more_runs", "needs_runs"), [(199, False), (200, True)])
def test_a_longer_time_limit_is_not_advised_alone_where_it_cannot_be_enough(more_runs, needs_runs):
    from truelag.analysis.gates.interleaved_runs import Recorded
    from truelag.analysis.gates.result import Result
    from truelag.cli.compare import _judge_until_decided

    result = Result("compare", "", [], {}, advice="More runs.", extra={"more_runs": more_runs}, is_open=True)
    rounds = iter([Recorded(["base-01"], ["new-01"], is_look=True, is_out_of_time=True)])
    assert ("--runs" in _judge_until_decided(rounds, lambda *_: result)[0].advice) == needs_runs


@pytest.mark.slow
def test_an_interrupted_comparison_keeps_its_runs_and_says_how_to_judge_them(tmp_path):
    interrupting = late_by(2, then="if number == 3: os.kill(os.getppid(), signal.SIGINT)")
    commands = ("--base-command", late_by(1), "--new-command", interrupting)
    done = cli("compare", *commands, *MEDIAN, status=2, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)})
    (unfinished,) = tmp_path.glob("truelag-*/unfinished-*/new-04")
    assert "arm/lateness" in truelag.load(unfinished)
    command = f"{done.stderr.rpartition('options to: ')[2].strip()} {shlex.join(MEDIAN)} --json"
    result = json.loads(subprocess.run(["bash", "-c", command], env=activated(), capture_output=True).stdout)
    assert (result["verdict"], result["new_runs"], result["paired"]) == ("fail", 3, True)


@pytest.mark.posix
def test_an_interrupted_comparison_is_not_mixed_with_the_one_that_it_replaced(tmp_path):
    for name in ("base-02", "new-02", "base-03", "new-03"):
        save_run(loop_run([1, 2]), tmp_path / "runs" / name, force=False)
    interrupting = late_by(2, then="if number == 1: os.kill(os.getppid(), signal.SIGINT)")
    commands = ("--base-command", late_by(1), "--new-command", interrupting)
    cli("compare", *commands, "-o", "runs", "--force", status=2, cwd=tmp_path)
    assert sorted(one.name for one in tmp_path.glob("runs/[bn]*")) == ["base-01", "new-01"]
    assert len(list(tmp_path.glob("runs/*/*-0[23]"))) == 4


def test_the_order_of_turns_is_random(tmp_path, monkeypatch):
    from truelag.analysis.gates import interleaved_runs
    from truelag.system.signals import Stop

    order = []

    def record(words, folder, **_):
        order.extend(words)
        save_run(loop_run([1, 2]), folder, force=False)

    monkeypatch.setattr(interleaved_runs, "record_command", record)
    options = {"force": False, "duration_ns": None, "stop": Stop(), "tell": len}
    rounds = interleaved_runs.record_interleaved(
        {"base": "a", "new": "b"}, interleaved_runs.Plan(25), tmp_path, **options
    )
    assert [one.is_look for one in rounds] == [False] * 24 + [True]
    assert set(zip(order[::2], order[1::2])) == {("a", "b"), ("b", "a")}


def test_drift_gives_a_command_that_mends_it(logs):
    cli("profile", *logs("then", 1), "--channel", "action=rtt", "-o", "lab.json")
    cli("drift", "lab.json", *logs("same", 1))
    result = cli_json("drift", "lab.json", *logs("today", 1, 2), *FILES, status=1)
    assert summaries() == [4, 2, 0]
    cli(*shlex.split(result["update_command"])[1:])
    cli("drift", "lab.json", "today0.csv")


def test_names_stay_text():
    name = "<script>|`x`\x1b]]>\n@team"
    run = loop_run(np.full(500, 900), name=name, source=name)
    result = check(run, parse_budget({"*/lateness": {"max": "1us"}}, name))
    (case,) = ElementTree.fromstring(as_junit(result)).iter("testcase")
    assert case.get("name") == "<script>|`x`?]]>?@team/lateness max"
    assert "| \\<script\\>\\|\\`x\\`?\\]\\]\\>?\\@team/lateness | max |" in as_markdown(result)
    assert "<script>|" not in render([run], gate=result)[0]


@pytest.mark.slow
@pytest.mark.usefixtures("build")
def test_the_example_job_gives_the_verdict_that_its_recordings_call_for(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES.parent)
    environment = activated(GITHUB_STEP_SUMMARY=str(tmp_path / "summary"))
    steps = re.findall(r"(?m)^ +run: (?:\|\n((?: {10}.*\n)+)|(.+))", (EXAMPLES / "timing.yml").read_text())
    scripts = [textwrap.dedent(block or line) for block, line in steps if not line.startswith("pip")]
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    *preparations, gate, comparison = (subprocess.run(["bash", "-ec", script], **options) for script in scripts)
    for done in preparations:
        assert done.returncode == 0, done.stdout + done.stderr
    kept = [keeps_budget(tmp_path / "timing" / name, EXAMPLES / "budget.toml") for name in ("cpp", "python")]
    assert gate.returncode == (0 if all(kept) else 1), gate.stdout + gate.stderr
    assert comparison.returncode == 0, comparison.stdout + comparison.stderr
    verdicts = re.findall(r"\*\*(PASS|FAIL)", (tmp_path / "summary").read_text(encoding="utf-8"))
    assert verdicts == ["PASS" if one else "FAIL" for one in (*kept, True)]


@pytest.mark.slow
def test_the_example_budget_catches_a_stall_in_either_controller(build, tmp_path):
    compiled = build((EXAMPLES / "controller.cpp").read_text(), compiler="c++", flags=("-std=c++17",))
    programs = {"cpp": [compiled], "python": [sys.executable, EXAMPLES / "controller.py"]}

    def record_and_check(name):
        cli("record", "-o", tmp_path / name, "--", *programs[name], 2, 400)
        result = cli_json("check", tmp_path / name, "--budget", EXAMPLES / "budget.toml", status=1)
        return result, truelag.load(tmp_path / name)["balance/lateness"].delay_ns

    for result, lateness_ns in concurrently(record_and_check, programs):
        assert lateness_ns[1501] - lateness_ns[1500] >= 399_000_000  # the stall, less one period
        failed = {(one["stream"], one["metric"]) for one in result["results"] if one["verdict"] == "fail"}
        assert ("balance/lateness", "max") in failed
        worst = result["loops"]["balance"]["worst_cycles"][0]
        assert worst["cycle"] == lateness_ns.argmax()  # 1501, unless a busy machine held the loop up for longer
        assert worst["cycle"] != 1501 or any(cause.startswith("'policy' took") for cause in worst["coincided_with"])


def test_every_gate_passes_on_what_the_reader_warned_of(logs):
    base, new = logs("base", 3), logs("new", 3)
    Path("budget.toml").write_text('[streams.rtt]\np50 = "1s"')
    cli("profile", base[0], "-o", "lab.json")
    warning = "states its own unit, so --unit was not applied"
    for gate, where in (
        (("check", new[0], "--budget", "budget.toml"), "The column"),
        (("drift", "lab.json", new[0]), "The column"),
        (("compare", "--base", *base, "--new", *new, "--metric", "p50"), "base0.csv, as in 5 other runs: The column"),
    ):
        (said,) = cli_json(*gate, "--unit", "us", *FILES[:4])["findings"]
        assert (said["code"], said["stream"], said["message"][: len(where)]) == ("unit-ignored", "rtt", where)
        assert all(warning in Path(name).read_text(encoding="utf-8") for name in ("out.xml", "out.md"))
    done = cli("budget", *base, "--unit", "us", "-o", "proposed.toml", "--json")
    assert warning in done.stderr
    assert warning in json.loads(done.stdout)["findings"][0]["message"]


def test_runs_share_a_warning_only_if_it_is_the_same(logs):
    base, new = logs("base", 3), logs("new", 3)
    for name, ending in {base[0]: "mean,1,2\n", base[1]: "mean,1,2\n", new[2]: "3000,30"}.items():
        Path(name).write_text(Path(name).read_text() + ending)
    assert [one.message for one in truelag.compare(base, new).findings] == [
        "base0.csv, as in 1 other run: Line 3002 sums up the others, and was left out.",
        "new2.csv: Line 3002 is cut off, and was left out.",
    ]
