"""Test that no command replaces a recording or a file of the user's, or takes a failed output for a failed gate."""

import errno
import os
import shutil
import signal
import subprocess

import chains
import motions
import pytest
from labs import lasting, on_loopback, probes, toml
from support import ROOT, TRUELAG, cli, recorded, reflecting, refusal, wait_until

import truelag
from truelag.core.folder_lock import lock_folder
from truelag.core.recording import RunWriter, check_output
from truelag.lab.watch.store import Store

pytestmark = pytest.mark.linux

STORED = ROOT / "tests/formats/run-1"
REPLACERS = {
    "probe": "probe 127.0.0.1:{port} -o out/run",
    "record": "record -o out/run --force -- true",
    "reference": "reference --duration 1s -o out/run",
    "measure": "measure lab.toml -o out/run",
    "chain": f"chain a b c --stages {chains.STAGES} -o out/run",
    "demo": "demo -o out",
}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("sent_s,rtt_ms\n" + "".join(f"{at / 100},2.{at % 7}\n" for at in range(600)))
    lab = {"hosts": on_loopback("a", "b"), "probes": probes(link=("a", "b")), "phases": lasting("1s")}
    (tmp_path / "lab.toml").write_text(toml(lab))
    (tmp_path / "out").mkdir()
    return tmp_path


@pytest.fixture(scope="module")
def port():
    with reflecting() as server:
        yield server.address.port


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def forced(name, port):
    words = REPLACERS[name].format(port=port).split()
    return words if "--force" in words else [*words, "--force"]


@pytest.mark.parametrize("name", REPLACERS)
def test_force_spares_a_run_that_is_being_recorded(work, port, name):
    with RunWriter(work / "out/run", force=False, hosts={}, clocks={}) as writer:
        writer.add_stream("link", ("seq", "delay_ns"), origin="measured")
        before = contents(work / "out")
        assert "still being recorded" in refusal(*forced(name, port))
        assert contents(work / "out") == before


@pytest.mark.parametrize("name", REPLACERS)
def test_force_spares_another_tools_run_json(work, port, name):
    (work / "out/run").mkdir()
    (work / "out/run/run.json").write_text('{"name": "sweep 7", "streams": {"x": {"file": "weights.npy"}}}')
    (work / "out/run/weights.npy").write_text("keep")
    before = contents(work / "out")
    assert "is not a run of truelag's" in refusal(*forced(name, port))
    assert contents(work / "out") == before


def test_a_live_run_is_replaced_only_once_its_recorder_is_killed(work, port, start):
    recorder = start(*TRUELAG, "probe", f"127.0.0.1:{port}", "--duration", "1h", "-o", "run")
    wait_until(lambda: recorded(work / "run"))
    with pytest.raises(truelag.TruelagError, match="still being recorded"):
        truelag.Loop("arm", 0.01, output="run", force=True)
    recorder.process.send_signal(signal.SIGKILL)
    recorder.process.wait()
    truelag.Loop("arm", 0.01, output="run", force=True).close()
    assert list(truelag.load("run")) == ["arm/period", "arm/lateness"]


def test_of_two_recordings_that_found_the_folder_empty_the_second_is_refused(work):
    check_output("run", force=True)
    with RunWriter("run", force=True, hosts={}, clocks={}), pytest.raises(truelag.TruelagError, match="still being"):
        RunWriter("run", force=True, hosts={}, clocks={})


def test_a_file_system_without_locks_takes_a_run(work, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with RunWriter(shutil.copytree(STORED, work / "run"), force=True, hosts={}, clocks={}):
        pass
    assert truelag.load("run").info["complete"]


def test_force_replaces_a_run_whose_manifest_is_cut_off(work):
    manifest = shutil.copytree(STORED, work / "run") / "run.json"
    manifest.write_text(manifest.read_text()[:200])
    with RunWriter("run", force=True, hosts={}, clocks={}):
        pass
    assert truelag.load("run").info["complete"]


def test_a_watch_that_makes_room_spares_a_users_file_in_an_incident(work):
    oldest, old = (shutil.copytree(STORED, work / f"out/incidents/2020010{day}T000000.000Z") for day in (1, 2))
    (oldest / "notes.txt").write_text("keep")
    Store(work / "out", 25_000, print).keep_incident(lambda folder: shutil.copytree(STORED, folder))
    assert ([path.name for path in oldest.iterdir()], old.exists()) == (["notes.txt"], False)


def test_force_spares_a_sweep_that_is_running(work):
    truelag.Profile.from_delays({"action": [0.01]}, period=0.01).save("lab.json")
    with lock_folder("out", ""):
        assert "another command is writing there" in refusal("sweep", "lab.json", "-o", "out", "--force")


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.html", "<title>My thesis</title>"),
        ("report.html", "<title>Timing report: our Go2</title>"),
        ("profile.json", '{"user": "me"}'),
        ("profile.json", '{"converted_from": "truelag-profile", "delays": [1, 2]}'),
        ("profile.json", (ROOT / "configs/profiles/wifi-like.json").read_text()),
    ],
    ids=["report", "same title", "profile", "converted", "written by hand"],
)
def test_the_demo_spares_a_users_own_files(work, name, text, force):
    (work / "out" / name).write_text(text)
    assert f"{name}: exists and is not a truelag" in refusal("demo", "-o", "out", *force)
    assert contents(work / "out") == {work / "out" / name: text.encode()}


