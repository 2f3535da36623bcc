"""Turn table files into values: long files, dates, units, exports of bags, and the inputs that were once misread."""

import random

import numpy as np
import pandas as pd
import pytest
from support import codes

import truelag
from truelag.core.units import MS, SECOND, US
from truelag.readers.options import Options
from truelag.readers.tables import delimited
from truelag.readers.tables.opening import open_table
from truelag.readers.tables.values import read_labels, read_numbers, read_times, timestamp_unit

NOW_NS = 1_781_000_000 * SECOND


def table_of(**columns):
    rows = (",".join(map(str, row)) for row in zip(*columns.values()))
    return delimited.parse("\n".join([",".join(columns), *rows, ""]), "log.csv")


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("seed", range(3))
def test_rows_keep_their_values_and_lines_wherever_a_block_ends(monkeypatch, delimiter, seed):
    monkeypatch.setattr(delimited, "_BLOCK_LENGTH", 150)
    chance, header = random.Random(seed), delimiter.join(("seq", "sent_s", "note"))
    lines, wanted = ["A title", header], []
    for seq in range(600):
        if seq > 30 and chance.random() < 0.03:
            lines.append(chance.choice(["", f"# a{delimiter}b{delimiter}c", header]))
        sent_ns, note = NOW_NS + chance.randrange(10**12), chance.choices(["a", 'b "c"', "d\ne"], [40, 1, seq > 30])[0]
        wanted.append((len(lines) + 1, sent_ns, note.replace("\n", " ")))
        cell = note if note == "a" else '"' + note.replace('"', '""') + '"'
        lines += delimiter.join((str(seq), f"{sent_ns // SECOND}.{sent_ns % SECOND:09}", cell)).split("\n")
    table = delimited.parse("\n".join([*lines, ""]), "log.csv")
    assert list(zip(table.lines, read_times(table, 1, SECOND), table.cells(2))) == wanted
    texts, indices = read_labels(table, 2)
    assert [texts[index] for index in indices] == [note for *_, note in wanted]


def test_a_line_over_the_limit_is_named(write):
    with pytest.raises(truelag.TruelagError, match="line 3: over 1 MB"):
        truelag.load(write("rtt_ms,note\n1,a\n2," + "a" * (1 << 20) + "\n3,a\n"))


@pytest.mark.parametrize("zone", ["", "Z", " UTC", "+02:00", "-0330", "-00:30"])
def test_dates_keep_every_nanosecond(zone):
    ahead_ns = pd.Timestamp(f"1970-01-01T00:00:00{zone}").value
    times = NOW_NS + np.random.default_rng(0).integers(0, 10**17, 50)
    table = table_of(time=[text + zone for text in np.datetime_as_string(times.astype("M8[ns]"))], n=range(50))
    assert read_times(table, 0, None).tolist() == (times + ahead_ns).tolist()


def test_floats_are_those_of_python():
    cells = ["0.1", "-1.5e-07", "+3.", ".5", "1e300", "−2", "0.30000000000000004", "", "nan"]
    wanted = [0.1, -1.5e-07, 3, 0.5, 1e300, -2, 0.30000000000000004, np.nan, np.nan]
    np.testing.assert_array_equal(read_numbers(table_of(n=range(9), angle=cells), 1), wanted)


@pytest.mark.parametrize(
    ("title", "first", "step", "given", "wanted"),
    [
        ("t", 1_781_000_000, 0.002, MS, SECOND),
        ("t", 1_781_000_000.5, 1, MS, SECOND),
        ("t", 1_781_000_000_000, 20, SECOND, MS),
        ("t", 1_781_000_000_000, 20, US, MS),
        ("t_us", 1_781_000_000_000, 20, MS, US),
        ("t", 1_036_801 * SECOND, 20 * MS, 1, 1),  # 12 days of uptime, or 2002 in microseconds
        ("t", 1_036_801 * SECOND, 20 * US, 1, 1),
        ("t", 1_781_000 * SECOND, MS, 1, 1),  # 20 days, or 2026
        ("t", 1_781_000 * SECOND, 10_000, None, US),
        ("t", 1_781_000_000, 2, MS, MS),
    ],
)
def test_a_title_and_an_epoch_win_over_the_option_unless_the_times_are_an_uptime(title, first, step, given, wanted):
    table = table_of(**{title: [first + step * row for row in range(50)]}, n=range(50))
    assert timestamp_unit(table, 0, given) == wanted


