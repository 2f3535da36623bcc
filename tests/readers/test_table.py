"""Read delimited tables, however they were saved, and refuse the ambiguous ones."""

from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.stats.summary import describe

EPOCH = 1_721_642_269_447_000_001


def load_stream(path, **options):
    """Load a file, and return its only stream."""
    (only,) = truelag.load(path, **options).values()
    return only


@pytest.mark.parametrize(
    "text",
    [
        "delay_ms\n1.5\n20\n3.25\n",
        "Latency (ms);note\r\n1,5;a\r\n20;b\r\n\r\n;\r\n3,25;c",
        "latency [us]\tnote\n1500\ta b\n20000\t\n3250\tc\n",
        "n  delay (ms)\n0    1.5\n1   20\n2  3.25  \n",
        'Lab test 3\nrun on, 2024\n\n"note","delayMs"\n"a, b","1.5"\n"c","20"\n# moved the robot\n"d","3.25"\n',
        "# delay_s note\n1.5e-3 a\n0.02 b\n.00325 c\n",
        'delay_ms,note\n1.5,"two\nlines, 7"\n20,b\n3.25,c\n',
        "latencyMilliSeconds\n1.5\n20\n3.25\n",
        "robot's latency_u_sec (per second)\n1500\n20000\n3250\n",
        '"latency_ms" "size"\n"1" 1.5 64\n"2" 20 64\n"3" 3.25 64\n',
        "seq;delay_ms\n0;1,5\n1;20\n2;3,25\n\nStandardabweichung;10,2\nAnzahl;3\n",
        ",delay\n0,0 days 00:00:00.001500\n1,0 days 00:00:00.020000\n2,0 days 00:00:00.003250\n",
        "time,delay_ms\n09:00:00.000,1.5\n09:00:00.020,20\n09:00:00.040,3.25\n",
        "sent.sec,sent.nanosec,recv_sec,recv_nsec\n5,0,5,1500000\n5,990000000,6,10000000\n7,1,7,3250001\n",
        "%time,field.header.seq,field.header.stamp\n"
        + "".join(
            f"{EPOCH + k * 10**9 + d},{k},{EPOCH + k * 10**9}\n" for k, d in enumerate((1500000, 20000000, 3250000))
        ),
        "name,delay_ms,note\n,-,\na,1.5,b\na,20,b\na,3.25,b\n",
        "delay_ms\n========\n1.5\n20\n3.25\n",
        "Results\n=======\n\nseq,delay_ms\n---,--------\n0,1.5\n1,20\n2,3.25\n",
        "# delay_ms\n# --------\n1.5\n20\n3.25\n",
        "seq delay_ms\n--- --------\n0 1.5\n1 20\n2 3.25\n",
        "seq delay_ms\n------------\n0 1.5\n1 20\n2 3.25\n------------\n",
        "    delay in ms  a note\n--  -----------  ------\n 0          1.5  a b\n 1           20\n 2         3.25  c\n",
        "=== ========\nseq delay_ms\n=== ========\n0   1.5\n1   20\n2   3.25\n=== ========\n",
        " seq | delay_ms \n-----+----------\n   0 |      1.5\n   1 |       20\n   2 |     3.25\n(3 rows)\n\n",
        "| seq | delay_ms |\n|:-|-:|\n| 0 | 1.5 |\n| 1 | 20 |\n| 2 | 3.25 |\n",
        "+------+\n| took_ms |\n+======+\n| 1.5 |\n+------+\n| 20 |\n+------+\n| 3.25 |\n+------+\n",
        "delay_ms\n\n1.5\n\n20\n\n3.25\n\n\n",
        "rosbagTimestamp,header,seq,stamp,secs,nsecs,frame_id\n1781000000001500005,,0,,1781000000,5,a\n"
        "1781000001020000000,,1,,1781000001,0,a\n1781000002003250000,,2,,1781000002,0,a\n",
        "time,.header.stamp.secs,.header.stamp.nsecs\n2026/06/09/10:13:20.001505,1781000000,5000\n"
        "2026/06/09/10:13:21.020000,1781000001,0\n2026/06/09/10:13:22.003250,1781000002,0\n",
        "1.5 ms\n0.02s\n3250 µs\n",
        "node,delay_ms\nminimal_publisher,1.5\nminimal_publisher,20\nminimal_publisher,3.25\n",
        "delay ms\n1,5\n20\n3,25\n",
        "time,delay\ns,ms\n0,1.5\n1,20\n2,3.25\n",
        "seq,delay_ms\n0.0,1.5\nseq,delay_ms\n1e0,20\n2,3.25\n",
        "0,1721642269.000,1721642269.0015\n1,1721642270,1721642270.02\n2,1721642271,1721642271.00325\n",
        "recv_stamp,msg_stamp\n"
        + "".join(f"{EPOCH + k * 10**9 + d},{EPOCH + k * 10**9}\n" for k, d in enumerate((1500000, 20000000, 3250000))),
        "sent,received\n2024-07-22T10:00:00Z,2024-07-22T12:00:00.0015+02:00\n"
        "2024-07-22 10:00:01,2024-07-22 10:00:01.02\n2024-07-22 10:00:02,2024-07-22 10:00:02.003250000\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_same_delays_however_they_were_saved(write, text, encoding):
    assert load_stream(write(text, encoding=encoding)).delay_ns.tolist() == [1_500_000, 20_000_000, 3_250_000]


def test_a_frame_of_box_drawing_characters(write):
    text = (
        "╒═════╤════════╕\n│ seq │ rtt_ms │\n╞═════╪════════╡\n│   0 │    1.5 │\n├─────┼────────┤\n│   1 │      2 │\n"
    )
    assert load_stream(write(text), delay="2").delay_ns.tolist() == [1_500_000, 2_000_000]


@pytest.mark.parametrize("text", ["delay (µs),note\n1500,a\n20,caf", "delay,note\n1500 µs,a\n20 µs,caf"])
def test_a_stray_byte_leaves_the_unit_alone(write, text):
    path = write(text.encode() + b"\xe9\n")
    assert load_stream(path).delay_ns.tolist() == load_stream(path, unit="ms").delay_ns.tolist() == [1_500_000, 20_000]


@given(
    st.lists(st.integers(1, 10**10), min_size=1, max_size=20)
    | st.lists(st.integers(-(10**9), 10**10), min_size=1, max_size=4),
    st.sampled_from([0, 3, 6, 9]),
)
def test_epoch_stamps_in_any_unit_keep_every_nanosecond(write, delays, decimals):
    """Only a short table has delays of zero or less. In a longer one, those show coarse or bad timestamps."""

    def text(ns):
        return f"{ns // 10**decimals}.{ns % 10**decimals:0{decimals}}" if decimals else str(ns)

    sent = [EPOCH + 10**6 * row for row in range(len(delays))]
    table = load_stream(write("sent,received\n" + "".join(f"{text(t)},{text(t + d)}\n" for t, d in zip(sent, delays))))
    assert (table.sent_ns.tolist(), table.delay_ns.tolist()) == (sent, delays)


@given(
    st.lists(st.decimals(-999, 999, places=8) | st.decimals(100, 999, places=2), min_size=1, max_size=6),
    st.sampled_from(["{}", "{:.2f}", "{:012.7f}", "{:.0f}", "{:.4e}", " {:+.3f} "]),
)
def test_numbers_in_any_notation_are_read_to_the_nanosecond(write, values, notation):
    cells = [notation.format(value) for value in values]
    wanted = [int((Decimal(cell) * 10**6).to_integral_value(ROUND_HALF_UP)) for cell in cells]
    assert load_stream(write("delay_ms\n" + "".join(f"{cell}\n" for cell in cells))).delay_ns.tolist() == wanted


def test_pandas_s_name_for_a_column_with_none_is_no_delay(write):
    assert load_stream(write("0\n1.5\n2.5\n"), unit="ms").delay_ns.tolist() == [1_500_000, 2_500_000]


def test_columns_and_units_can_be_named(write):
    path = write("a,b,c,d\n7,100,103,9\n8,200,204,9\n10,400,405,9\n")
    for options in ({"sent": "b", "received": "C", "seq": "a"}, {"sent": "2", "received": "3", "seq": "1"}):
        table = load_stream(path, unit="ms", **options).to_pandas()
        np.testing.assert_array_equal(table.delay_s, [0.003, 0.004, np.nan, 0.005])
        assert table.sent_ns.tolist() == [10**8, 2 * 10**8, 3 * 10**8, 4 * 10**8]


@pytest.mark.parametrize(
    ("numbers", "wanted"),
    [
        ([65534, 65535, 0, 2], (4, 1, 0, 0)),
        ([65534, 0, 65535, 1], (4, 0, 0, 1)),
        ([254, 255, 0, 1], (4, 0, 0, 0)),
        ([1, 3, 2, 3, 4], (4, 0, 1, 1)),
        ([0, 1, 2, 3, 4, 0, 1, 2], (8, 0, 0, 0)),
        ([*range(5000, 5500), *range(500)], (1000, 0, 0, 0)),
        ([*range(100, 600), *range(500)], (1000, 0, 0, 0)),
        ([0, 2, 3, 4, 0, 1, 2, 3], (8, 1, 0, 0)),
        ([0, 4, 5, 1, 2, 3, 6], (7, 0, 0, 3)),
    ],
)
def test_counters_that_wrap_repeat_and_restart(write, numbers, wanted):
    stats = describe(load_stream(write("seq,rtt_ms\n" + "".join(f"{number},1\n" for number in numbers))))
    assert (stats["count"], stats["lost"], stats["duplicates"], stats["reordered"]) == wanted


@pytest.mark.parametrize("logged_on_arrival", [False, True])
def test_a_bare_timestamp_is_whichever_end_gives_a_steady_sender(write, logged_on_arrival):
    sent = np.arange(200) * 10
    delays = 5 + np.where((sent >= 500) & (sent < 1000), 1000 - sent, 0)
    rows = "".join(f"{time},{delay}\n" for time, delay in zip(sent + delays * logged_on_arrival, delays))
    table = load_stream(write("timestamp_ms,latency_ms\n" + rows))
    assert table.sent_ns.tolist() == (sent * 10**6).tolist()
    assert codes(table.notes) == {"guessed-column"}


def test_what_a_table_cannot_show_is_null(write):
    stats = describe(load_stream(write("1\n2\n"), unit="ms"))
    assert [stats[key] for key in ("kind", "lost", "duplicates", "reordered", "age", "error_bound_s")] == [None] * 6


@pytest.mark.parametrize(
    ("text", "count", "code"),
    [
        ("seq,delay_ms\n0,\n1,5\n2,NaN\n3,5\n", 2, "empty-cells"),
        (f"sent,received,note\n{EPOCH},{EPOCH + 5},a\n{EPOCH + 9},{EPOCH + 14},b\n{EPOCH + 20},17", 2, "skipped-lines"),
        (f"sent,received\n{EPOCH},{EPOCH + 5}\n{EPOCH + 9},{EPOCH + 14}\n{EPOCH + 20},17", 2, "skipped-lines"),
        ("sent_ms,received_ms,delay_s\n0,5,5\n9,14,5\n", 2, "columns-disagree"),
        ("time,delay_ms\n0,5\n1,5\n", 2, "unused-column"),
        ("name,delay_ms\na,5\nb,5\nTotal,10\n", 2, "skipped-lines"),
        ("time_s,delay_ms\n0,5\n0,5\n0,5\n1,5\n", 4, "unused-column"),
        ("seq,delay_ms\n0,5\n1,-1\n2,5\n", 2, "empty-cells"),
        ('delay_ms\n5\n""\n5\n', 2, "empty-cells"),
        ('delay_ms\n""\n""\n5\n5\n', 2, "empty-cells"),
        ("timeout\n5 ms\n5 ms\n", 2, "empty-cells"),
        ("delay_ms\n5\n5\n\n5\n", 3, "skipped-lines"),
        ("delay_ms\n\n5\n\n5\n\n\n\n5\n\n", 3, "skipped-lines"),
        ("delay_us\tnote\n12,308\ta\n1,261\tb\n", 2, "decimal-mark"),
        ("sent,received\n1728000000000,1728000000012\n1728000000020,1728000000032\n", 2, "guessed-unit"),
        ("sent,received\n1728000000.000000,1728000000.012345\n1728000000.020000,1728000000.", 1, "skipped-lines"),
        ("time_s,delay_ms\n" + "".join(f"{k % 20 / 50},5\n" for k in range(60)), 60, "pooled-runs"),
        ("sent_ms,received_ms\n10,5\n20,15\n", 2, "clock-offset"),
    ],
)
def test_nothing_is_dropped_or_assumed_in_silence(write, text, count, code):
    analysis = analyse(truelag.load(write(text)))
    assert analysis.streams["delay"]["count"] == count
    assert code in codes(analysis.findings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("16.1\n6.9\n", "line 1.*--unit"),
        ("rtt_us\nERR\n6359\n7039\n", "line 2.*'ERR'"),
        ("Latency (ms)\nnot ready yet\n6.3\n7.0\n", "line 2.*'not ready yet'"),
        ("seq,rtt_ms\nboot,boot\n0,6.3\n1,7.0\n", "line 2.*'boot'"),
        ("Request timed out.\n6.3 ms\n7.0 ms\n", "line 1.*'Request timed out.'"),
        ("rtt_ms\n5\n---\n6\n", "line 3.*'---'"),
        ("| rtt_ms |\n|---|\n| 5 |\n| fast |\n| 6 |\n", "line 4.*'fast'"),
        ("sent,received\n2024-02-28T10:00:00,2024-02-30T10:00:00\n", "line 2.*calendar"),
        ("sent.sec,sent.nsec,recv_s\n5,0,6\n6,0.5,7\n", "line 3.*'6 \\+ 0.5'"),
        ("delay_s\n1\n9999999999999999999\n", "line 3.*century"),
        ("delay_s\n1.0\n9.9e18\n", "line 3.*century"),
        ("delay_ms\n1\nfast\n2\n", "line 3.*'fast'"),
        ("delay_ms,note\n1,a\n#DIV/0!,b\n2,c\n", "line 3.*#DIV/0!"),
        ("delay_ms,note\n1,a\n1,5,b\n2,c\n", "line 3: 3 cells"),
        ('delay_ms,note\n12,a\n"1,234",b\n', "line 3.*thousands"),
        ("16,1\n6,9\n4,4\n", "decimal commas"),
        ("rtt_ms,delay_ms\n1,2\n", "could each be.*--delay"),
        ("a,b\n1,2\n", "--delay, or --sent and --received.*a, b"),
        (f"seq,delay_ms\n1,5\n{10**12},5\n", "--seq"),
        ("seq rtt_ms rssi\n0 5 70\n1 70\n2 5 70\n3 5 70\n", "line 3: 2 cells"),
        ("topic,seq,delay_ms\n" + "".join(f"imu,{k},5\ncam,{k},65\n" for k in range(9)), "several topics"),
        ("Ping #,Time (ms)\n" + "".join(f"{k},5\n" for k in range(9)), "--delay"),
        ("sent,received\n1500000000,1500005000\n1500010000,1500015000\n", "--unit"),
        ("12:00:01 latency=5.2 ms\n12:00:02 moved\n12:00:03 latency=5 ms\n", ""),
        ("# measured for 12 s\n5\n", "--unit"),
        ("delay [0.1 ms]\n5\n", "--unit"),
        ("seq;latency_us\n0;803\n1;1.230\n", "line 3.*thousands"),
        ("send time latency_ms size\n0.0 12.3 1400\n0.1 12.4 1400\n", "line 2: 3 cells"),
        ("latency_us,count\n1,1000\n2,30\n3,1\n", "histogram"),
        ("seq,delay_ms\n" + "".join(f"{k * 37 % 100},{k}\n" for k in range(100)[::-1]), "sorted"),
        ("t0,t1,t2,t3,t4\n" + ",".join(str(EPOCH + k) for k in range(5)), "--delay"),
        ('{"delay_ms": {"0": 5, "1": 6}}', "records"),
        ("delay_ms\n", "no row of numbers"),
        (" \n", "empty"),
        (b"\x1f\x8b\x08\x00\x00\x01", "Unpack"),
    ],
)
def test_an_unclear_file_gets_the_place_and_the_remedy(write, text, message):
    with pytest.raises(truelag.TruelagError, match=rf"log\.csv.*{message}"):
        truelag.load(write(text))


WORDS = ["seq", "sent", "received", "delay_ms", "rtt", "1", "0", "-2.5", "1e30", str(EPOCH), "nan", "ms", "#", '"']


@given(st.lists(st.sampled_from([*WORDS, *",,,;\t \n\n\n"]), max_size=40), st.booleans())
def test_any_text_is_read_or_refused_clearly(write, pieces, closed_loop):
    try:
        outcome = analyse(truelag.load(write("".join(pieces)), unit="ms", period=1, closed_loop=closed_loop)).streams
    except truelag.TruelagError as error:
        outcome = "log.csv" in str(error)
    assert outcome
