"""Read the topics of bags that need more than a header's stamp: reliable, latched, simulated, and transforms."""

import contextlib
import sqlite3
from functools import partial

import numpy as np
import pytest
from bags import POINT, START_NS, Message, offered_qos, points, transform, write_mcap, write_ros1, write_sqlite
from support import cli, cli_json, codes, refusal

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.core.units import MS, SECOND

MESSAGES, DELAYS = points()
STAMPS = START_NS + np.arange(len(MESSAGES)) * 10 * MS
WAITS = np.zeros_like(DELAYS)
WAITS[[100, 101, 130, 300]] = 900 * MS, 891 * MS, 610 * MS, 45 * MS
RESENT = [one._replace(received_ns=one.received_ns + int(wait)) for one, wait in zip(MESSAGES, WAITS)]
DELIVERED = np.maximum.accumulate(STAMPS + DELAYS + WAITS) - STAMPS


def warnings_of(run):
    """Return the codes of a run's warnings, but for the one that every short recording has."""
    return codes(one for one in analyse(run).findings if one.is_warning) - {"short-recording"}


def point(stamp_ns, received_ns, published_ns=None, topic="/goal"):
    return Message(topic, POINT, {"header": {"stamp": stamp_ns}}, int(received_ns), published_ns and int(published_ns))


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("has", ["stamps", "publish times", "numbers"])
def test_a_reliable_topic_s_messages_wait_behind_a_lost_one(tmp_path, is_sorted, has):
    messages = [
        one._replace(published_ns=int(STAMPS[at]) + MS, seq=(at + 1) * (has == "numbers")) if has != "stamps" else one
        for at, one in enumerate(RESENT)
    ]
    messages = sorted(messages, key=lambda one: one.received_ns) if is_sorted else messages
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", messages, offered=["reliable"]))
    assert run["/point"].delay_ns.tolist() == DELIVERED.tolist()
    assert (run["/point"].reordered, warnings_of(run), codes(run["/point"].notes)) == (0, {"stalls"}, {"withheld"})
    assert run["/point:period"].delay_ns.max() == pytest.approx(910 * MS, abs=2 * MS)


@pytest.mark.parametrize(("count", "said"), [(100, ["It stops at 0.99"]), (450, [])])
def test_a_topic_that_stops_long_before_the_bag_gets_a_note(tmp_path, count, said):
    messages = sorted([*MESSAGES, *points(count, "/camera")[0]], key=lambda one: one.received_ns)
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", messages))
    assert [note.message[:16] for note in run["/camera"].notes] == said
    assert (run["/point"].notes, warnings_of(run)) == ((), set())


def test_a_sqlite_bag_keeps_the_order_of_delivery_too(tmp_path):
    twists = [one._replace(topic="/cmd_vel", type="geometry_msgs/msg/Twist", fields={}) for one in RESENT]
    bag = write_sqlite(tmp_path / "walk", [*RESENT, *twists])
    with contextlib.closing(sqlite3.connect(next(bag.glob("*.db3")), isolation_level=None)) as database:
        database.execute("UPDATE topics SET offered_qos_profiles = ?", [offered_qos([1])])
    run = truelag.load(bag)
    assert run["/point"].delay_ns.tolist() == DELIVERED.tolist()
    assert run["/cmd_vel"].delay_ns.tolist() == np.diff(STAMPS + DELIVERED).tolist()


@pytest.mark.parametrize("offered", [["best_effort"], [2], ["reliable", "best_effort"]])
def test_a_best_effort_topic_s_messages_wait_for_nothing(tmp_path, offered):
    stream = truelag.load(write_mcap(tmp_path / "walk.mcap", RESENT, offered=offered))["/point"]
    assert stream.delay_ns.tolist() == (DELAYS + WAITS).tolist()


@pytest.mark.parametrize(("is_sorted", "publishers"), [(True, 1), (True, 2), (False, 2)])
def test_a_second_publisher_s_slower_messages_hold_up_no_others(tmp_path, is_sorted, publishers):
    slow = [point(stamp + 3 * MS, stamp + 53 * MS, stamp + 3 * MS, "/point") for stamp in STAMPS[::7]]
    fast = [one._replace(published_ns=int(stamp)) for one, stamp in zip(MESSAGES, STAMPS)]
    messages = sorted(fast + slow, key=lambda one: one.received_ns if is_sorted else one.published_ns)
    stream = truelag.load(write_mcap(tmp_path / "walk.mcap", messages, offered=["reliable"] * publishers))["/point"]
    assert sorted(stream.delay_ns) == sorted([*DELAYS, *[50 * MS] * len(slow)])


def test_a_reliable_topic_s_recorder_may_have_its_clock_set_back(tmp_path):
    messages = [one._replace(received_ns=one.received_ns - SECOND * (at >= 300)) for at, one in enumerate(MESSAGES)]
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", messages, offered=["reliable"]))
    assert (run["/point"].delay_ns[:300].tolist(), "clock-step" in warnings_of(run)) == (DELAYS[:300].tolist(), True)


