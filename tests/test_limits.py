"""Check that input over a limit, or with a false size, gets one line of error from a command with little memory."""

import bz2
import contextlib
import functools
import gzip
import json
import lzma
import shutil
import sqlite3
import struct
import sys

import pytest
import seeds
import support
import zstandard
from bags import points, write_sqlite
from support import ROOT, cli_json, codes

import truelag
from truelag.core import limits
from truelag.core.recording import RunWriter
from truelag.core.units import parse_duration
from truelag.probes.loop.reader import RingReader
from truelag.readers.bags import mcap, ros1
from truelag.wire import ring

MB = 1 << 20
MAX_ADDRESS_SPACE = 1500 * MB
PROFILE = '{"format": "truelag-profile", "format_version": 1, "channels": %s}'


@pytest.fixture(scope="module")
def capped():
    """Return the `setup` that limits a command's address space."""
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    import resource

    return [functools.partial(resource.setrlimit, resource.RLIMIT_AS, (MAX_ADDRESS_SPACE,) * 2)]


@pytest.fixture(scope="module")
def refusal(capped):
    return functools.partial(support.refusal, setup=capped)


def zeros(gigabytes, start=b""):
    """Return zstd frames that unpack to `start` and then this many zeros."""
    return zstandard.compress(start) + zstandard.compress(bytes(64 * MB)) * round(16 * gigabytes)


def record(opcode, body):
    return struct.pack("<BQ", opcode, len(body)) + body


def channel(number, topic=b"/t"):
    return record(4, struct.pack("<HHI", number, 0, len(topic)) + topic + bytes(8))


def message(number=0, data=b"", time_ns=0):
    return record(5, struct.pack("<HIQQ", number, 0, time_ns, 0) + data)


def chunk(packed, size):
    return record(6, struct.pack("<16xQII4sQ", size, 0, 4, b"zstd", len(packed)) + packed)


def as_mcap(*records):
    return mcap.MAGIC + b"".join(records) + record(15, bytes(4))


def as_ros1(packed, size, length=None):
    fields = (b"op=\x05", b"compression=bz2", b"size=" + struct.pack("<I", size))
    header = b"".join(struct.pack("<I", len(field)) + field for field in fields)
    return ros1.MAGIC + struct.pack("<I", len(header)) + header + struct.pack("<I", length or len(packed)) + packed


def many_messages():
    messages = message() * 100_000
    return as_mcap(channel(0), chunk(zstandard.compress(messages), len(messages)) * 1000)


def as_xlsx(rows, count=1):
    head, _, _ = seeds.sheets()[0].partition(b"<sheetData>")
    return seeds.as_workbook(head + b"<sheetData>" + rows * count + b"</sheetData></worksheet>")


def as_flent(series, last):
    rows = [{"seq": seq, "t": 1, "val": 1} for seq in (0, last)]
    return json.dumps({"raw_values": dict.fromkeys(range(series), rows), "x_values": []})