def test_the_demo_replaces_a_measured_profile_only_by_force():
    cli("profile", "log.csv", "-o", "out/profile.json")
    assert "--force" in refusal("demo", "-o", "out")


def test_a_profile_that_was_written_by_hand_is_replaced_only_by_force():
    shutil.copy(ROOT / "configs/profiles/wifi-like.json", "lab.json")
    assert "written by hand" in refusal("profile", "log.csv", "-o", "lab.json")
    cli("profile", "log.csv", "-o", "lab.json", "--force")
    cli("profile", "log.csv", "-o", "lab.json")


def test_a_profile_that_git_gave_windows_line_endings_is_replaced(work):
    cli("profile", "log.csv", "-o", "lab.json")
    (work / "lab.json").write_bytes((work / "lab.json").read_bytes().replace(b"\n", b"\r\n"))
    cli("profile", "log.csv", "-o", "lab.json")


@pytest.mark.parametrize("dpi", [100, 120])
def test_a_plot_of_the_users_is_not_taken_for_truelags(dpi):
    from matplotlib.figure import Figure

    Figure(dpi=dpi).savefig("mine.png")
    assert "not a truelag plot" in refusal("response", "log.csv", "--command", "a", "--measured", "b", "-o", "mine.png")


@pytest.mark.slow
def test_a_plot_of_any_number_of_joints_is_taken_for_truelags(work, monkeypatch):
    from truelag.analysis.report import response_plot
    from truelag.cli.response import _is_own_plot

    (work / "joint.csv").write_text(motions.csv_of(motions.joint(0.01, 0.03, rate_hz=50)))
    for _ in range(2):
        cli("response", "joint.csv", "--command", "command", "--measured", "measured", "-o", "plot.png")
    monkeypatch.setattr(response_plot, "_panel", lambda axes, _: axes.plot([], label="empty"))
    assert all(_is_own_plot(response_plot.draw([None] * joints)) for joints in (2, 3, 7, 12, 29))


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("report run -o run/run.json --force", "is part of a run"),
        ("profile log.csv -o run/rtt.npy --force", "is part of a run"),
        ("init -o run/run.json --force", "is part of a run"),
        ("budget bag -o bag/metadata.yaml --force", "is read by this command"),
        ("budget sent.csv --join log.csv -o log.csv --force", "is read by this command"),
        ("report sent.csv --join log.csv -o log.csv --force", "is read by this command"),
        ("check log.csv --budget b.toml --markdown README.md", "not a truelag summary"),
        ("check log.csv --budget b.toml --markdown new --junit ./new", "named for two outputs"),
    ],
)
def test_an_output_never_replaces_part_of_a_recording_or_a_note(work, command, reason):
    shutil.copytree(STORED, work / "run")
    (work / "bag").mkdir()
    (work / "bag/metadata.yaml").write_text("rosbag2_bagfile_information:")
    (work / "README.md").write_text("# Our robot\n\n### truelag check\n")
    before = contents(work)
    assert reason in refusal(*command.split())
    assert contents(work) == before


def run_into(stdout, command, stderr=subprocess.PIPE):
    """Run a command with these standard streams, and return its exit status and its errors."""
    done = subprocess.run([*TRUELAG, *command.split()], stdout=stdout, stderr=stderr, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize("command", ["check log.csv --budget b.toml --junit out/v.xml", "--help", "include --json"])
def test_a_full_standard_output_is_an_error_and_no_verdict(work, command):
    (work / "b.toml").write_text('[streams."*"]\nmax = "1s"')
    with open("/dev/full", "w") as full:
        status, errors = run_into(full, command)
    assert status == 2
    assert errors == "Error: Standard output: cannot write to it: No space left on device. Send it somewhere else.\n"
    assert (work / "out/v.xml").exists() == ("--junit" in command)


@pytest.mark.parametrize(("limit", "status"), [("1s", 0), ("1ms", 1)])
def test_a_closed_pipe_changes_no_verdict(work, limit, status):
    (work / "b.toml").write_text(f'[streams."*"]\nmax = "{limit}"')
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert run_into(pipe, "check log.csv --budget b.toml") == (status, "")


def test_a_recording_does_not_need_its_standard_streams(port):
    with open("/dev/full", "w") as full:
        assert run_into(full, f"probe 127.0.0.1:{port} --duration 0.3s -o run", stderr=full)[0] == 2
    assert truelag.load("run").info["complete"]


def run_with_closed(redirection, command):
    return subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *TRUELAG, *command.split()], capture_output=True)


def test_an_error_does_not_go_to_standard_output_when_standard_error_is_closed():
    done = run_with_closed("2>&-", "stats absent.csv --json")
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.slow
def test_a_sweep_does_not_need_its_standard_output(work):
    (work / "walker.py").write_text("def walk(profile, seed): print(seed); return not profile['rtt']")
    cli("profile", "log.csv", "-o", "lab.json")
    done = run_with_closed(">&-", "sweep lab.json --policy walker:walk --jobs 1 --seeds 1 -o out")
    assert done.returncode == 0, done.stderr
