"""Read the output of ping on Linux, BSD and Windows."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes

import truelag
from truelag.analysis.stats.summary import describe

LINUX = """PING robot (10.0.0.2) 56(84) bytes of data.
[1700000001.005000] no answer yet for icmp_seq=2
[1700000002.002000] 64 bytes from 10.0.0.2: icmp_seq=3 ttl=64 time=2.00 ms
[1700000002.500000] 64 bytes from 10.0.0.2: icmp_seq=2 ttl=64 time=1500 ms
[1700000002.600000] 64 bytes from 10.0.0.2: icmp_seq=3 ttl=64 time=600 ms (DUP!)
[1700000003.100000] From 10.0.0.1 icmp_seq=4 Destination Host Unreachable

--- robot ping statistics ---
5 packets transmitted, 2 received, +1 duplicates, +1 errors, 60% packet loss, time 4004ms
"""
WINDOWS = """
Pinging robot [10.0.0.2] with 32 bytes of data:
Request timed out.
Reply from 10.0.0.2: bytes=32 time=7ms TTL=64
Reply from 10.0.0.1: Destination host unreachable.
Reply from 10.0.0.2: bytes=32 time<1ms TTL=64
Request timed out.

Ping statistics for 10.0.0.2:
    Packets: Sent = 5, Received = 3, Lost = 2 (40% loss),
Approximate round trip times in milli-seconds:
    Minimum = 0ms, Maximum = 7ms, Average = 3ms
