"""Run the commands as a user does, on good input and on bad."""

import os
import re
import subprocess

import pytest
from labs import all_gone, descendants
from pages import data_of
from support import ROOT, TRUELAG, cli, cli_json, codes, recorded, reflecting, refusal, wait_until

import truelag

RUN = ROOT / "tests/formats/run-1"


@pytest.mark.slow
def test_the_demo_does_the_whole_job_and_only_replay_makes_the_robots_fall(tmp_path):
    result = cli_json("demo", cwd=tmp_path)
    folder, rtt, fell = tmp_path / "truelag-demo", result["streams"]["rtt"], result["fall_share"]
    slots = result["streams"]["send_lateness"]
    assert slots["count"] + slots["lost"] == 250 * 18
    assert rtt["count"] + rtt["lost"] == slots["count"]
    assert rtt["loss_share"] < 0.1  # the emulated link loses 0.5%, and a busy host only delays
    assert truelag.Profile.load(folder / "profile.json")["rtt"].origin == rtt["origin"] == "emulated"
    assert fell["no_delay"] == 0
    assert fell["replay"] > fell["histogram"] + 0.02
    assert {"clock-offset", "clock-drift", "clock-step"} <= codes(result["findings"])
    assert 0 < result["streams"]["forward"]["p50_s"] < rtt["p50_s"]
    assert "Delays replayed in order" in (folder / "report.html").read_text(encoding="utf-8")
    assert "--force" in refusal("demo", cwd=tmp_path)


@pytest.mark.posix
def test_no_process_of_the_demo_outlives_kill_9(tmp_path, start):
    demo = start(*TRUELAG, "demo", "-o", tmp_path)
    wait_until(lambda: recorded(tmp_path / "run"))
    children = descendants(demo)
    assert len(children) == 3
    demo.process.kill()
    demo.result(status=-9)
    wait_until(lambda: all_gone(children))


def test_stats_has_the_promised_keys():
    result = cli_json("stats", RUN)
    promised = "kind count lost duplicates reordered min_s mean_s p50_s p99_s p999_s max_s error_bound_s"
    assert all(set(promised.split()) <= set(stream) for stream in result["streams"].values())
    assert {tuple(sorted(finding)) for finding in result["findings"]} == {("code", "message", "severity", "stream")}


def test_profile_prints_its_channels_the_held_out_check_and_its_warnings(write, tmp_path):
    log = write("rtt_ms\n" + "5\n6\n" * 50)
    output = cli(
        "profile", log, "--period", "10ms", "--split", "observation,action", "-o", tmp_path / "lab.json"
    ).stdout
    assert re.search(r"observation +action.*one way, assumed.*held out: rtt.*age p99.*too short", output, re.DOTALL)


@pytest.mark.slow
def test_report_takes_several_sources(write, tmp_path):
    cli("report", write("delay_ms\n1\n2\n"), "-o", tmp_path / "new/report.html")
    result = cli_json("report", RUN, tmp_path / "log.csv", "-o", tmp_path / "new/report.html")  # needs no --force
    assert [list(source["streams"]) for source in result["sources"].values()] == [list(truelag.load(RUN)), ["delay"]]
    assert "no-send-times" in codes(result["sources"][str(tmp_path / "log.csv")]["findings"])
    sources = data_of((tmp_path / "new/report.html").read_text(encoding="utf-8"))
    assert sum(len(source["sections"]) for source in sources) == 9


@pytest.mark.parametrize("command", [("profile", RUN), ("report", "log.csv"), ("bundle",)])
def test_only_force_replaces_a_file_of_another_kind(write, monkeypatch, command):
    monkeypatch.chdir(write("delay_ms\n1\n2\n").parent)
    notes = write("my notes", "notes")
    assert re.search(f"not a truelag {command[0]}.*--force", refusal(*command, "-o", notes))
    assert notes.read_text() == "my notes"
    cli(*command, "-o", notes, "--force")
    assert notes.stat().st_size > 1000


