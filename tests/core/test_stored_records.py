"""Test how runs with damaged records, and runs of many files, are opened."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import chains
import days
import numpy as np
import pytest
from support import ROOT, cli, cli_json, codes

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.core.recording import RunWriter
from truelag.core.run import open_run
from truelag.core.stream import make_records
from truelag.core.table_schemas import FRAME_COLUMNS
from truelag.core.units import MS

EPOCH = 1_800_000_000 * 10**9
FILLS = {
    "zeros": bytes,
    "ones": lambda size: b"\xff" * size,
    "text": lambda size: (b"another file's line\n" * size)[:size],
    "noise": lambda size: Random(size).randbytes(size),
}


def spoil(path, at, size, fill):
    """Overwrite part of a file's records. `at` counts bytes from the first record, and a size of None is the rest."""
    data = bytearray(path.read_bytes())
    at += data.index(b"\n") + 1
    size = len(data[at:][:size])
    data[at : at + size] = FILLS[fill](size)
    path.write_bytes(data)


def steady_link(folder, count=2000):
    """Write a lossless link of 2 ms at 1 kHz, and return its file."""
    seq = np.arange(count)
    with RunWriter(folder, force=False, hosts={}, clocks={}) as run:
        run.add_stream("rtt", ("seq", "sent_ns", "delay_ns"), kind="round_trip", origin="measured", error_bound_s=0.0)
        run.append({"rtt": make_records(seq=seq, sent_ns=EPOCH + seq * MS, delay_ns=seq * 0 + 2 * MS).tobytes()})
    return folder / "rtt.npy"


@pytest.mark.parametrize("fill", FILLS)
def test_a_spoiled_block_leaves_only_true_records_and_most_of_them(tmp_path, fill):
    days.write_run(tmp_path, "probes", 1, count=3000)
    path, random = tmp_path / "rtt.npy", Random(fill)
    whole, true = path.read_bytes(), {row[:7] for row in np.load(path).tolist()}
    for _ in range(25):
        path.write_bytes(whole)
        spoil(path, random.randrange(len(whole) - 5000), random.choice([512, 4096]), fill)
        stream = open_run(tmp_path)["rtt"]
        assert codes(stream.notes) == {"truncated-file"}
        assert {row[:7] for row in stream.records.tolist()} <= true
        assert len(stream.records) > len(true) - 200  # the block, and up to 100 ms after it


@pytest.mark.parametrize("fill", FILLS)
def test_a_gap_is_no_loss_and_no_stall(tmp_path, fill):
    spoil(steady_link(tmp_path), 20_000, 512, fill)
    stats = analyse(truelag.load(tmp_path)).streams["rtt"]
    assert (stats["lost"], stats["stalls"]["count"], stats["min_s"], stats["max_s"]) == (0, 0, 0.002, 0.002)
    assert stats["age"]["max_s"] == pytest.approx(0.003, abs=0.0011)


def test_a_zeroed_tail_is_reported_and_passes_no_gate(tmp_path):
    path, budget = steady_link(tmp_path / "run"), tmp_path / "budget.toml"
    budget.write_text('[streams.rtt]\nmax = "5ms"')
    cli("check", path.parent, "--budget", budget)
    spoil(path, 1500 * 24, None, "zeros")
    result = cli_json("stats", path.parent)
    assert (result["streams"]["rtt"]["count"], result["streams"]["rtt"]["duplicates"]) == (1500, 0)
    assert "only 1,500 of its 2,000 records" in result["findings"][0]["message"]
    cli("check", path.parent, "--budget", budget, status=3)


@pytest.mark.parametrize("name", ["frames", "stage_camera", "occluded_arm", "alive"])
@pytest.mark.parametrize(("size", "fill"), [(512, "noise"), (None, "zeros")])
def test_a_damaged_table_invents_no_loss_and_no_delay(tmp_path, name, size, fill):
    row = np.arange(1000)
    times = EPOCH + row * 10 * MS
    tables = {
        "frames": make_records(**dict(zip(FRAME_COLUMNS, (times, row, row + 500, row * 0 + 1)))),
        "stage:Camera": make_records(row=row, delay_ns=row * 0 + 2 * MS),
        "occluded:arm": make_records(row=row[::2]),
        "alive": make_records(time_ns=times),
    }
    with RunWriter(tmp_path, force=False, hosts={}, clocks={}) as writer:
        writer.state(feed={"kind": "vicon", "origin": "measured", "source": "vicon://host"})
        for table, records in tables.items():
            writer.add_table(table, records.dtype.names)
            writer.append({table: records.tobytes()})
    spoil(tmp_path / f"{name}.npy", 3000, size, fill)
    run = truelag.load(tmp_path)
    assert codes(run.notes) == {"truncated-file"}
    assert (len(run["frames"]) > 80, run["frames"].lost.any()) == (True, False)
    assert "server" not in run or set(run["server"].delay_ns) == {2 * MS}
    assert "subject/arm" not in run or run["subject/arm"].lost.mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("name", ["run-1", "run-1-lab", "run-1-loop", "run-1-natnet", "run-1-topics", "run-1-vicon"])