"""


def test_linux_with_late_lost_and_duplicate_replies(write):
    stream = truelag.load(write(LINUX))["rtt"]
    table = stream.to_pandas()
    np.testing.assert_array_equal(table.delay_s, [np.nan, 1.5, 0.002, np.nan, np.nan])
    assert table.sent_ns[1] == 1_700_000_001 * 10**9
    assert (stream.duplicates, stream.reordered, stream.size_bytes) == (1, 1, 56)


def test_windows_with_time_outs_and_upper_bounds(write):
    stream = truelag.load(write(WINDOWS.replace("\n", "\r\n"), encoding="utf-16"))["rtt"]
    np.testing.assert_array_equal(stream.to_pandas().delay_s, [np.nan, 0.007, np.nan, 0.001, np.nan])
    assert codes(stream.notes) == {"upper-bounds"}


@pytest.mark.parametrize(
    ("reply", "code_page"),
    [
        ("Réponse de 10.0.0.2\xa0: octets=32 temps={} ms TTL=64", "cp850"),
        ("Ответ от 10.0.0.2: число байт=32 время={}мс TTL=64", "cp866"),
        ("来自 10.0.0.2 的回复: 字节=32 时间={}ms TTL=64", "gbk"),
        ("10.0.0.2 からの応答: バイト数 =32 時間 ={}ms TTL=64", "cp932"),
        ("10.0.0.2의 응답: 바이트=32 시간={}ms TTL=64", "cp949"),
    ],
)
def test_windows_in_its_console_s_code_page(write, reply, code_page):
    text = "".join(reply.format(ms) + "\r\n" for ms in (7, 12, 9))
    assert (truelag.load(write(text.encode(code_page)))["rtt"].delay_ns // 10**6).tolist() == [7, 12, 9]


@pytest.mark.parametrize("text", [LINUX, WINDOWS])
def test_appended_runs_are_pooled(write, text):
    stream = truelag.load(write(text * 2))["rtt"]
    assert (len(stream), stream.lost.sum()) == (10, 6)
    assert "pooled-runs" in codes(stream.notes)


def test_each_appended_run_keeps_its_own_pace(write):
    def run(count, total_ms):
        replies = "".join(f"64 bytes from ::1: icmp_seq={seq + 1} ttl=64 time=1 ms\n" for seq in range(count))
        return f"{replies}{count} packets transmitted, {count} received, 0% packet loss, time {total_ms}ms\n"

    assert (truelag.load(write(run(3, 2000) + run(3, 20)))["rtt"].sent_ns // 10**6).tolist() == [
        0,
        1000,
        2000,
        3000,
        3010,
        3020,
    ]


def test_runs_with_no_heading_are_no_duplicates(write):
    reply = "64 bytes from 10.0.0.{}: icmp_seq={} ttl=64 time=1 ms\n".format
    two_runs = describe(truelag.load(write("".join(reply(2, seq) for seq in (1, 3, 4, 1, 2, 3))))["rtt"])
    assert (two_runs["count"], two_runs["lost"], two_runs["duplicates"]) == (6, 1, 0)
    singles = describe(truelag.load(write(reply(2, 1) * 5))["rtt"])
    assert (singles["count"], singles["lost"]) == (5, None)
    (note,) = truelag.load(write(reply(2, 1) + reply(3, 1)))["rtt"].notes
    assert (note.severity, "10.0.0.2, 10.0.0.3" in note.message) == ("warning", True)


@pytest.mark.parametrize("date", ["Dec 26 09:00:01 ", "1766740000 ", "2026-12-26T09:00:01+01:00: "])
def test_a_date_before_each_line(write, date):
    stream = truelag.load(write("".join(date + line for line in LINUX.splitlines(keepends=True))))["rtt"]
    np.testing.assert_array_equal(stream.delay_ns, truelag.load(write(LINUX))["rtt"].delay_ns)


def test_windows_s_running_totals_and_dates_are_no_losses(write):
    more = "Control-Break\n" + "Fri 12/26/2026 9:00:01.12\nReply from 10.0.0.2: bytes=32 time=7ms TTL=64\n" * 3
    stream = truelag.load(write(WINDOWS + more + "Packets: Sent = 8, Received = 6, Lost = 2 (25% loss),\n"))["rtt"]
    assert stream.lost.tolist() == [True, False, True, False, True, False, False, False]


def test_a_summary_alone_is_refused(write):
    with pytest.raises(truelag.TruelagError, match="without -q"):
        truelag.load(write("PING ::1(::1) 56 data bytes\n3 packets transmitted, 3 received, 0% packet loss\n"))


def test_a_stall_of_time_outs_and_then_their_late_replies(write):
    reply = "64 bytes from 10.0.0.2: icmp_seq={} ttl=64 time={} ms\n".format
    time_outs = "".join(f"Request timeout for icmp_seq {seq}\n" for seq in range(1, 5))
    late = "".join(reply(seq, 5001 - 1000 * seq) for seq in range(1, 6))
    stream = truelag.load(write(reply(0, 1) + time_outs + late))["rtt"]
    assert (stream.delay_ns // 10**6).tolist() == [1, 4001, 3001, 2001, 1001, 1]


def test_the_counter_wraps(write):
    lines = (f"64 bytes from ::1: icmp_seq={seq} ttl=64 time=0.05 ms\n" for seq in (65534, 65535, 0, 2))
    stats = describe(truelag.load(write("".join(lines)))["rtt"])
    assert (stats["count"], stats["lost"], stats["reordered"]) == (4, 1, 0)


REPLIES = {
    "ping": "[{:.6f}] 64 bytes from 10.0.0.2: icmp_seq={} ttl=64 time=2.00 ms\n",
    "fping": "[{:.5f}] robot : [{}], 64 bytes, 2.00 ms (2.00 avg, 0% loss)\n",
}


@pytest.mark.parametrize("tool", REPLIES)
@pytest.mark.parametrize(("last", "first"), [(64_000, 700), (50_000, 700), (65_400, 3)])
@pytest.mark.parametrize("is_wrap", [True, False])
def test_the_time_that_passed_tells_a_wrap_from_a_restart(write, tool, last, first, is_wrap):
    skipped = 2**16 + first - last - 1
    resumed = last + (skipped + 1 if is_wrap else 30)
    sent = [(seq, seq) for seq in range(last - 99, last + 1)] + [(resumed + at, first + at) for at in range(100)]
    text = "".join(REPLIES[tool].format(1.7e9 + tick / 100, seq) for tick, seq in sent)
    stats = describe(truelag.load(write(text))["rtt"])
    assert (stats["count"], stats["lost"], stats["reordered"]) == (200, skipped * is_wrap, 0)


@pytest.mark.parametrize("is_wrap", [True, False])
def test_the_time_decides_where_numbers_come_again(write, is_wrap):
    sent = [(seq, seq) for seq in (*range(300), *range(63_000, 63_300))]
    sent += [((2**16 + 100 if is_wrap else 63_400) + at, 100 + at) for at in range(100)]
    text = "".join(REPLIES["ping"].format(1.7e9 + tick / 100, seq) for tick, seq in sent)
    stats = describe(truelag.load(write(text))["rtt"])
    assert (stats["count"], stats["lost"]) == (700, 62_700 + 2_336 * is_wrap)


@pytest.mark.parametrize("tool", REPLIES)
def test_colours_change_nothing(write, tool):
    lines = [REPLIES[tool].format(1.7e9 + seq, seq) for seq in range(1, 5)]
    lines[1] = f"\x1b[32m{lines[1][:-1]}\x1b[0m\n"
    assert truelag.load(write("".join(lines)))["rtt"].delay_ns.tolist() == [2_000_000] * 4


@given(st.sampled_from([LINUX, WINDOWS]), st.integers(0, 600), st.integers(0, 600))
def test_a_log_with_any_part_cut_out_is_read_or_refused_clearly(write, text, start, length):
    try:
        outcome = describe(truelag.load(write(text[:start] + text[start + length :]))["rtt"])["count"] <= 3
    except truelag.TruelagError as error:
        outcome = "log.csv" in str(error)
    assert outcome


def test_the_real_ping(namespace, write):
    namespace.filter("icmp type echo-request icmp sequence { 1, 4 } drop")
    text = namespace.run("ping -D -O -c 6 -i 0.2 127.0.0.1")
    stream = truelag.load(write(text))["rtt"]
    assert stream.lost.tolist() == [True, False, False, True, False, False]
    assert describe(stream)["max_s"] * 1000 == pytest.approx(float(text.split("/")[-2]), rel=0.02)


def test_every_recording_of_ping_gives_its_expected_values(corpus):
    entries = [
        entry for entry in json.loads((corpus / "MANIFEST.json").read_text()) if entry["file"].startswith("ping/")
    ]
    assert len(entries) == len(list((corpus / "ping").iterdir()))
    keys = {"min": "min_s", "median": "p50_s", "mean": "mean_s", "p99": "p99_s", "max": "max_s"}
    keys |= {key: key for key in ("count", "lost", "duplicates", "reordered")}
    for entry in entries:
        stream, expected = truelag.load(corpus / entry["file"])["rtt"], entry["expected"]
        stats = describe(stream)
        wanted = {ours: expected[theirs] for theirs, ours in keys.items() if theirs in expected}
        assert {key: stats[key] for key in wanted} == pytest.approx(wanted), entry["file"]
        assert ("upper-bounds" in codes(stream.notes)) == ("below_1ms" in expected)
