"""Read bags in every format and compression, whole and damaged."""

import collections
import contextlib
import itertools
import re
import shutil
import sqlite3
from functools import partial

import numpy as np
import pytest
import zstandard
from bags import START_NS, Message, points, store_of, write_mcap, write_ros1, write_sqlite
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json, codes, refusal, run_of

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.stats.timeline import Timeline
from truelag.readers.bags.batch import Channel
from truelag.readers.bags.types import find_field_offsets
from truelag.wire.ros import KNOWN_OFFSETS

WRITERS = {
    **{f"mcap, {kind}": partial(write_mcap, compression=kind) for kind in ("ZSTD", "LZ4", "NONE")},
    "mcap, no chunks": partial(write_mcap, use_chunking=False),
    "mcap, big-endian": partial(write_mcap, little_endian=False),
    **{f"sqlite3, {mode}": partial(write_sqlite, mode=mode) for mode in (None, "FILE", "MESSAGE")},
    **{f"ros1, {kind}": partial(write_ros1, compression=kind) for kind in (None, "BZ2", "LZ4")},
}
MESSAGES, DELAYS = points()
# The fields that Unitree's own definitions have before the tick.
MOTOR = "uint8 mode\nfloat32[7] values\nint8 temperature\nuint32 lost\nuint32[2] reserve"
UNITREE = {
    "Imu": "float32[13] values\nint8 temperature",
    "Motor": MOTOR,
    "Battery": "uint8[4] status\nint32 current\nuint16 cycle\nint8[4] temperatures\nuint16[15] cells",
    "Go2": "uint8[4] head\nuint32[4] serial\nuint16 bandwidth\nImu imu\nMotor[20] motors\nBattery battery\n"
    "int16[8] feet\nuint32 tick",
    "G1": "uint32[2] version\nuint8 mode_pr\nuint8 mode_machine\nuint32 tick\nImu imu",
}


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """Return the file of each kind of bag, all with the same messages."""
    made = {kind: write(tmp_path_factory.mktemp("bags") / "walk", MESSAGES) for kind, write in WRITERS.items()}
    return {kind: next(path.glob("*.db3*")) if path.is_dir() else path for kind, path in made.items()}


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_gives_the_same_delays_as_a_file_or_a_folder(bags, kind):
    for source in (bags[kind], bags[kind].parent):
        run = truelag.load(source)
        assert list(run) == ["/point", "/point:period"]
        assert codes(run.notes) == (set() if kind.startswith("ros1") else {"loss-unknown"})
        assert run["/point"].delay_ns.tolist() == DELAYS.tolist()
        assert run["/point"].sent_ns[0] == START_NS
        assert run["/point"].error_bound_s is None


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if kind != "sqlite3, FILE"])
def test_a_bag_that_is_cut_short_gives_what_there_is_and_says_so(bags, kind, tmp_path):
    whole = bags[kind].read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) * 3 // 4])
    run = truelag.load(tmp_path / "cut")
    count = len(run["/point"])
    assert 100 < count < 500
    assert run["/point"].delay_ns.tolist() == DELAYS[:count].tolist()
    assert f"Its other {count} messages" in run.notes[0].message


def test_a_ros_1_recorder_s_open_chunk_is_read(bags, write):
    whole = bags["ros1, None"].read_bytes()
    first = whole.index(b"compression=none")
    size_at = whole.index(b"size=", first) + 5
    header_at = whole.rindex(b" ", 0, first) + 1  # the file's own header is padded with spaces
    length_at = header_at + 4 + int.from_bytes(whole[header_at : header_at + 4], "little")
    open_chunk = bytearray(whole[: length_at + 4 + int.from_bytes(whole[length_at : length_at + 4], "little")])
    for at, length in ((size_at, 4), (length_at, 4), (whole.index(b"index_pos=") + 10, 8)):
        open_chunk[at : at + length] = bytes(length)
    run = truelag.load(write(bytes(open_chunk), "walk.bag.active"))
    assert run["/point"].delay_ns.tolist() == DELAYS[: max(len(run["/point"]), 20)].tolist()
    assert codes(run.notes) == {"truncated-file"}


def test_messages_in_a_dead_recorder_s_journal_are_read_and_the_folder_left_alone(bags, tmp_path):
    live = shutil.copy(bags["sqlite3, None"], tmp_path / "live.db3")
    (tmp_path / "bag").mkdir()
    with contextlib.closing(sqlite3.connect(live, isolation_level=None)) as database:
        rows = database.execute("SELECT * FROM messages WHERE id > 100").fetchall()
        database.execute("DELETE FROM messages WHERE id > 100")
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA wal_autocheckpoint = 0")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        for name in ("live.db3", "live.db3-wal"):
            shutil.copy(tmp_path / name, tmp_path / "bag")
    before = {path: path.read_bytes() for path in (tmp_path / "bag").iterdir()}
    assert len(truelag.load(tmp_path / "bag")["/point"]) == 500
    assert {path: path.read_bytes() for path in (tmp_path / "bag").iterdir()} == before