@pytest.mark.parametrize(("step", "wanted"), [(1, SECOND), (1000, MS)])
def test_two_columns_of_the_same_rows_advance_alike(step, wanted):
    table = table_of(tick=range(0, 50_000, 1000), t=[1_781_000_000 + step * row for row in range(50)])
    assert timestamp_unit(table, 1, MS, other=0) == wanted


@pytest.mark.parametrize(
    ("times", "wanted"),
    [
        ([0, *(1_781_000_000 + np.arange(9) / 4)], SECOND),
        ([*[0] * 1200, *(1_781_000_000_000 + np.arange(200))], MS),
        ([*(5 + np.arange(1500) / 4), *(1_781_000_000 + np.arange(200) / 4)], SECOND),
        (630_000_000 + 500 * np.arange(5000), None),  # microseconds since boot
    ],
    ids=["a zero", "many zeros", "a clock that is set", "an uptime"],
)
def test_an_epoch_is_known_though_the_first_rows_have_none(times, wanted):
    assert timestamp_unit(table_of(n=range(len(times)), t=times), 1, None) == wanted


def test_plotjuggler_s_split_timestamps_are_floats_between_other_topics_rows(write):
    rows = "".join(f"170000000{n}.25,170000000{n}.000000,240000001.000000,\n170000000{n}.5,,,24\n" for n in range(3))
    path = write("__time,/imu/header/stamp/sec,/imu/header/stamp/nanosec,/battery/voltage\n" + rows)
    stream = truelag.load(path, sent="/imu/header/stamp", received="__time")["delay"]
    assert stream.delay_ns[~stream.lost].tolist() == [9_999_999] * 3


def test_ros2_topic_echo_s_timestamps_have_no_titles(write):
    times = NOW_NS + 20 * MS * np.arange(100)
    path = write("".join(f"{time // SECOND},{time % SECOND},imu_link,0.5\n" for time in times))
    assert truelag.load(path, events="1")["period"].delay_ns.tolist() == [20 * MS] * 99
    path = write("".join(f"{time // SECOND},{5000 + time % 7},robot\n" for time in times))  # a time and a delay
    assert open_table(str(path), Options()).cells(0)[0] == str(NOW_NS // SECOND)


@pytest.mark.parametrize("text", ["rtt_ms\n\n5\n\n6\n\n7\n\n", "rtt_ms\n5\n6\n7\n\n\n", "rtt_ms\n5\n6\n\n# again\n7\n"])
def test_blank_lines_that_are_only_layout_are_no_loss(write, text):
    stream = truelag.load(write(text))["rtt"]
    assert (len(stream), stream.notes) == (3, ())


@pytest.mark.parametrize(
    ("name", "options", "received", "lost", "p50_ms"),
    [
        ("bag_to_csv", {}, 300, 0, 6.448),
        ("rosbag_to_csv_dates", {}, 200, 0, 7.681),
        ("plotjuggler_sec_nanosec", {"sent": "/imu/header/stamp", "received": "__time"}, 400, 0, 6.598),
        ("leading_empty_cells", {}, 400, 30, 6.6),
        ("timeout_first_no_header", {"unit": "ms"}, 399, 1, 6.6),
    ],
)
def test_tables_that_were_misread(cases, name, options, received, lost, p50_ms):
    (stream,) = truelag.load(cases / f"tables/{name}.csv", **options).values()
    assert (np.sum(~stream.lost), np.sum(stream.lost)) == (received, lost)
    assert np.median(stream.delay_ns[~stream.lost]) / MS == pytest.approx(p50_ms, abs=2e-3)


def test_junk_and_blank_lines_that_were_dropped(cases):
    with pytest.raises(truelag.TruelagError, match="line 2, column 'rtt_us': 'ERR'"):
        truelag.load(cases / "tables/junk_first_value.csv", unit="ms")
    notes = truelag.load(cases / "tables/blank_lines.csv")["delay"].notes
    assert (codes(notes), "20 empty rows" in notes[0].message) == ({"skipped-lines"}, True)
