"""Test how runs are written, and how stored and damaged runs are opened."""

import json
import shutil
import struct

import numpy as np
import pytest
from support import ROOT, codes, refusal

import truelag
from truelag.core.recording import RunWriter
from truelag.core.run import open_run
from truelag.core.units import MISSING

EPOCH = 1_800_000_000_000_000_001  # no float can represent it


def record(folder, rows, name="link", force=False):
    """Write a run with one stream from rows of (seq, delay in ns), and return its folder."""
    with RunWriter(folder, force=force, hosts={}, clocks={}) as writer:
        writer.add_stream(name, ("seq", "sent_ns", "delay_ns"), kind="one_way", origin="measured")
        writer.append({name: b"".join(struct.pack("<3q", seq, EPOCH + seq, delay) for seq, delay in rows)})
    return folder


def test_numpy_opens_a_run_by_itself(tmp_path):
    records = np.load(record(tmp_path, [(0, 5), (1, 7)]) / "link.npy")
    assert records["delay_ns"].tolist() == [5, 7]
    assert records["sent_ns"].tolist() == [EPOCH, EPOCH + 1]


def test_the_first_arrival_counts_and_late_is_not_lost(tmp_path):
    rows = [(0, 10), (2, 30), (1, MISSING), (3, MISSING), (2, 99), (1, 2_000_000_000)]
    stream = truelag.load(record(tmp_path, rows))["link"]
    table = stream.to_pandas()
    np.testing.assert_array_equal(table.delay_s, [10e-9, 2, 30e-9, np.nan])
    assert table.sent_ns.tolist() == [EPOCH + seq for seq in range(4)]
    assert (stream.duplicates, stream.reordered) == (1, 1)


