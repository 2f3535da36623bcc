import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from truelag import Profile, TruelagError, TruelagWarning
from truelag.core.stream import true_runs

FORMAT_1 = ROOT / "tests/formats/profile-1.json"
DELAYS = st.lists(st.one_of(st.just(np.nan), st.integers(0, 10**10).map(lambda ns: ns / 1e9)), min_size=1, max_size=90)


@given(delays=DELAYS, name=st.text(max_size=8))
def test_saving_loses_nothing_and_the_summary_agrees_with_numpy(tmp_path, delays, name):
    Profile.from_delays({name: delays}, period=0.001).save(tmp_path / "lab.json")
    np.testing.assert_array_equal(Profile.load(tmp_path / "lab.json")[name].delays_s, delays)
    summary = json.loads((tmp_path / "lab.json").read_text())["summary"][name]
    assert summary["lost"] == np.isnan(delays).sum()
    assert summary["p99_s"] == (pytest.approx(np.nanquantile(delays, 0.99), abs=1e-9) if summary["count"] else None)


def test_format_1_opens_and_saves_as_itself(tmp_path):
    Profile.load(FORMAT_1).save(tmp_path / "again.json")
    for profile in (Profile.load(FORMAT_1), Profile.load(tmp_path / "again.json")):
        np.testing.assert_array_equal(profile["plain"].delays_s, [0.01, 0.01, np.nan, 0.005])
        reduced = profile["reduced"]
        assert [reduced.delay_at(ms * 10**6) // 10**6 for ms in range(13)] == [1, 2, 2, 2] * 2 + [90] * 4 + [1]
        assert (reduced.summary()["count"], reduced.kind, reduced.size_bytes) == (5, "round_trip", 256)
        written = profile["written"].summary()
        assert (written["lost"], written["p50_s"], written["max_s"]) == (29, 0.005784373, 0.10538654)


def test_parameters_give_what_they_say():
    loss = {"base_s": 0.004, "jitter_s": 0.001, "loss": 0.05, "loss_burst": 4}
    stalls = {"base_s": 0.004, "stall_every_s": 10, "stall_length_s": 0.2}
    profile = Profile.from_parameters({"loss": loss, "stalls": stalls})
    delays = profile["loss"].delays_s
    first, end = true_runs(np.isnan(delays))
    assert np.isnan(delays).mean() == pytest.approx(0.05, rel=0.1)
    assert (end - first).mean() == pytest.approx(4, rel=0.1)
    assert (np.nanmin(delays), np.nanmean(delays)) == pytest.approx((0.004, 0.005), rel=0.01)
    first, end = true_runs(profile["stalls"].delays_s > 0.004)
    assert (end - first).tolist() == [200] * 12


def test_scaling_multiplies_delays_keeps_losses_and_says_so():
    channel = Profile.from_delays({"a": [0.01, np.nan]}, period=0.001).scaled(2.5)["a"]
    np.testing.assert_array_equal(channel.delays_s, [0.025, np.nan])
    assert "2.5" in channel.assumed


def test_from_delays_never_reduces(tmp_path):
    delays = np.random.default_rng(0).integers(10**6, 10**7, 300_000) / 1e9
    with pytest.warns(TruelagWarning, match="2 MB"):
        Profile.from_delays({"a": delays}, period=0.001).save(tmp_path / "large.json")
    np.testing.assert_array_equal(Profile.load(tmp_path / "large.json")["a"].delays_s, delays)


@pytest.mark.parametrize(
    ("delays", "period", "message"),
    [([-1], 1, "delay 0 is -1"), ([np.inf], 1, "NaN for lost"), ([], 1, "not empty"), ([1], 0, "period must be")],
)
def test_bad_delays(delays, period, message):
    with pytest.raises(TruelagError, match=message):
        Profile.from_delays({"a": delays}, period=period)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 7', "profile format version 7 is newer"),
        ("jitter_s", "jiter_s", "channel 'written'.*Did you mean 'jitter_s'"),
        ('"loss": 0.05', '"loss": 5', "loss must be a share"),
        ("[10, 10,", "[10, -1,", r'"delays"\[1\]'),
        ("[0, 0, 1]", "[0, 2]", r'"segment_order"\[1\]'),
        ('"one_way"', '"oneway"', "kind must be one of"),
        ('"provenance"', "provenance", "line 4, column 3"),
    ],
)
def test_a_mistake_is_named_with_its_place(write, old, new, message):
    with pytest.raises(TruelagError, match=rf"lab\.json.*{message}"):
        Profile.load(write(FORMAT_1.read_text().replace(old, new), "lab.json"))


@given(st.data())
def test_any_value_in_any_place_loads_or_is_refused_clearly(write, data):
    document = json.loads(FORMAT_1.read_text())
    place = data.draw(st.sampled_from([document, *document["channels"].values()]))
    place = place.get("parameters", place)
    scalars = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=3))
    place[data.draw(st.sampled_from(sorted(place)))] = data.draw(st.one_of(scalars, st.lists(scalars, max_size=4)))
    try:
        outcome = all(channel.duration_s > 0 for channel in Profile.load(write(json.dumps(document))).values())
    except TruelagError as error:
        outcome = "log.csv" in str(error)
    assert outcome


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_saved_on_windows(write, encoding):
    assert len(Profile.load(write(FORMAT_1.read_text().replace("\n", "\r\n"), encoding=encoding))) == 3