def test_the_parts_of_a_split_bag_are_joined_and_a_missing_one_named(tmp_path, write):
    for part in range(12):
        write_mcap(tmp_path / f"walk_{part}.mcap", MESSAGES[40 * part : 40 * part + 40])
    write(zstandard.compress((tmp_path / "walk_0.mcap").read_bytes()), "walk_0.mcap.zstd")
    assert truelag.load(tmp_path)["/point"].delay_ns.tolist() == DELAYS[:480].tolist()
    metadata = write("relative_file_paths:\n" + "".join(f"  - walk_{at}.mcap\n" for at in range(13)), "metadata.yaml")
    note, _ = truelag.load(metadata).notes
    assert "lists walk_12.mcap, which" in note.message


def test_a_publish_time_splits_the_way_and_a_counter_shows_loss(tmp_path):
    kept = [at for at in range(500) if at not in (7, 300, 301)]
    messages = [MESSAGES[at]._replace(published_ns=START_NS + at * 10**7 + 1_500_000, seq=at + 1) for at in kept]
    streams = cli_json("stats", write_mcap(tmp_path / "walk.mcap", messages))["streams"]
    assert {name: (one["details"]["covers"], one["lost"]) for name, one in streams.items()} == {
        "/point": ("stamp_to_receipt", 3),
        "/point:stamp_to_publish": ("stamp_to_publish", 3),
        "/point:publish_to_receipt": ("publish_to_receipt", 3),
        "/point:period": ("receipt_to_receipt", None),
    }
    assert streams["/point:stamp_to_publish"]["max_s"] == 0.0015
    assert streams["/point:publish_to_receipt"]["min_s"] == (DELAYS[kept].min() - 1_500_000) / 1e9


def test_without_a_counter_gaps_are_told_and_loss_is_unknown(tmp_path):
    messages = [one for at, one in enumerate(MESSAGES) if at not in (7, 300, 301)]
    assert analyse(truelag.load(write_ros1(tmp_path / "walk.bag", messages))).streams["/point"]["lost"] == 3
    result = analyse(truelag.load(write_mcap(tmp_path / "walk.mcap", messages)))
    assert result.streams["/point"]["lost"] is None
    assert result.streams["/point"]["details"]["gaps"] == {"count": 2, "missing": 3, "longest_s": 0.03}
    assert "gaps" in codes(result.findings)


@pytest.mark.parametrize("numbering", ["none", "by topic", "over all topics"])
def test_a_humble_bag_s_loss_is_unknown_even_if_a_converter_numbered_it(tmp_path, numbering):
    """Humble's recorder writes 0 for each number. `mcap convert` counts the messages that it writes."""
    kept = [one for at, one in enumerate(MESSAGES) if at not in (7, 300, 301)]
    messages = sorted(kept + [one._replace(topic="/slow") for one in MESSAGES[::50]], key=lambda one: one.received_ns)
    counters = collections.defaultdict(itertools.count)
    if numbering != "none":
        messages = [one._replace(seq=next(counters[numbering == "by topic" and one.topic])) for one in messages]
    result = cli_json("stats", write_mcap(tmp_path / "walk.mcap", messages))
    for topic, count in (("/point", 497), ("/slow", 10)):
        stats = result["streams"][topic]
        assert (stats["count"], stats["lost"], stats["duplicates"], stats["reordered"]) == (count, None, None, 0)
    (note,) = [one for one in result["findings"] if one["code"] == "loss-unknown"]
    assert (note["severity"], "truelag probe dds://" in note["message"]) == ("info", True)


def test_a_budget_on_a_humble_bag_s_loss_names_the_probe_that_can_count_it(bags, write):
    budget = write('[streams."/point"]\nloss = "1%"\n', "budget.toml")
    assert "truelag probe dds://" in cli("check", bags["sqlite3, None"], "--budget", budget, status=3).stdout


def test_numbers_that_skip_show_loss_with_no_publish_times(tmp_path):
    messages = [one._replace(seq=at) for at, one in enumerate(MESSAGES) if at not in (7, 300, 301)]
    result = analyse(truelag.load(write_mcap(tmp_path / "walk.mcap", messages)))
    assert (result.streams["/point"]["lost"], "loss-unknown" in codes(result.findings)) == (3, False)


