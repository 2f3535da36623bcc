"""Test that throttling and the known timers are named where they fit, from the files that users have."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from analysis.findings.links import healthy, link_stream, periodic_onsets, send_times, stall_delays
from analysis.findings.trials import behind_losses, held_until_ticks
from support import run_of

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.findings.suspects import HEARTBEAT, POWER_SAVE, TCP_BATCHING, THROTTLING, USB_SERIAL
from truelag.core.units import MS
from truelag.system.udp import receive_stamped, stamp_arrivals

TOPIC, PROBE = {"topic": "/imu"}, {"target": "robot"}


@pytest.fixture
def random():
    return np.random.default_rng(2)


def recurring(run):
    return [one for one in analyse(run).findings if one.code in ("periodic-stall", "possible-scan", "batching")]


def titles(sent, delays, **labels):
    return [one.title for one in recurring(run_of(link_stream(sent, delays, **labels)))]


def in_events(tmp_path, times_ms):
    """Return what recurs in a table of these event times."""
    np.savetxt(tmp_path / "ticks.csv", times_ms / 1000, "%.6f", header="time_s", comments="")
    return recurring(truelag.load(tmp_path / "ticks.csv"))


def throttled_cycles(random, interval, stall=50, seconds=12):
    """Return when a loop's cycles were due, and how late each began. Like cyclictest, it skips overdue cycles."""
    due = np.arange(0, 1000 * seconds, interval, dtype=float)
    late = stall_delays(due, np.arange(450.3, due[-1], 1000), stall)
    is_run = np.append(True, late[:-1] < interval)
    return due[is_run], late[is_run] + random.uniform(0.01, 0.05, is_run.sum())


@pytest.mark.parametrize("interval", [1, 2, 10])
def test_throttling_in_a_table_of_ticks(random, tmp_path, interval):
    (finding,) = in_events(tmp_path, sum(throttled_cycles(random, interval)))
    assert (finding.title, finding.period_s) == (THROTTLING.title, pytest.approx(1, abs=0.002))


@pytest.mark.parametrize(("options", "period_s"), [({"period": "1ms"}, pytest.approx(1, abs=0.002)), ({}, None)])
def test_throttling_in_a_log_of_cyclictest(random, tmp_path, options, period_s):
    lines = (f"{0:8}:{at:8}:{round(1000 * late):8}\n" for at, late in enumerate(throttled_cycles(random, 1)[1]))
    (tmp_path / "log.txt").write_text("".join(lines))
    found = recurring(truelag.load(tmp_path / "log.txt", **options))
    assert [(one.title, one.period_s) for one in found] == [(THROTTLING.title, period_s)] * 2  # `all` and the thread


@pytest.mark.parametrize(("stall", "expected"), [(50, [THROTTLING.title]), (120, ["periodic stalls"]), (3, [])])
def test_a_loop_s_stalls_are_throttling_only_at_its_length_and_never_the_network_s(random, stall, expected):
    due, late = throttled_cycles(random, 2, stall)
    labels = {"kind": "lateness", "details": {"loop": "arm", "period_s": 0.002}}
    found = recurring(run_of(link_stream(due, late, **labels)))
    assert [one.title for one in found] == expected
    assert not any("Wi-Fi" in one.message for one in found)


@pytest.mark.parametrize("rate_hz", [20, 25, 30])
def test_a_camera_that_drops_a_frame_each_second_is_not_throttled(random, tmp_path, rate_hz):
    frames = np.arange(60 * rate_hz)
    times = frames[frames % rate_hz != 7] * 1000 / rate_hz
    assert in_events(tmp_path, times + random.uniform(0, 0.3, len(times))) == []