def test_only_force_replaces_a_run_and_it_spares_other_files(tmp_path):
    record(tmp_path, [(0, 5)], name="old")
    (tmp_path / "mine.npy").write_text("keep")
    with pytest.raises(truelag.TruelagError, match="--force"):
        record(tmp_path, [(0, 6)])
    assert list(truelag.load(tmp_path)) == ["old"]
    record(tmp_path, [(0, 6)], force=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.npy", "mine.npy", "run.json"]


def test_not_even_force_writes_into_a_folder_that_is_no_run(tmp_path):
    (tmp_path / "thesis.tex").write_text("keep")
    with pytest.raises(truelag.TruelagError, match="not a run"):
        record(tmp_path, [], force=True)


def test_a_name_never_becomes_a_path(tmp_path):
    run = record(tmp_path / "run", [(0, 5)], name="../../x/\0y")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert len(truelag.load(run)["../../x/\0y"]) == 1


def test_bytes_that_the_header_does_not_count_are_not_records(tmp_path):
    with (record(tmp_path, [(0, 5)]) / "link.npy").open("ab") as file:
        file.write(bytes(100))  # as power loss leaves them
    assert len(truelag.load(tmp_path)["link"].records) == len(np.load(tmp_path / "link.npy")) == 1


def test_a_file_cut_short_gives_its_whole_records_and_says_so(tmp_path):
    path = record(tmp_path, [(0, 5), (1, 6), (2, 7)]) / "link.npy"
    path.write_bytes(path.read_bytes()[:-30])
    stream = truelag.load(tmp_path)["link"]
    assert stream.delay_ns.tolist() == [5]
    assert codes(stream.notes) == {"truncated-file"}


def test_nothing_is_unpickled(tmp_path):
    np.save(record(tmp_path, []) / "link.npy", np.array([{}], dtype=object), allow_pickle=True)
    with pytest.raises(truelag.TruelagError, match=r"link\.npy: not a stream"):
        truelag.load(tmp_path)


def test_an_unknown_stream_lists_the_known(tmp_path):
    run = truelag.load(record(tmp_path, []))
    with pytest.raises(KeyError, match="Did you mean 'link'"):
        run["lnk"]
    assert "lnk" not in run


def test_format_1_opens():
    run = truelag.load(ROOT / "tests/formats/run-1")
    assert list(run) == ["rtt", "forward", "back", "rtt_wire", "forward_wire", "back_wire", "send_lateness"]
    table = run["rtt_wire"].to_pandas()
    assert len(table) == 5
    assert ((table.t4_ns - table.t1_ns - table.t3_ns + table.t2_ns) / 1e9).tolist() == table.delay_s.tolist()
    assert run["rtt_wire"].details["timestamps"]["t1"] == "kernel"
    assert (run["rtt"].kind, run["rtt"].period_s, run["rtt"].size_bytes) == ("round_trip", 0.1, 256)


def test_format_1_with_its_records_of_the_clocks_opens():
    run = truelag.load(ROOT / "tests/formats/run-1-clocks")
    clock = run["forward"].details["clock"]
    assert 1.999 < clock["offset_low_s"] <= 2 <= clock["offset_high_s"] < 2.001
    assert run["rtt"].column("error_there_ns")[0] == pytest.approx(250_000, rel=0.02)
    assert [spell["state"] for spell in run.clock_log.details["sync"]] == ["unsynchronised"]


def test_format_1_with_a_loop_opens():
    run = truelag.load(ROOT / "tests/formats/run-1-loop")
    assert (run["arm/period"].delay_ns - run["arm/lateness"].delay_ns).tolist() == [20_000_000] * 5
    assert (run["arm/lateness"].details["deadline_s"], len(run["arm/policy"])) == (0.01, 6)
    assert run.tables["arm:mark:command"]["id"].tolist() == list(range(100, 106))
    assert set(run.tables) == {"arm:mark:command", "arm:collections", "arm:host"}


@pytest.mark.parametrize(
    ("kind", "streams"),
    [
        ("vicon", {"server/Camera": 0.0025, "subject/g1": 0}),
        ("natnet", {"server": 0.005, "frames": 0.005}),
        ("topics", {"/imu": 0.015, "/imu:publish_to_receipt": 0}),
    ],
)
def test_format_1_with_a_feed_opens(kind, streams):
    run = truelag.load(ROOT / f"tests/formats/run-1-{kind}")
    assert {name: run[name].to_pandas().delay_s.min() for name in streams} == pytest.approx(streams, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "run format version 2 is newer"), ({"streams": {"rtt": 3}}, "run.json: it is damaged")],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    manifest = shutil.copytree(ROOT / "tests/formats/run-1", tmp_path / "run") / "run.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), **change}))
    with pytest.raises(truelag.TruelagError, match=message):
        truelag.load(manifest.parent)


@pytest.mark.parametrize("kind", ["vicon", "topics"])
def test_a_feed_of_an_unknown_kind_is_an_error(tmp_path, kind):
    manifest = shutil.copytree(ROOT / f"tests/formats/run-1-{kind}", tmp_path / "run") / "run.json"
    document = json.loads(manifest.read_text())
    document["feed"]["kind"] = "lidar"
    for changed in (document, {**document, "tables": {}}):
        manifest.write_text(json.dumps(changed))
        error = refusal("stats", manifest.parent)
        assert f"{manifest.parent}: its feed is of the kind 'lidar'" in error
        assert "Upgrade truelag" in error


@pytest.mark.parametrize(
    ("run", "table", "column"),
    [
        ("loop", "arm:mark:command", "id"),
        ("loop", "arm:host", "cpu_hz"),
        ("lab", "b:clock", "t2_ns"),
        ("lab", "b:load:2-1", "sent_bytes"),
        ("vicon", "stage:Camera", "delay_ns"),
        ("natnet", "frames", "exposure_ns"),
        ("topics", "topic:/imu", "stamp_ns"),
    ],
)
def test_a_table_must_have_the_columns_that_are_declared_for_it(tmp_path, run, table, column):
    folder = shutil.copytree(ROOT / f"tests/formats/run-1-{run}", tmp_path / "run")
    path = folder / json.loads((folder / "run.json").read_text())["tables"][table]["file"]
    path.write_bytes(path.read_bytes().replace(f"'{column}'".encode(), f"'{column.upper()}'".encode(), 1))
    with pytest.raises(truelag.TruelagError, match=f"{path.name}: not a table .* include .*{column}"):
        open_run(folder)
