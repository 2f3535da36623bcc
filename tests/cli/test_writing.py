"""Test each command that writes: under kill -9, on a full disk and in a read-only folder."""

import json
import shutil
import sys
from pathlib import Path
from random import Random

import chains
import motions
import pytest
from labs import lasting, on_loopback, probes, toml
from mishaps import OUT, run_counting_steps
from support import ROOT, cli, codes, reflecting

import truelag
from truelag.analysis.evaluation.sweep.journal import Journal
from truelag.cli.overwrite import PROFILE_MARK, REPORT_MARK
from truelag.core.recording import check_output
from truelag.lab.agent.keys import read_keys
from truelag.lab.watch.alerts import Alerts
from truelag.lab.watch.store import Store

pytestmark = pytest.mark.linux

CHAIN = f"chain sensor policy motors --stages {chains.STAGES}"
FILES = {
    "profile": "profile log.csv -o out/file",
    "report": "report log.csv -o out/file",
    "budget": "budget log.csv -o out/file --force",
    "export": "export lab.json --format csv -o out/file --force",
    "trace": f"{CHAIN} --trace out/file",
    "junit": "check log.csv --budget budget.toml --junit out/file",
    "markdown": "check log.csv --budget budget.toml --markdown out/file",
    "response": "response joint.csv --command command --measured measured -o out/file.png",
    "excite": "excite --amplitude 0.1 -o out/file --force",
    "init": "init -o out/file --force",
    "bundle": "bundle -o out/file",
}
RECORDERS = {
    "probe": "probe {reflector} --duration 1h -o out/run",
    "record": f"record -o out/run -- {sys.executable} loop.py",
    "reference": "reference --rate 100 --duration 1h -o out/run",
    "measure": "measure lab.toml -o out/run",
}
FOLDERS = {
    "chain": f"{CHAIN} -o out/run",
    "sweep": "sweep lab.json --policy walker:walk --jobs 1 --seeds 2 -o out/run",
    "watch": "watch lab.toml --window 1s --metrics off -o out/run",
    "keys": "keys -o out/run",
    "demo": "demo -o out",
}
LOOP = """
import time, truelag
with truelag.Loop("arm", period=0.01) as loop:
    for _ in range({ticks}):
        loop.tick()
        time.sleep(0.01)
"""
KILLED = -9  # SIGKILL


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    rows = "".join(f"{at},{at / 100},{2 + at % 7 / 10}\n" for at in range(600))
    (folder / "log.csv").write_text(f"seq,sent_s,rtt_ms\n{rows}")
    (folder / "budget.toml").write_text('[streams."*"]\nmax = "1s"')
    (folder / "joint.csv").write_text(motions.csv_of(motions.joint(0.01, 0.03, rate_hz=50)))
    (folder / "loop.py").write_text(LOOP.format(ticks=10**5))
    (folder / "walker.py").write_text("def walk(profile, seed): return not profile['action']")
    truelag.Profile.from_delays({"action": [0.01, 0.02]}, period=0.01).save(folder / "lab.json")
    for run, name in zip(chains.robot(seconds=2), ("sensor", "policy", "motors")):
        chains.saved(run, folder / name)
    return folder


@pytest.fixture
def folder(inputs, tmp_path):
    folder = shutil.copytree(inputs, tmp_path / "work")
    lab = {"hosts": on_loopback("a", "b"), "probes": probes(link=("a", "b")), "phases": lasting("1h")}
    (folder / "lab.toml").write_text(toml(lab))
    (folder / OUT).mkdir()
    return folder


@pytest.fixture(scope="module")
def reflector():
    with reflecting() as server:
        yield server.address


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_kill_9_leaves_the_old_file_or_the_whole_new_one(folder, name):
    whole = run_counting_steps(FILES[name], folder)
    assert whole.status == 0, whole.errors
    (path,) = (folder / OUT).iterdir()
    new = path.read_bytes()
    for moment in {whole.steps.index("write"), Random(name).randrange(len(whole.steps))}:
        path.write_bytes(old := new + b"\n\n")
        assert run_counting_steps(FILES[name], folder, kill_at=moment).status == KILLED
        assert path.read_bytes() == old or path.stat().st_size == len(new)  # a new one holds the time of day