@pytest.mark.parametrize(
    ("gap", "stall", "title"), [(50, 25, "periodic stalls"), (5, 25, "periodic stalls"), (5, 50, THROTTLING.title)]
)
def test_a_slow_probe_does_not_take_a_shorter_stall_for_throttling(random, gap, stall, title):
    sent = send_times(random, 60_000 // gap, gap)
    assert titles(sent, healthy(random, sent) + stall_delays(sent, np.arange(299, 60_000, 1000), stall)) == [title]


@pytest.mark.parametrize(
    ("period", "stall", "title"),
    [(1024, 24, "periodic stalls"), (512, 12, "periodic stalls"), (1024, 300, POWER_SAVE.title)],
)
def test_a_job_that_sleeps_for_a_round_time_is_not_power_save(random, period, stall, title):
    sent = send_times(random, 12_000, 5)
    assert titles(sent, healthy(random, sent) + stall_delays(sent, np.arange(3, 60_000, period), stall)) == [title]


def test_a_program_s_own_work_is_not_blamed_on_the_network(random):
    sent = send_times(random)
    delays = healthy(random, sent) + 80 * (np.arange(len(sent)) % 50 == 9)
    (finding,) = recurring(run_of(link_stream(sent, delays, kind="compute")))
    assert "(one in 50), the work takes about 80" in finding.message
    assert "garbage collection" in finding.remedy


@pytest.mark.parametrize("gap", [1, 5, 10, 20, 33.33])
def test_a_usb_timer_in_delays_and_in_event_times(random, tmp_path, gap):
    sent = send_times(random, 2000, gap)
    delays = 1 + held_until_ticks(random, sent, 16) + random.uniform(0, 0.2, len(sent))
    assert titles(sent, delays) == [USB_SERIAL.title]
    assert [one.title for one in in_events(tmp_path, np.sort(sent + delays))] == [USB_SERIAL.title]
    assert USB_SERIAL.title not in titles(sent, delays, details=PROBE)


def test_a_usb_timer_in_round_trips_that_follow_each_other(random):
    sent = np.arange(500) * 16 + random.uniform(0.2, 0.4, 500)
    assert titles(sent, 16 - sent % 16) == [USB_SERIAL.title]


@pytest.mark.parametrize(("gap", "delay"), [(16, 3), (20, 16), (50, 42), (250, 200)])
def test_a_steady_link_is_no_timer_whatever_its_rate_and_delay(random, gap, delay):
    sent = send_times(random, 1000, gap)
    assert titles(sent, delay + random.exponential(0.2, len(sent))) == []


@pytest.mark.parametrize(("gap", "dropped"), [(16, 0), (16, 0.2), (1000 / 60, 0.2), (40, 0.1), (8, 0.3)])
def test_a_steady_source_is_no_timer_even_if_it_drops_messages(random, tmp_path, gap, dropped):
    times = send_times(random, 2000, gap)
    assert in_events(tmp_path, times[random.random(len(times)) >= dropped]) == []


def test_windows_tick_is_not_a_usb_timer(random):
    sent = send_times(random, 3000, 5)
    assert titles(sent, 1 + held_until_ticks(random, sent, 15.625)) == ["periodic stalls"]


@pytest.mark.parametrize("ack", [48, 208])
def test_delayed_acks_are_not_whole_periods_of_a_usb_timer(random, ack):
    delays = np.append(0.1, ack + random.uniform(-0.1, 0.1, 99))
    sent = np.cumsum(delays + 0.01) - delays
    assert titles(sent, delays) == [TCP_BATCHING.title]
    assert titles(sent[1:], delays[1:]) == []


@pytest.mark.parametrize(("gap", "path"), [(48, 0), (64, 0), (64, 10), (64, 20), (80, 30)])
@pytest.mark.parametrize("kind", ["round_trip", "one_way"])
def test_delayed_acks_are_not_a_usb_timer_if_the_pause_between_requests_varies(random, gap, path, kind):
    # Linux sends each on a tick of 4 ms, so the arrivals are evenly spaced and the sends are not.
    waits = np.append(0.1, random.uniform(40, 44, 99))
    sent = np.arange(100) * gap + 44 - waits
    assert titles(sent, path + waits, kind=kind) == [TCP_BATCHING.title]


@pytest.mark.parametrize(("ack", "gap"), [(40, 1000 / 20.5), (40, 49), (200, 208.5)])
def test_delayed_acks_are_not_a_usb_timer_at_a_fixed_rate_near_its_multiple(ack, gap):
    sent = np.arange(200) * gap
    delays = np.append(0.1, ack + -sent[1:] % 4)
    assert [one for one in titles(sent, delays) if "probably" in one] == [TCP_BATCHING.title]


@pytest.mark.parametrize("gap", [16.26, 48.76])
def test_a_quick_link_is_no_usb_timer_if_only_its_arrivals_are_just_within_the_tolerance(random, gap):
    delays = np.append([2.9, 2.0, 1.2, 0.5], random.uniform(0.1, 0.2, 56))  # the arrivals are 0.03 ms closer together
    assert titles(np.arange(60) * gap, delays) == []


@pytest.mark.parametrize("gap", [10, 33.33, 40, 45, 50, 100])
@pytest.mark.parametrize("path", [1, 20, 36, 60])
def test_a_usb_timer_is_named_whatever_the_rate_and_the_path(random, gap, path):
    sent = send_times(random, 1000, gap)
    assert titles(sent, path + held_until_ticks(random, sent, 16)) == [USB_SERIAL.title]


def test_a_usb_timer_in_round_trips_with_uneven_work_between_them(random):
    sent = np.arange(500) * 16 + random.uniform(4, 10, 500)
    assert titles(sent, 16 - sent % 16) == [USB_SERIAL.title]


def test_delayed_acks_and_a_server_s_work_are_not_four_periods_of_a_usb_timer(random):
    delays = np.append(20, random.uniform(63.9, 64.1, 99))
    assert titles(np.cumsum(delays + 0.01) - delays, delays) == [TCP_BATCHING.title]


def test_round_trips_of_one_and_four_usb_ticks_are_not_tcp(random):
    delays = np.append(16, random.uniform(63.9, 64.1, 99))
    assert titles(np.cumsum(delays + 0.01) - delays, delays) == [USB_SERIAL.title]


@pytest.mark.parametrize(
    ("quick", "is_tcp"),
    [([0, 100, 101, 102], True), ([100], False), (range(185, 200), False), ([0, *range(100, 120)], False)],
    ids=["first and after a pause", "one stray", "a fall at the end", "a faster regime"],
)
def test_quick_exchanges_show_tcp_only_if_they_come_first_and_are_rare_afterwards(random, quick, is_tcp):
    delays = random.uniform(43, 44, 200)
    delays[quick] = 0.1
    assert titles(np.arange(200) * 50, delays) == ([TCP_BATCHING.title] if is_tcp else [])


def test_a_lasting_rise_of_40_ms_is_not_tcp(random):
    sent = send_times(random, 1000, 100)
    assert titles(sent, healthy(random, sent) + 42 * (sent > 30_000)) == []


def test_batches_of_events_every_40_ms_are_only_a_note(random, tmp_path):
    sent = send_times(random, 2000, 5)
    (finding,) = in_events(tmp_path, np.sort(sent + held_until_ticks(random, sent, 40.5) + random.random(2000) / 9))
    assert (finding.title, finding.severity) == (TCP_BATCHING.title, "info")


def tcp_requests(no_delay):
    """Return the send times and delays of requests over loopback, each written in two parts and then answered.

    The kernel timestamps each arrival, so a delay does not include the reader's wait for a core.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, no_delay)
        with server.accept()[0] as peer:
            stamp_arrivals(peer)
            times, began = [], time.time_ns()
            for _ in range(40):
                sent = time.time_ns()
                client.send(b"a")
                client.send(b"b")
                peer.recv(1)
                arrived = receive_stamped(peer, 1)[1] or time.time_ns()
                peer.send(b"c")
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 0)  # as a reply does, unless it is late
                client.recv(1)
                times.append((sent - began, arrived - sent))
    return np.array(times).T / MS


@pytest.mark.alone  # other tests would make the kernel's timers late
@pytest.mark.linux
def test_real_nagle_is_named_and_its_remedy_works():
    # A busy machine blurs the waits of one connection, so the least disturbed of several counts.
    with ThreadPoolExecutor(5) as pool:
        runs = list(pool.map(tcp_requests, [False] * 5))
    sent = runs[0][0]
    assert titles(sent, np.min([delays for _, delays in runs], axis=0)) == [TCP_BATCHING.title]
    assert TCP_BATCHING.title not in titles(*tcp_requests(no_delay=True))


@pytest.mark.parametrize(
    ("details", "is_named"), [(TOPIC, True), ({}, True), ({**TOPIC, "format": "ros1 bag"}, False), (PROBE, False)]
)
def test_a_heartbeat_is_named_only_where_dds_may_be(random, details, is_named):
    sent = send_times(random, 6000, 10)
    delays = healthy(random, sent) + behind_losses(random, sent, count=12)
    assert (HEARTBEAT.title in titles(sent, delays, details=details)) == is_named


def test_a_heartbeat_that_rides_on_every_hundredth_message(random):
    sent = send_times(random, 6000, 10)
    delays = healthy(random, sent) + behind_losses(random, sent, heartbeat=1000, count=30)
    assert titles(sent, delays, details=TOPIC) == [HEARTBEAT.title]


def test_stalls_of_100_ms_are_cyclone_s_only_on_a_topic_and_at_random_times(random):
    sent = send_times(random, 6000, 10)
    delays = healthy(random, sent) + stall_delays(sent, np.sort(random.choice(sent, 9, replace=False)), 101)
    assert (titles(sent, delays, details=TOPIC), titles(sent, delays)) == ([HEARTBEAT.title], [])
    delays = healthy(random, sent) + stall_delays(sent, periodic_onsets(random, sent, 3000), 105)
    assert titles(sent, delays, details=TOPIC) == ["periodic stalls"]
