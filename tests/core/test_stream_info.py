import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, stream_of

import truelag
from truelag.core.stream import ClockTrust
from truelag.core.stream_info import ROLE_KEY, Leg, Role, StreamInfo, prefix_references


@pytest.mark.parametrize(
    ("run", "role"),
    [
        ("run-1", Role.LINK),
        ("run-1-lab", Role.LINK),
        ("run-1-loop", Role.LOOP),
        ("run-1-chain", Role.CHAIN),
        ("run-1-topics", Role.TOPIC),
        ("run-1-natnet", Role.MOCAP),
        ("run-1-vicon", Role.MOCAP),
    ],
)
def test_the_role_of_every_stream_in_a_stored_run(run, role):
    assert {stream.info.role for stream in truelag.load(ROOT / "tests/formats" / run).values()} == {role}


def test_the_legs_of_a_labs_link():
    run = truelag.load(ROOT / "tests/formats/run-1-lab")
    assert run["link/rtt"].info.leg == Leg("link/", "rtt")
    assert run["link/forward_wire"].info.leg == Leg("link/", "forward", is_wire=True)
    assert [name for name, stream in run.items() if stream.info.leg is None] == ["link/send_lateness"]
    assert [name for name, stream in run.items() if stream.info.is_send_lateness] == ["link/send_lateness"]


@pytest.mark.parametrize("details", [{"loop": "arm"}, {"topic": "/arm/rtt"}, {"chain": "end_to_end", "role": "stage"}])
@pytest.mark.parametrize("name", ["arm/rtt", "arm/back_wire", "arm/send_lateness"])
def test_a_span_topic_or_stage_that_is_named_like_a_links_stream_is_none(name, details):
    info = StreamInfo.parse(name, details)
    assert (info.leg, info.is_send_lateness) == (None, False)


def test_a_request_is_told_from_a_link_by_its_target():
    targets = ("robot:8620", "ntp://robot:123", "zmq://robot:5555", "ros2-echo:/ping")
    roles = [StreamInfo.parse("send_lateness", {"target": target}).role for target in targets]
    assert roles == [Role.LINK, Role.LINK, Role.REQUEST, Role.REQUEST]


def test_a_stated_role_is_not_inferred_and_one_from_a_later_release_is():
    assert StreamInfo.parse("state", {"covers": "above_floor", ROLE_KEY: "topic"}).role is Role.TOPIC
    assert StreamInfo.parse("state", {ROLE_KEY: "not-yet-known"}).role is Role.IMPORTED


@given(st.just("") | st.text("ab/_\n").map("{}/".format), st.sampled_from(["rtt", "forward", "back"]), st.booleans())
def test_a_legs_name_parses_back(prefix, direction, is_wire):
    assert Leg.parse(Leg(prefix, direction, is_wire).name) == (prefix, direction, is_wire)
    assert Leg.parse(f"{prefix}play{direction}") is None


def test_only_the_names_of_other_streams_get_a_prefix():
    details = {"same_messages_as": "/imu", "topic": "/imu"}
    assert prefix_references(details, "ros/") == {"same_messages_as": "ros/imu", "topic": "/imu"}


@pytest.mark.parametrize(
    ("labels", "trust"),
    [
        ({"error_bound_s": 0.0}, ClockTrust.BOUNDED),
        ({"details": {"clocks_trusted": True}}, ClockTrust.TRUSTED),
        ({"details": {"corrected": "a clock offset of 1 s was taken out"}}, ClockTrust.CORRECTED),
        ({}, ClockTrust.UNKNOWN),
    ],
)
def test_the_grounds_for_trusting_clocks(labels, trust):
    assert stream_of([1, 2], kind="one_way", **labels).clock_trust is trust
