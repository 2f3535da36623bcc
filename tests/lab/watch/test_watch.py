"""A live watch, on loopback."""

import json
import os
import pty
import re
import socket
import subprocess
import urllib.request

import pytest
from labs import all_gone, descendants, free_port, on_loopback, probes, toml
from prometheus_client.parser import text_string_to_metric_families
from support import TRUELAG, cli_json, refusal, wait_until

import truelag


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def watched(write, start, tmp_path):
    """A robot behind an agent, and a desk, which probe each other."""

    class Watched:
        folder, port, hosts = tmp_path / "watch", free_port(socket.SOCK_STREAM), on_loopback("desk", "robot")

        def agent(self, *options):
            self.hosts["robot"] |= {"reach": "agent", "agent_port": self.port}
            program = start(*TRUELAG, "agent", "--listen", f"127.0.0.2:{self.port}", *options)
            program.address()
            return program

        def arguments(self, **more):
            links = probes(out=("desk", "robot"), home=("robot", "desk"))
            lab = write(toml({"hosts": self.hosts, "probes": links, "patience": "4s", **more}), "lab.toml")
            return "watch", lab, "-o", self.folder, "--window", "1s", "--metrics", "127.0.0.1:0"

        def watch(self, *options, **more):
            program = start(*TRUELAG, *self.arguments(**more), *options, "--json")
            self.url = re.search(r"http://\S+", program.process.stderr.readline())[0]
            return program

        def scrape(self):
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url) as response:
                return response.read().decode()

        def events(self, subject):
            return [one["event"] for one in lines_of(self.folder / "alerts.jsonl") if one["subject"] == subject]

        def wait_for_both(self, windows=1):
            """Until further windows hold replies on both links."""

            def whole():
                streams = (window["streams"] for window in lines_of(self.folder / "windows.jsonl"))
                return sum(all(one.get(f"{name}/rtt", {}).get("count") for name in ("out", "home")) for one in streams)

            before = whole()
            wait_until(lambda: whole() >= before + windows)

    return Watched()


@pytest.mark.alone
def test_promtool_takes_the_metrics_and_they_match_the_log(watched, promtool):
    watched.watch(budgets={"out/rtt": {"p50": "1us"}})
    wait_until(lambda: watched.events("out/rtt p50"))
    watched.wait_for_both(2)
    text = watched.scrape()
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    families = text_string_to_metric_families(text)
    values = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert values["truelag_alert", "budget", "out/rtt p50"] == values["truelag_host_up", "robot"] == 1
    assert values["truelag_clock_error_seconds", "out/forward"] > 0

    def totals():
        windows = [one["streams"]["out/rtt"] for one in lines_of(watched.folder / "windows.jsonl")]
        return [sum(one["count"] for one in windows[: count + 1]) for count in range(len(windows))]

    wait_until(lambda: values["truelag_delay_seconds_count", "out/rtt"] in totals())


@pytest.mark.alone
def test_it_outlasts_a_restart_of_the_agent(watched):
    agent = watched.agent()
    watch = watched.watch()
    watched.wait_for_both()
    agent.kill()
    wait_until(lambda: watched.events("host robot") == ["raised"])
    assert 'truelag_host_up{host="robot"} 0' in watched.scrape()
    watched.agent()
    wait_until(lambda: watched.events("host robot") == ["raised", "cleared"])
    watched.wait_for_both(3)
    assert {
        line["duration_s"]
        for line in lines_of(watched.folder / "windows.jsonl")
        if "out/rtt" in line["streams"] and "home/rtt" in line["streams"]
    } == {1}
    assert json.loads(watch.interrupt()[0])["alerts"] == []
    runs = map(truelag.load, watched.folder.glob("incidents/*"))
    assert any("host robot is down" in note.message for run in runs for note in run.notes)


@pytest.mark.alone
def test_it_carries_on_after_it_was_killed(watched):
    agent, budgets = watched.agent(), {"out/rtt": {"p50": "1us"}}
    first = watched.watch(budgets=budgets)
    wait_until(lambda: watched.events("out/rtt p50"))
    assert "another watch is using it" in refusal(*watched.arguments(), "--metrics", "off")
    stations = descendants(first)
    first.kill()
    wait_until(lambda: all_gone(stations))
    second = watched.watch(budgets=budgets)
    watched.wait_for_both(2)
    output, errors = second.interrupt()
    assert "out/rtt p50" in [alert["subject"] for alert in json.loads(output)["alerts"]]
    assert (watched.events("out/rtt p50"), "Still raised" in errors) == (["raised"], True)
    assert agent.process.poll() is None


@pytest.mark.alone
def test_it_begins_anew_before_an_agent_s_limit_and_judges_each_round_however_short(watched):
    agent = watched.agent("--max-duration", "3s")
    watch = watched.watch("--window", "1min", budgets={"out/rtt": {"p50": "1us"}})
    for _ in range(3):
        assert agent.process.stderr.readline().startswith("Measuring")
    windows = [one for line in lines_of(watched.folder / "windows.jsonl") for one in line["streams"].values()]
    assert (watched.events("out/rtt p50"), watched.events("host robot")) == (["raised"], [])
    assert "only budgets are judged" in watch.interrupt()[1]
    assert {one["lost"] for one in windows} == {0}


def test_it_ends_by_itself_if_asked(watched):
    assert cli_json(*watched.arguments(), "--duration", "1s")["alerts"] == []


def test_a_terminal_gets_a_live_table(watched):
    ours, theirs = pty.openpty()
    command, shown = list(map(str, (*TRUELAG, *watched.arguments()))), b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as program:
        os.close(theirs)
        try:
            while not re.search(r"home +robot +desk +[\d.]+ [µm]s", shown.decode(errors="replace")):
                shown += os.read(ours, 4096)
        finally:
            program.kill()
            os.close(ours)
    assert b"p99" in shown


@pytest.mark.parametrize(
    ("options", "said"),
    [(("--window", "1h"), "from 1s to 10min"), (("--keep", "5"), "like 500kB"), (("--profile", "no.json"), "no.json")],
)
def test_bad_options_start_nothing(watched, options, said):
    assert said in refusal(*watched.arguments(), *options)
    assert not watched.folder.exists()


def test_a_folder_of_the_user_s_own_stays(watched, tmp_path):
    assert "is not a watch's" in refusal(*watched.arguments(), "--metrics", "off", "-o", tmp_path)