SOURCES = {
    "a bomb in gzip": (lambda: gzip.compress(bytes(4 * MB)) * 100, "too much for its size. If it is sound"),
    "a bomb in xz": (lambda: lzma.compress(bytes(8 * MB), preset=1) * 50, "too much for its size"),
    "a bomb in bzip2": (lambda: bz2.compress(bytes(8 * MB)) * 500, "too much for its size"),
    "a bomb in a bomb": (lambda: gzip.compress(zstandard.compress(bytes(MB)) * 500_000), "unpacks to over 5"),
    "a bomb in a workbook": (lambda: as_xlsx(b"<row/>", 5 * MB), "If it is sound, save it as CSV"),
    "a row far down a sheet": (lambda: as_xlsx(b'<row r="2000000000"/>'), "more rows than a sheet can"),
    "a cell far along each row": (lambda: as_xlsx(b'<row><c r="MAA1"><v>1</v></c></row>', 9000), "cells. Split"),
    "too many columns": (lambda: "1," * 10_001 + "1\n", "over 10,000 columns"),
    "a wide header over short rows": (lambda: "a," * 9000 + "a\n" + "1,1\n" * 40_000, "cells. Split"),
    "keys that no other row has": (
        lambda: json.dumps([dict.fromkeys(range(9000), 1), *[{}] * 40_000]),
        "cells. Split",
    ),
    "rows nested without end": (lambda: '{"a": ' * 100_000, "nested too deep"),
    "a counter that leaps": (lambda: "seq,rtt_ms\n0,1\n19000000,1\n", "skips 18,999,999 numbers"),
    "counters that leap together": (lambda: as_flent(1000, 2_000_000), "over 20,000,000 lost messages"),
    "too many series": (lambda: as_flent(5000, 1), "over 4,096 streams"),
    "a bomb in a chunk": (lambda: as_mcap(chunk(zeros(4), 4 << 30)), "too much for its size. If it is genuine"),
    "a bomb in a large bag": (
        lambda: as_mcap(record(9, bytes(5 * MB)), chunk(zeros(4), 4 << 30)),
        "a chunk or a message of over 512 MB. Record",
    ),
    "a bomb that states a small size": (lambda: as_mcap(chunk(zeros(4), 100)), "has 1 damaged chunk"),
    "a bomb of messages": (lambda: as_mcap(channel(0), message(0, zeros(0.1)) * 40), "too much for its size"),
    "a bomb of a bag": (lambda: zeros(4, mcap.MAGIC), "too much for its size"),
    "a bomb in ROS 1": (lambda: as_ros1(bz2.compress(bytes(8 * MB)) * 500, 100), "no message can be read"),
    "a chunk of empty records": (lambda: as_mcap(chunk(zeros(1 / 8), 128 * MB)), "over 4,000,000 records. Write"),
    "messages without end": (many_messages, "too many to be real"),
    "too many topics": (
        lambda: as_mcap(*(channel(at, b"/%d" % at) + message(at) for at in range(5000))),
        "over 4,096 topics",
    ),
    "a length that lies in MCAP": (lambda: mcap.MAGIC + struct.pack("<BQ", 6, 1 << 62), "is cut off"),
    "a length that lies in ROS 1": (lambda: as_ros1(b"", 2**32 - 1, 2**32 - 1), "is cut off"),
    "a length that lies in pcap": (
        lambda: struct.pack("<IHH8xII8xII", 0xA1B2C3D4, 2, 4, 2**32 - 1, 1, 2**32 - 1, 2**32 - 1),
        "among its 0 frames",
    ),
    "a length that lies in pcapng": (
        lambda: struct.pack("<IIIHHqIII", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28, 6, 2**32 - 4),
        "among its 0 frames",
    ),
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow
def test_a_recording(write, refusal, name):
    content, said = SOURCES[name]
    line = refusal("stats", path := write(content(), "input"))
    assert line.startswith(f"Error: {path}: ")
    assert said in line


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE messages; CREATE VIEW messages AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
        "SELECT '' AS data, 1 AS topic_id, i AS timestamp FROM n WHERE i < 0",
        "DROP TABLE messages; CREATE TABLE messages (topic_id, timestamp, data AS (zeroblob(timestamp)));"
        "INSERT INTO messages VALUES (1, 900000000)",
    ],
    ids=["an endless view", "a generated column"],
)
def test_a_database_that_computes_its_messages(tmp_path, refusal, script):
    (path,) = write_sqlite(tmp_path / "bag", points(3)[0]).glob("*.db3")
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    assert "is a database, but no bag" in refusal("stats", path)


@pytest.mark.slow
def test_blank_images_that_are_packed_one_by_one_are_not_held_all_at_once(write, capped):
    image = zstandard.compress(bytes(20 * MB))
    images = (message(0, image, 10**18 + at * 10**8) for at in range(80))
    bag = write(as_mcap(record(9, bytes(2 * MB)), channel(0), *images), "camera.mcap")
    assert cli_json("stats", bag, setup=capped)["streams"]["/t"]["count"] == 79


@pytest.mark.parametrize(
    ("command", "content", "said"),
    [
        ("export", PROFILE % ("[" * 100_000), "nested over 32 deep"),
        ("export", PROFILE % ('{"a": ' + '{"mix": [' * 40 + "]}" * 40 + "}"), "nested over 32 deep"),
        ("export", PROFILE % ("[" + "[]," * 1_000_000), "over 1,000,000 lists and objects"),
        (
            "export",
            PROFILE % json.dumps({at: {"parameters": {"base_s": 0, "duration_s": 9999}} for at in range(99)}),
            "samples in all, and the limit is 50,000,000. Shorten",
        ),
        ("export", PROFILE % json.dumps({at: {} for at in range(5000)}), "Keep it to 4,096"),
        ("measure", "\n" + "a." * 100_000 + "a = 1", "nested over 32 deep (at line 2)"),
        ("measure", "a = " + "[" * 100_000, "nested over 32 deep"),
        ("check", "#" * MB + "\n", "is over 1 MB"),
    ],
    ids=range(8),
)
def test_a_document(write, tmp_path, refusal, command, content, said):
    path = write(content, "input")
    arguments = {
        "export": (path, "-o", tmp_path / "out.csv"),
        "measure": (path, "-o", tmp_path / "run"),
        "check": (ROOT / "tests/formats/run-1", "--budget", path),
    }
    line = refusal(command, *arguments[command])
    assert line.startswith(f"Error: {path}")
    assert said in line