@pytest.mark.parametrize("write", [write_ros1, partial(write_mcap, offered=["reliable"])])
def test_stamps_that_are_a_second_early_are_bad_and_received(tmp_path, write):
    early = [
        one._replace(fields={"header": {"stamp": STAMPS[at] - SECOND, "seq": at}}) for at, one in enumerate(MESSAGES)
    ]
    bag = write(tmp_path / "walk", [*MESSAGES[:200], *early[200:290], *MESSAGES[290:]])
    stats = cli_json("stats", bag)["streams"]["/point"]
    assert (stats["count"], stats["lost"] or 0, stats["max_s"] < 0.003) == (500, 0, True)
    assert warnings_of(truelag.load(bag)) == {"bad-stamps"}


@pytest.mark.parametrize(
    "write",
    [
        write_mcap,
        partial(write_mcap, little_endian=False),
        partial(write_mcap, defined=False),
        write_sqlite,
        write_ros1,
    ],
)
def test_transforms_have_the_delays_of_their_stamps(tmp_path, write):
    empty = transform("base", 0, START_NS)._replace(topic="/tf_static", fields={"transforms": []})
    moving = [transform("base", stamp, stamp + delay) for stamp, delay in zip(STAMPS, DELAYS)]
    static = [transform("lidar", START_NS - 10**12 + at, START_NS + at, topic="/tf_static") for at in range(3)]
    run = truelag.load(write(tmp_path / "walk", [empty, *static, *moving]))
    assert (list(run), run["/tf_static"].kind) == (["/tf", "/tf:period", "/tf_static"], "period")
    assert (run["/tf"].delay_ns.tolist(), warnings_of(run)) == (DELAYS.tolist(), set())


@pytest.mark.parametrize("write", [write_mcap, partial(write_mcap, little_endian=False), write_ros1])
def test_the_frames_of_several_nodes_are_no_fault_and_each_has_a_stream(tmp_path, write):
    messages = [transform("base_link", stamp, stamp + delay) for stamp, delay in zip(STAMPS, DELAYS)]
    messages += [transform("tag:1", stamp - 51 * MS, stamp + 4 * MS) for stamp in STAMPS[::5]]
    messages += [transform("odom", stamp + SECOND, stamp + 5 * MS) for stamp in STAMPS[::10]]  # as AMCL stamps them
    bag = write(tmp_path / "walk", sorted(messages, key=lambda one: one.received_ns))
    run = truelag.load(bag)
    assert list(run) == ["/tf", "/tf:period", "/tf:frame/base_link", "/tf:frame/tag_1"]
    assert run["/tf:frame/base_link"].delay_ns.tolist() == DELAYS.tolist()
    assert (set(run["/tf:frame/tag_1"].delay_ns), len(run["/tf"]), warnings_of(run)) == ({55 * MS}, 600, set())
    assert "The transforms to odom have timestamps in the future" in run["/tf"].notes[0].message
    assert list(cli_json("profile", bag, "-o", tmp_path / "lab.json")["channels"]) == list(run)[2:]


@pytest.mark.parametrize("backlog", [0, 1, 10])
@pytest.mark.parametrize(
    "stamp_at",
    [
        lambda ns: ns,
        lambda ns: ns - 37 * SECOND,
        lambda ns: ns + 2 * SECOND,
        lambda ns: (ns - START_NS) // 2 + 50 * SECOND,
    ],
    ids=["one clock", "behind", "ahead", "simulated"],
)
@pytest.mark.parametrize("joined_ns", [0, 3 * SECOND])
def test_only_a_latched_topic_s_backlog_is_left_out(tmp_path, backlog, stamp_at, joined_ns):
    sent = START_NS + joined_ns + np.arange(-backlog, 150) * 100 * MS
    received = np.maximum(sent + DELAYS[: len(sent)], START_NS + joined_ns - 20 * MS + np.arange(len(sent)) * 10_000)
    goals = [point(stamp_at(int(one)), other) for one, other in zip(sent, received)]
    stream = truelag.load(write_mcap(tmp_path / "walk.mcap", [*MESSAGES[:2], *goals], latched="/goal"))["/goal"]
    assert stream.column("received_ns").tolist() == received[backlog:].tolist()
    assert ("not-recorded" in codes(stream.notes)) == bool(backlog)


def test_a_simulated_recorder_s_log_is_not_compared_with_wall_times(tmp_path):
    times = [(5 * SECOND + at * 10 * MS, START_NS + at * 25 * MS) for at in range(400)]
    messages = [point(now, now + 2 * MS, wall, "/imu") for now, wall in times]
    messages += [point(wall, now, wall, "/wall") for now, wall in times]
    messages += [Message("/cmd", "geometry_msgs/msg/Twist", {}, now, wall) for now, wall in times]
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", messages))
    delays = {name: set(stream.delay_ns) for name, stream in run.items()}
    assert delays == {"/cmd": {10 * MS}, "/imu": {2 * MS}, "/imu:period": {10 * MS}, "/wall": {10 * MS}}
    assert (codes(run.notes), warnings_of(run)) == ({"sim-time", "loss-unknown"}, set())