@pytest.mark.parametrize("name", RECORDERS)
@pytest.mark.slow
def test_kill_9_loses_no_record_and_leaves_a_run_that_opens(folder, reflector, name):
    random, run = Random(name), folder / OUT / "run"
    for moment, is_late in ((random.randrange(12), False), *((random.randrange(60), late) for late in (False, True))):
        shutil.rmtree(run, ignore_errors=True)
        outcome = run_counting_steps(RECORDERS[name].format(reflector=reflector), folder, moment, is_late)
        assert outcome.status == KILLED, outcome.errors
        if not (run / "run.json").exists():
            check_output(run, force=False)
            assert not outcome.recorded
            continue
        opened, manifest = truelag.load(run), json.loads((run / "run.json").read_text())
        assert "incomplete-run" in codes(opened.notes)
        kept = {entry["file"]: len(opened[stream].records) for stream, entry in manifest["streams"].items()}
        kept |= {entry["file"]: len(opened.tables[table]) for table, entry in manifest.get("tables", {}).items()}
        assert [file for file, count in outcome.recorded.items() if count > kept.get(file, 0)] == []


@pytest.mark.slow
def test_kill_9_while_a_run_is_replaced_leaves_the_old_one_or_the_new(folder, reflector):
    run, sizes = folder / OUT / "run", set()
    for moment in range(11):
        shutil.rmtree(run, ignore_errors=True)
        shutil.copytree(ROOT / "tests/formats/run-1", run)
        run_counting_steps(RECORDERS["probe"].format(reflector=reflector) + " --force", folder, kill_at=moment)
        sizes.add(sum(map(len, truelag.load(run).values())) > 0)
    assert sizes == {True, False}


@pytest.mark.slow
def test_kill_9_leaves_no_chain_that_passes_for_whole(folder):
    steps = len(run_counting_steps(FOLDERS["chain"], folder).steps)
    for moment in Random(0).sample(range(20, steps - 10), 4):
        assert run_counting_steps(FOLDERS["chain"] + " --force", folder, kill_at=moment).status == KILLED
        try:
            said = codes(truelag.load(folder / OUT / "run").notes)
        except truelag.TruelagError as error:
            said = str(error)
        assert said == {"incomplete-run"} or "Make it again with `truelag chain`" in said


def reopen_watch(run):
    with Store(run, 10**9, print) as store:
        Alerts(store, print).resume()


def reopen_sweep(run):
    timing = json.loads((run / "sweep.json").read_text())["timing"] if (run / "sweep.json").exists() else ""
    Journal(run, timing, {}, force=False)


def reopen_keys(run):
    for path in run.glob("*.key"):
        read_keys(path, path.stem)


@pytest.mark.parametrize(("name", "reopen"), [("watch", reopen_watch), ("sweep", reopen_sweep), ("keys", reopen_keys)])
@pytest.mark.slow
def test_kill_9_leaves_a_folder_that_can_be_carried_on_with(folder, name, reopen):
    for moment in (3, *Random(name).sample(range(4, 11), 2)):
        shutil.rmtree(folder / OUT / "run", ignore_errors=True)
        assert run_counting_steps(FOLDERS[name], folder, kill_at=moment).status == KILLED
        reopen(folder / OUT / "run")


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        ("cat /dev/zero > out/ballast || true", ("No space left on device",)),
        ("mount -o remount,bind,ro out", ("Read-only file system", "is not a writable folder")),
    ],
    ids=["full", "read-only"],
)
def test_a_disk_that_takes_nothing_is_one_error_and_changes_nothing(namespace, start, folder, mishap, said):
    (folder / "loop.py").write_text(LOOP.format(ticks=1))
    reflector = start(*namespace.prefix, sys.executable, "-m", "truelag", "reflect").address().rpartition(":")[2]
    namespace.run(f"mount -t tmpfs -o size=1m none {folder / OUT}")
    out = Path(f"/proc/{namespace.pid}/root{folder / OUT}")
    shutil.copytree(ROOT / "tests/formats/run-1", out / "old")
    marks = ["### truelag check", REPORT_MARK, PROFILE_MARK, '"truelag-trace"', '<testsuites name="truelag"']
    (out / "file").write_text("\n".join([*marks, "# truelag bundle"]))
    cli(*FILES["response"].split(), cwd=folder, setup=[namespace.enter])
    namespace.run(f"cd {folder}; {mishap}")
    before = contents(out)
    replacing = [one.replace("-o out/run", "--force -o out/old") for one in (*RECORDERS.values(), FOLDERS["chain"])]
    for command in (*FILES.values(), *RECORDERS.values(), *FOLDERS.values(), *replacing):
        arguments = command.format(reflector=f"127.0.0.1:{reflector}").split()
        errors = cli(*arguments, status=2, cwd=folder, setup=[namespace.enter]).stderr
        (error,) = [line for line in errors.splitlines() if line.startswith("Error: ")]
        assert (error[:10], any(words in error for words in said)) == ("Error: out", True), error
        assert contents(out) == before, command