def test_a_table_leaves_room_for_its_analysis(write, capped):
    assert cli_json("stats", write("rtt_ms\n" + "5.1\n6.2\n" * 200), setup=capped)["streams"]["rtt"]["count"] == 400


def test_a_small_parquet_file_of_very_many_rows(tmp_path, refusal, extra):
    column = extra("pyarrow").repeat(True, 10_000_000)
    extra("pyarrow.parquet").write_table(extra("pyarrow").table({"rtt_ms": column}), tmp_path / "log")
    assert "cells. Split it" in refusal("stats", tmp_path / "log")


def test_a_source_that_is_too_large_for_any_memory_or_for_this(tmp_path, refusal):
    with (path := tmp_path / "log").open("wb") as file:
        file.truncate(limits.MAX_SOURCE_BYTES + 1)
        assert "is over 2,048 MB" in refusal("stats", path)
        file.truncate(limits.MAX_SOURCE_BYTES)
        assert "out of memory" in refusal("stats", path)


@pytest.mark.parametrize("digits", ["1" * 1_000_000 + "!", "1" * 1_000_000], ids=["and junk", "alone"])
def test_endless_digits_are_refused_without_backtracking(write, digits):
    with pytest.raises(truelag.TruelagError, match="is not a plain number"):
        truelag.load(write(f"sent,received\n{digits},1\n" + "1,2\n" * 3), unit="s")
    with pytest.raises(truelag.TruelagError):
        parse_duration(digits, "--period")


def test_a_file_without_end(refusal):
    assert "/dev/zero: is over 128 MB" in refusal("export", "/dev/zero", "--format", "mujoco")


def test_a_reduced_channel_that_plays_without_end_is_not_exported(write, tmp_path, refusal):
    entry = {"tick_ns": 1, "unit_ns": 1, "delays": [1] * 10**5, "segment_ticks": 10**5, "segment_order": [0] * 10**5}
    path = write(PROFILE % json.dumps({"a": entry}), "lab.json")
    assert "plays 10,000,000,000 samples" in refusal("export", path, "-o", tmp_path / "out.csv")


def test_a_profile_that_would_not_open_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("truelag.core.profile.MAX_TEXT_BYTES", 100)
    with pytest.raises(truelag.TruelagError, match="does not open"):
        truelag.Profile.from_delays({"a": [0.01]}, period=1).save(tmp_path / "lab.json")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("number", ["NaN", "1e999"])
def test_json_holds_only_numbers_that_can_be_written_again(write, number):
    with pytest.raises(truelag.TruelagError, match=f"{number} is not a number"):
        truelag.Profile.load(write(PROFILE % f'{{}}, "provenance": {{"a": {number}}}'))


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests/formats/run-1", tmp_path / "run")


def test_an_array_that_claims_more_than_it_holds_gives_what_it_holds(run, capped):
    path = run / "send_lateness.npy"
    path.write_bytes(path.read_bytes().replace(b"%20d" % 5, b"%20d" % 10**18))
    result = cli_json("stats", run, setup=capped)
    assert (result["streams"]["send_lateness"]["count"], "truncated-file" in codes(result["findings"])) == (5, True)


def test_a_run_of_too_many_streams_is_neither_read_nor_written(run, tmp_path, monkeypatch):
    manifest = json.loads((run / "run.json").read_text())
    manifest["streams"] = dict.fromkeys(map(str, range(limits.MAX_STREAMS + 1)), manifest["streams"]["rtt"])
    (run / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(truelag.TruelagError, match="names 4,097 streams and tables"):
        truelag.load(run)
    monkeypatch.setattr("truelag.core.recording.MAX_STREAMS", 1)
    with RunWriter(tmp_path / "new", force=False, hosts={}, clocks={}) as writer:
        writer.add_table("first", ["time_ns"])
        with pytest.raises(truelag.TruelagError, match="'second' would be one more than"):
            writer.add_table("second", ["time_ns"])


def test_a_damaged_manifest_is_told_by_its_place(run):
    manifest = run / "run.json"
    manifest.write_text(manifest.read_text().replace('"period_s": 0.1', '"period_s": "0.1"', 1))
    with pytest.raises(truelag.TruelagError, match=r"run.json: it is damaged: streams\['rtt'\]\['period_s'\] should"):
        truelag.load(run)


def test_a_ring_that_claims_gigabytes(write):
    header = ring.Header(ring.VERSION, 2**31 - 1, 1000, 500, 0, 1, 1, "arm")
    with pytest.raises(truelag.TruelagError, match="the loop 'arm' claims 2,147,483,647 records"):
        RingReader.open(write(ring.MAGIC + header.encode()[len(ring.MAGIC) :], "ring"))