@pytest.mark.parametrize("unset", ["recorder", "publisher", "sensor"])
def test_the_floor_that_is_advised_for_a_clock_with_no_date_works(tmp_path, unset):
    uptime = {who: (START_NS - 60 * SECOND) * (who == unset) for who in ("recorder", "publisher", "sensor")}
    sent, received = STAMPS - uptime["publisher"], STAMPS + DELAYS - uptime["recorder"]
    messages = [
        point(one - uptime["sensor"], other, None if unset == "sensor" else one) for one, other in zip(sent, received)
    ]
    bag = write_mcap(tmp_path / "walk.mcap", messages)
    assert any("--floor" in one["message"] for one in cli_json("stats", bag)["findings"] if one["code"] == "sim-time")
    assert cli_json("stats", bag, "--floor", "2ms")["streams"]["/goal"]["p50_s"] == pytest.approx(0.0025, abs=1e-4)


def test_a_stamped_topic_s_period_is_judged_only_on_request(tmp_path, write):
    bag = write_mcap(tmp_path / "walk.mcap", MESSAGES)
    assert truelag.load(bag)["/point:period"].delay_ns.tolist() == np.diff(STAMPS + DELAYS).tolist()

    def judged(pattern):
        budget = write(f'[streams."{pattern}"]\np50 = "20ms"\n', "budget.toml")
        return [one["stream"] for one in cli_json("check", bag, "--budget", budget, "--clock-offset", "0")["results"]]

    assert (judged("*"), judged("/point*"), judged("*:period")) == (["/point"], ["/point"], ["/point:period"])
    assert ":period" not in cli("stats", bag).stdout
    assert list(cli_json("profile", bag, "-o", tmp_path / "lab.json")["channels"]) == ["/point"]


def test_the_bags_that_the_first_release_misread(cases):
    latched, transforms, simulated = (
        cli_json("stats", cases / f"bags/{name}.mcap") for name in ("latched_sim_time", "tf_only", "use_sim_time")
    )
    assert latched["streams"]["/goal"]["count"] == 150
    assert transforms["streams"]["/tf"]["p50_s"] == pytest.approx(0.0222, abs=5e-5)
    medians = {name: stats["p50_s"] for name, stats in simulated["streams"].items()}
    assert medians == pytest.approx({"/cmd": 0.01, "/imu": 0.002, "/imu:period": 0.01}, abs=0.0011)
    assert [one for one in simulated["findings"] if one["severity"] == "warning" or "--floor" in one["message"]] == []


@pytest.mark.parametrize("first_damaged", range(3))
def test_a_chain_takes_bad_stamps_for_neither_loss_nor_silence(tmp_path, first_damaged):
    frozen = np.where((STAMPS[199] < STAMPS) & (STAMPS[260] > STAMPS), STAMPS[199], STAMPS)
    messages = [
        point(stamp, received, topic=topic)
        for index, topic in enumerate(("/imu", "/state", "/command"))
        for stamp, received in zip(frozen if index >= first_damaged else STAMPS, STAMPS + DELAYS + 3 * MS * index)
    ]
    bag = write_mcap(tmp_path / "walk.mcap", sorted(messages, key=lambda one: one.received_ns))
    result = cli_json("chain", bag, "--stages", "/imu,/state,/command", "--policy", "/state", "-o", tmp_path / "run")
    warnings = codes(one for one in result["findings"] if one["severity"] == "warning")
    assert warnings - {"short-recording"} == {"bad-stamps"}
    channels = cli_json("profile", tmp_path / "run", "-o", tmp_path / "lab.json")["channels"]
    assert [(one["lost"], one["max_s"] < 0.0041) for one in channels.values()] == [(0, True), (0, True)]


def test_a_default_profile_leaves_out_transforms_beside_other_topics(tmp_path):
    frames = [transform("base", stamp, stamp + 3 * MS) for stamp in STAMPS[::2]]
    frames += [transform("camera", stamp, stamp + 60 * MS) for stamp in STAMPS[::10]]
    bag = write_mcap(tmp_path / "walk.mcap", sorted(MESSAGES + frames, key=lambda one: one.received_ns))
    command = "profile", bag, "-o", tmp_path / "lab.json", "--force"
    assert list(cli_json(*command)["channels"]) == ["/point"]
    frame = refusal(*command, "--channel", "/point", "--channel", "pose=/tf").split()[-1].rstrip(".")
    assert cli_json(*command, "--channel", f"pose={frame}")["channels"]["pose"]["p50_s"] == 0.06


def test_a_coarse_simulated_clock_is_no_clock_offset(tmp_path):
    stamps, step = 5 * SECOND + np.arange(500) * 10 * MS, 100 * MS
    messages = [point(stamp, (stamp + 3 * MS) // step * step, START_NS + stamp) for stamp in stamps]
    run = truelag.load(write_mcap(tmp_path / "walk.mcap", messages))
    assert run["/goal"].kind == "period"
    assert "Publish /clock more often" in run["/goal"].notes[0].message
    assert "clock-offset" not in warnings_of(run)