@pytest.mark.parametrize("command", ["emulate --listen 127.0.0.1:0 --to 127.0.0.1:9", "export -o a.csv", "sweep -o a"])
def test_commands_choose_a_channel_alike(tmp_path, command):
    truelag.Profile.from_delays({"up": [0.01], "down": [0.02]}, period=0.01).save(tmp_path / "lab.json")
    arguments = (*command.split(), "lab.json")
    assert "lab.json: has several channels. Name one with --channel" in refusal(*arguments, cwd=tmp_path)
    assert "lab.json: no channel 'dwn'. Did you mean 'down'?" in refusal(*arguments, "--channel", "dwn", cwd=tmp_path)


def test_emulate_takes_the_only_channel(tmp_path):
    truelag.Profile.from_delays({"up": [0.01]}, period=0.01).save(tmp_path / "lab.json")
    route = ("--listen", "127.0.0.1:0", "--to", "127.0.0.1:9", "--duration", "0.1")
    assert cli_json("emulate", tmp_path / "lab.json", *route)["forward"]["channel"] == "up"


def test_names_from_files_are_not_markup_and_any_terminal_will_do(tmp_path):
    name = "[bold]a\x1b[2J[/x]"
    arguments = ("profile", RUN, "--channel", f"{name}=rtt_wire", "-o", tmp_path / "lab.json")
    assert "[bold]a?[2J[/x]" in cli(*arguments, env={**os.environ, "PYTHONIOENCODING": "ascii"}).stdout


def test_a_code_page_without_micro_still_shows_the_unit(write):
    log = write("rtt_us\n" + "250\n" * 20)
    assert "250 us" in cli("stats", log, env={**os.environ, "PYTHONIOENCODING": "cp936"}, fresh=True).stdout


@pytest.mark.posix
def test_a_terminal_shows_progress_and_figures_so_far(tmp_path):
    screen, terminal = os.openpty()
    with reflecting() as reflector:
        command = [*TRUELAG, "probe", str(reflector.address), "--duration", "2s", "-o", tmp_path / "run"]
        subprocess.run(
            command, stderr=terminal, stdout=subprocess.DEVNULL, env={**os.environ, "TERM": "xterm"}, check=True
        )
    shown = os.read(screen, 65536).decode(errors="replace")
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert re.search(r"/2 s  sent \d+  lost 0  p50 .* p99 ", shown)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stats missing.csv", "missing.csv: cannot read it"),
        ("stats .", "no run.json"),
        ("stats log.csv --unit parsec", "--unit: no unit 'parsec'"),
        ("stats log.csv --period 100", "--period: '100' is not a duration"),
        ("stats log.csv --delay lag", "--delay.*Choose from: delay_ms"),
        ("profile log.csv -o lab.json", "--period 100ms"),
        ("profile log.csv --period 1s -o log.csv", "is read by this command"),
        ("report log.csv -o ./log.csv --force", "is read by this command"),
        ("budget log.csv -o log.csv --force", "is read by this command"),
        ("report log.csv -o .", "cannot write it"),
        ("report log.csv -o log.csv/page.html", "cannot write it"),
        ("probe 127.0.0.1 --rate 0.5 -o run", "--rate must be from 1 to 10000"),
        ("probe 127.0.0.1 --size 43 -o run", "--size must be from 44"),
        ("probe 127.0.0.1 --dscp 64 -o run", "--dscp must be"),
        ("probe 127.0.0.1 --key missing -o run", "missing: cannot read it"),
        ("probe 127.0.0.1:70000 -o run", "is not HOST:PORT"),
        ("probe 127.0.0.1 -o log.csv", "is not a run"),
        ("reflect --listen 127.0.0.1:0 --allow everyone", "--allow"),
        ("emulate log.csv --channel a --listen 127.0.0.1:0 --to 127.0.0.1:9", "not a truelag profile"),
        ("export log.csv", "log.csv: not a truelag profile.*`truelag profile` makes one"),
        ("export .", "is a folder.*`truelag profile` makes one"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2_and_writes_nothing(write, tmp_path, arguments, message):
    log = write("delay_ms\n1\n2\n")
    assert re.search(message, refusal(*arguments.split(), cwd=tmp_path))
    assert (list(tmp_path.iterdir()), log.read_text()) == ([log], "delay_ms\n1\n2\n")
