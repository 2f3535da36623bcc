"""Run a live watch on loopback."""

import functools
import itertools
import json
import os
import re
import socket
import subprocess
import urllib.request

import pytest
from labs import all_gone, descendants, free_port, on_loopback, probes, toml
from prometheus_client.parser import text_string_to_metric_families
from support import TRUELAG, cli_json, concurrently, refusal, wait_until

import truelag

IMPOSSIBLE_BUDGET = {"out/rtt": {"p50": "1us"}}


class WatchedLab:
    """Watch a desk and a robot that probe each other, with windows of 1 s."""

    def __init__(self, start, home):
        home.mkdir(exist_ok=True)
        self._start, self._lab_file, self.folder = start, home / "lab.toml", home / "watch"
        self._hosts, self._agent_port = on_loopback("desk", "robot"), free_port(socket.SOCK_STREAM)

    def start_agent(self, *options):
        """Put the robot behind an agent, and return the agent's program."""
        self._hosts["robot"] |= {"reach": "agent", "agent_port": self._agent_port}
        program = self._start(*TRUELAG, "agent", "--listen", f"127.0.0.2:{self._agent_port}", *options)
        program.address()
        return program

    def arguments(self, **lab):
        """Write the lab file, with these further keys, and return the arguments that watch it."""
        links = probes(out=("desk", "robot"), home=("robot", "desk"))
        self._lab_file.write_text(toml({"hosts": self._hosts, "probes": links, **lab}))
        return "watch", self._lab_file, "-o", self.folder, "--window", "1s", "--metrics", "127.0.0.1:0"

    def start_watch(self, *options, **lab):
        """Start a watch, wait until it serves its metrics, and return its program."""
        program = self._start(*TRUELAG, *self.arguments(**lab), *options, "--json")
        # Read a byte at a time: `communicate` would miss any further lines that a buffered read had taken.
        read_byte = functools.partial(os.read, program.process.stderr.fileno(), 1)
        line = b"".join(itertools.takewhile(lambda byte: byte not in (b"\n", b""), iter(read_byte, None)))
        self._url = re.search(r"http://\S+", line.decode())[0]
        return program

    def scrape(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self._url) as response:
            return response.read().decode()

    def log(self, name):
        """Return the whole lines of a log so far, parsed."""
        path = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def events(self, subject):
        return [entry["event"] for entry in self.log("alerts") if entry["subject"] == subject]

    def wait_for_both_links(self, windows=1):
        """Wait until this many further windows hold replies on both links."""

        def count_windows():
            streams = (window["streams"] for window in self.log("windows"))
            return sum(all(one.get(f"{name}/rtt", {}).get("count") for name in ("out", "home")) for one in streams)

        before = count_windows()
        wait_until(lambda: count_windows() >= before + windows)


@pytest.fixture
def lab(start, tmp_path):
    return WatchedLab(start, tmp_path)


def test_promtool_takes_the_metrics_and_they_match_the_log(lab, promtool):
    lab.start_watch(budgets=IMPOSSIBLE_BUDGET)
    wait_until(lambda: lab.events("out/rtt p50"))
    lab.wait_for_both_links(2)
    text = lab.scrape()
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    families = text_string_to_metric_families(text)
    values = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert values["truelag_alert", "budget", "out/rtt p50"] == values["truelag_host_up", "robot"] == 1
    assert values["truelag_clock_error_seconds", "out/forward"] > 0

    def running_totals():
        windows = [one["streams"]["out/rtt"] for one in lab.log("windows")]
        return [sum(one["count"] for one in windows[: count + 1]) for count in range(len(windows))]

    wait_until(lambda: values["truelag_delay_seconds_count", "out/rtt"] in running_totals())


@pytest.mark.slow
def test_it_outlasts_every_kind_of_restart(start, tmp_path):
    checks = (check_agent_restart, check_own_restart, check_restart_at_the_agent_s_limit)  # each mostly waits
    concurrently(lambda check: check(WatchedLab(start, tmp_path / check.__name__)), checks)


def check_agent_restart(lab):
    """Check that a killed agent raises an alert and leaves an incident, and that its return clears the alert."""
    agent = lab.start_agent()
    watch = lab.start_watch(patience="4s")
    lab.wait_for_both_links()
    agent.kill()
    wait_until(lambda: lab.events("host robot") == ["raised"])
    assert 'truelag_host_up{host="robot"} 0' in lab.scrape()
    lab.start_agent()
    wait_until(lambda: lab.events("host robot") == ["raised", "cleared"])
    lab.wait_for_both_links(3)
    assert {one["duration_s"] for one in lab.log("windows") if {"out/rtt", "home/rtt"} <= one["streams"].keys()} == {1}
    assert json.loads(watch.interrupt()[0])["alerts"] == []
    runs = map(truelag.load, lab.folder.glob("incidents/*"))
    assert any("host robot is down" in note.message for run in runs for note in run.notes)


def check_own_restart(lab):
    """Check that a killed watch leaves no station behind, and that the next one resumes its alerts."""
    agent, settings = lab.start_agent(), {"budgets": IMPOSSIBLE_BUDGET, "patience": "4s"}
    first = lab.start_watch(**settings)
    wait_until(lambda: lab.events("out/rtt p50"))
    assert "another watch is using it" in refusal(*lab.arguments(), "--metrics", "off")
    stations = descendants(first)
    first.kill()
    wait_until(lambda: all_gone(stations))
    second = lab.start_watch(**settings)
    lab.wait_for_both_links(2)
    output, errors = second.interrupt()
    assert "out/rtt p50" in [alert["subject"] for alert in json.loads(output)["alerts"]]
    assert (lab.events("out/rtt p50"), "Still raised" in errors) == (["raised"], True)
    assert agent.process.poll() is None


def check_restart_at_the_agent_s_limit(lab):
    """Check that stations restart before an agent's limit without loss, and that even a short session is checked."""
    agent = lab.start_agent("--max-duration", "3s")
    watch = lab.start_watch("--window", "1min", budgets=IMPOSSIBLE_BUDGET)
    for _ in range(3):
        assert agent.process.stderr.readline().startswith("Measuring")
    summaries = [one for window in lab.log("windows") for one in window["streams"].values()]
    assert (lab.events("out/rtt p50"), lab.events("host robot")) == (["raised"], [])
    assert "only budgets are judged" in watch.interrupt()[1]
    assert {one["lost"] for one in summaries} == {0}
    logged = {name for window in lab.log("windows") for name in window["streams"]}
    assert logged == {f"{probe}/{leg}" for probe in ("out", "home") for leg in ("rtt", "forward", "back")}


def test_it_ends_by_itself_if_asked(lab):
    assert cli_json(*lab.arguments(), "--duration", "1s")["alerts"] == []


@pytest.mark.slow
def test_a_terminal_gets_a_live_table(lab):
    ours, theirs = os.openpty()
    command, shown = list(map(str, (*TRUELAG, *lab.arguments()))), b""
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
    ("options", "message"),
    [(("--window", "1h"), "from 1s to 10min"), (("--keep", "5"), "like 500kB"), (("--profile", "no.json"), "no.json")],
)
def test_bad_options_start_nothing(lab, options, message):
    assert message in refusal(*lab.arguments(), *options)
    assert not lab.folder.exists()


def test_a_folder_of_the_user_s_own_stays(lab, tmp_path):
    assert "is not a watch's" in refusal(*lab.arguments(), "--metrics", "off", "-o", tmp_path)