@pytest.mark.parametrize(
    "number",
    [
        lambda at: at // 2 + 9000 * (at % 2),
        lambda at: at // 5 if at % 5 == 0 else at - at // 5,
        lambda at: at + 2000 * (at > 250),
        lambda at: 9000 if at == 250 else at - (at > 250),
        lambda at: 1 if at == 250 else at - (at > 250),
    ],
    ids=["in turn", "a slower one", "a handover", "a stray above", "a stray below"],
)
def test_two_publishers_counters_are_not_taken_for_loss(tmp_path, number):
    messages = [one._replace(seq=1 + number(at)) for at, one in enumerate(MESSAGES)]
    stream = truelag.load(write_mcap(tmp_path / "walk.mcap", messages))["/point"]
    assert (len(stream), "lost" in stream.blind_to) == (500, True)


@pytest.mark.parametrize("counts", [False, True])
def test_a_steady_topic_s_silence_leaves_stale_data_and_is_no_loss(tmp_path, counts):
    messages = [
        one._replace(seq=at + 1, published_ns=one.received_ns - 10**6) if counts else one
        for at, one in enumerate([*MESSAGES[:100], *MESSAGES[400:]])
    ]
    result = analyse(truelag.load(bag := write_mcap(tmp_path / "walk.mcap", messages)))
    stats = result.streams["/point"]
    assert (stats["age"]["max_s"], stats["stalls"]["count"]) == (pytest.approx(3.01, abs=0.005), 1)
    assert (stats["lost"], stats["count"], "silence" in codes(result.findings)) == (0 if counts else None, 200, True)
    assert not codes(result.findings) & {"loss", "loss-burst"}
    cli("profile", bag, "-o", tmp_path / "lab.json")
    replayed = Timeline.of(*truelag.Profile.load(tmp_path / "lab.json")["/point"].played())
    assert replayed.age.max_ns == pytest.approx(3.01e9, abs=1e7)


def test_what_was_latched_before_the_recording_is_left_out(tmp_path):
    old = [Message("/map", one.type, {"header": {"stamp": START_NS - 10**12}}, one.received_ns) for one in MESSAGES[:2]]
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", [*old, *MESSAGES], latched="/map"))
    assert (list(run), run.notes[0].message.endswith(": /map.")) == (["/point", "/point:period"], True)