def test_damage_in_any_file_of_a_stored_run_is_reported(tmp_path, name):
    source, random = ROOT / "tests/formats" / name, Random(name)
    files = [path.name for path in sorted(source.glob("*.npy")) if len(np.load(path)) > 2]
    for number, file in enumerate(random.sample(files, min(len(files), 4))):
        folder = shutil.copytree(source, tmp_path / str(number))
        spoil(folder / file, np.load(folder / file).dtype.itemsize, None, random.choice(list(FILLS)))
        assert "truncated-file" in codes(analyse(truelag.load(folder)).findings), file


MANY = """
import resource, sys, numpy, truelag
from truelag.core import stored_records
from truelag.core.recording import RunWriter
resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
stored_records._MIN_MAPPED_BYTES = 1
with RunWriter(sys.argv[1], force=False, hosts={}, clocks={}) as run:
    for number in range(200):
        run.add_stream(f"s{number}", ("seq", "delay_ns"), origin="measured")
    for seq in range(2):
        run.append({f"s{number}": numpy.array([seq, number + 1]).tobytes() for number in range(200)})
runs = [truelag.load(sys.argv[1]) for _ in range(3)]
print([[stream.delay_ns.tolist() for stream in run.values()] for run in runs])
"""


@pytest.mark.posix
def test_more_streams_than_open_files_are_written_and_read(tmp_path):
    printed = subprocess.run([sys.executable, "-c", MANY, tmp_path], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == [[[number + 1] * 2 for number in range(200)]] * 3


def test_a_limit_of_the_system_is_not_called_damage(tmp_path, monkeypatch):
    def exhausted(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    steady_link(tmp_path)
    monkeypatch.setattr(Path, "open", exhausted)
    with pytest.raises(truelag.TruelagError, match=r"Too many open files\. Raise the limit .* `ulimit -n`\.$"):
        open_run(tmp_path)


@pytest.mark.parametrize("file", ["rtt.npy", "rtt_wire.npy"])
def test_a_direction_of_a_damaged_link_passes_no_gate(tmp_path, file):
    run, budget = shutil.copytree(ROOT / "tests/formats/run-1", tmp_path / "run"), tmp_path / "budget.toml"
    budget.write_text('[streams.forward]\nmax = "1s"')
    cli("check", run, "--budget", budget)
    spoil(run / file, 4 * np.load(run / file).dtype.itemsize, None, "zeros")
    cli("check", run, "--budget", budget, status=3)


def policy_with_damage(folder, file, size):
    """Return the run of a lossless policy that takes every tenth state, with zeros in one of its files."""
    ticks, received = chains.ticks_of(20, phase_ms=1), chains.source(2)
    observed = received.taken_at(ticks)
    chains.saved(chains.program("policy", ticks, received=received, observed=observed, sent=observed.later(4)), folder)
    spoil(folder / file, np.load(folder / file).nbytes // 3, size, "zeros")
    return truelag.load(folder)


@pytest.mark.parametrize("size", [4096, None])
def test_a_chain_uses_no_marks_where_the_ticks_are_damaged(tmp_path, size):
    run = policy_with_damage(tmp_path, "policy_period.npy", size)
    observed = run.tables["policy:mark:observed"]["time_ns"]
    assert len(observed) > 300
    assert np.isin(observed, run["policy/period"].column("sent_ns")).all()
    assert [note.code for note in chains.followed("received,observed,sent", run).notes] == ["truncated-file"]


@pytest.mark.parametrize("size", [4096, None])
@pytest.mark.parametrize("file", ["period", "mark_received", "mark_observed", "mark_sent"])
def test_damage_invents_no_loss_in_a_chain(tmp_path, file, size):
    chain = chains.followed("received,observed,sent", policy_with_damage(tmp_path, f"policy_{file}.npy", size))
    assert [int(stream.counted_lost.sum()) for stream in chain.values()] == [0] * len(chain)