def test_the_chunks_after_a_damaged_one_are_read(bags, write):
    data = bytearray(bags["mcap, NONE"].read_bytes())
    data[data.index(b"map\0", len(data) // 3)] ^= 1
    run = truelag.load(write(bytes(data), "walk.mcap"))
    assert run["/point"].delay_ns[-1] == DELAYS[-1]
    assert "has 1 damaged chunk" in run.notes[0].message


def test_a_floor_moves_a_topic_s_whole_way_as_it_does_the_last_part(tmp_path):
    messages = [one._replace(published_ns=START_NS + at * 10**7 + 1_500_000) for at, one in enumerate(MESSAGES)]
    whole, first, last, _ = truelag.load(write_mcap(tmp_path / "walk.mcap", messages), floor="100us").values()
    assert (last.delay_ns.min(), whole.delay_ns.tolist()) == (100_000, (first.delay_ns + last.delay_ns).tolist())


def test_topics_without_stamps_give_their_periods_and_every_command_takes_the_bag(tmp_path):
    others = [
        one._replace(topic=topic, type=name, fields={})
        for topic, name in (("/cmd_vel", "geometry_msgs/msg/Twist"), ("/zeros", MESSAGES[0].type))
        for one in MESSAGES[::2]
    ]
    latched = MESSAGES[0]._replace(topic="/<b>once", type="std_msgs/msg/String", fields={"data": "hello"})
    bag = write_mcap(tmp_path / "walk.mcap", [*MESSAGES, *others, latched])
    streams = cli_json("report", bag, "-o", tmp_path / "report.html")["sources"][str(bag)]["streams"]
    assert [streams[topic]["kind"] for topic in ("/cmd_vel", "/zeros")] == ["period", "period"]
    assert streams["/cmd_vel"]["p50_s"] == pytest.approx(0.02, rel=0.01)
    assert "A message on /point usually took 2.5" in (tmp_path / "report.html").read_text()
    assert "stamp to receipt" in cli("stats", bag).stdout
    assert list(cli_json("profile", bag, "-o", tmp_path / "lab.json")["channels"]) == ["/point"]


@pytest.mark.parametrize(("name", "real_name"), [("G1", "unitree_hg/msg/LowState"), ("Go2", "unitree_go/msg/LowState")])
def test_a_tick_gives_delays_above_the_floor(tmp_path, name, real_name):
    store, kind = store_of(**UNITREE), f"lab/msg/{name}"
    extra_ns = np.random.default_rng(0).exponential(2e5, 2000).astype(int) + 20_000_000 * (np.arange(2000) == 900)
    messages = [
        Message("/lowstate", kind, {"tick": (2**32 - 999 + 2 * at) % 2**32}, START_NS + 2_000_100 * at + int(extra))
        for at, extra in enumerate(extra_ns)
    ]
    stream = truelag.load(write_mcap(tmp_path / "walk.mcap", messages, store))["/lowstate"]
    assert np.abs(np.sort(stream.delay_ns) - np.sort(extra_ns)).max() < 20_000
    assert "above-floor" in codes(analyse(run_of(stream)).findings)
    definition = store.generate_msgdef(kind, ros_version=2)[0]
    assert find_field_offsets(Channel("/lowstate", kind, "cdr", definition), b"")[0] == KNOWN_OFFSETS[real_name]


def test_a_type_that_the_bag_does_not_define_is_judged_by_its_bytes(tmp_path):
    store = store_of(Scan="std_msgs/Header header\nuint8[] data", Numbers="uint32 a\nuint32 b\nfloat64[4] c")
    scans = [one._replace(topic="/scan", type="lab/msg/Scan") for one in MESSAGES]
    numbers = [Message("/n", "lab/msg/Numbers", {"a": at, "b": 5}, one.received_ns) for at, one in enumerate(MESSAGES)]
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", [*MESSAGES, *scans, *numbers], store, defined=False))
    assert run["/scan"].delay_ns.tolist() == run["/point"].delay_ns.tolist() == DELAYS.tolist()
    assert [codes(run[topic].notes) for topic in ("/n", "/point", "/scan")] == [
        {"unstamped"},
        set(),
        {"guessed-column"},
    ]


def test_a_wrong_clock_is_named_and_corrected_only_when_asked(tmp_path):
    bag = write_mcap(tmp_path / "a.mcap", [one._replace(received_ns=one.received_ns - 37 * 10**9) for one in MESSAGES])
    assert "tai-utc" in codes(analyse(truelag.load(bag)).findings)
    assert truelag.load(bag, clock_offset="-37s")["/point"].delay_ns.tolist() == DELAYS.tolist()


def test_what_holds_no_message_gives_one_line(bags, tmp_path, write):
    assert "holds no messages" in refusal("stats", write_mcap(tmp_path / "empty.mcap", []))
    assert "is cut off, and no message" in refusal("stats", write(bags["mcap, ZSTD"].read_bytes()[:60], "cut.mcap"))
    for table in ("other", "messages"):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{table}.db")) as database:
            database.execute(f"CREATE TABLE {table} (x)")
        assert "a database, but no bag" in refusal("stats", tmp_path / f"{table}.db")


@pytest.mark.slow
@given(st.sampled_from(list(WRITERS)), st.floats(0, 1), st.binary(min_size=1, max_size=8))
def test_damage_anywhere_gives_a_run_or_one_error(bags, tmp_path_factory, kind, share, junk):
    data = bytearray(bags[kind].read_bytes())
    at = int(share**3 * (len(data) - 8))
    data[at : at + len(junk)] = junk
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(data)
    try:
        said = f"{path} has {len(analyse(truelag.load(path)).streams)} streams"
    except truelag.TruelagError as error:
        said = str(error)
    assert re.fullmatch(rf".*({path.name}|/point).*", said)


@pytest.mark.parametrize(
    ("source", "topic", "expected"),
    [
        ("husky_ros1.bag", "/imu/data", {"count": 11865, "period_s": 0.033325, "p50_s": 0.025154, "p99_s": 0.035875}),
        ("event_camera_ros2.mcap", None, {"count": 100, "period_s": 0.009914, "p50_s": 0.000192, "p99_s": 0.000571}),
        ("vlp32", None, {"count": 5, "p50_s": 0.113624}),
        ("ars548", None, {"count": 2}),
    ],
)
def test_real_bags(corpus, source, topic, expected):
    result = cli_json("stats", corpus / "bags" / source)
    stats = result["streams"][topic or next(iter(result["streams"]))]
    received_ns = truelag.load(corpus / "bags" / source)[stats["details"]["topic"]].column("received_ns")
    stats["period_s"] = np.median(np.diff(received_ns)) / 1e9  # the expected one is of receipt, and ours of the stamps
    assert {key: stats[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    if source == "ars548":
        assert any(one["code"] == "clock-offset" and "15 days" in one["message"] for one in result["findings"])
