from collections import Counter

import numpy as np
import pytest
from loops import correlated
from support import codes, run_of, stream_of

from truelag import Profile, TruelagError
from truelag.analysis.gates.drifting import drift
from truelag.analysis.profiling.build import make_profile


def lab(seed, count=30_000, scale=1.0, stalls=20, stall_ms=100, loss=0.002, **labels):
    """Five minutes of a link at 100 Hz."""
    rng = np.random.default_rng(seed)
    delays = scale * (4 + np.exp(0.7 * correlated(rng, count)))
    for at in rng.integers(0, count - 100, rng.poisson(stalls * count / 30_000)):
        delays[at : at + stall_ms // 10] += np.arange(stall_ms, 0, -10)
    return run_of(stream_of(np.where(rng.random(count) < loss, np.nan, delays), **{"error_bound_s": 0.0, **labels}))


@pytest.fixture(scope="module")
def profile():
    return make_profile([lab(0)], ["action=link"]).profile


def failures(result):
    return [one.metric.name for one in result.judgements if one.verdict == "fail"]


@pytest.mark.slow
def test_the_recording_behind_a_profile_passes_it_also_when_split_or_reduced(profile):
    assert drift(profile, "lab.json", lab(0)).verdict == "pass"
    halves = drift(make_profile([lab(0)], splits=["observation,action=link"]).profile, "lab.json", lab(0))
    assert all(one.before == one.after for one in halves.judgements)
    assert "--split observation,action=link" in halves.to_json()["update_command"]
    long = lab(1, 600_000)
    reduced = make_profile([long]).profile
    assert reduced["link"].segments
    assert drift(reduced, "lab.json", long).verdict == "pass"


def test_one_blackout_far_longer_than_any_in_the_profile_fails(profile):
    delays = lab(1)["link"].to_pandas().delay_s.to_numpy() * 1000
    delays[3000:5000] = np.nan
    assert "loss" in failures(drift(profile, "lab.json", run_of(stream_of(delays, error_bound_s=0.0))))


@pytest.mark.slow
def test_another_day_like_it_seldom_fails():
    verdicts = Counter(
        drift(make_profile([lab(seed)]).profile, "lab.json", lab(seed + 1000)).verdict for seed in range(60)
    )
    assert verdicts["fail"] <= 3
    assert verdicts["pass"] >= 45


@pytest.mark.parametrize(
    ("change", "moved", "words"),
    [
        ({"scale": 1.6}, ["p50", "p99"], "The usual delay has grown"),
        ({"loss": 0.02}, ["loss", "stalled"], "More messages are lost"),
        ({"stalls": 120}, ["p99", "stalled"], "lost or later than 25 ms"),
        ({"scale": 0.3}, ["p50"], "below nearly all that the policy met"),
    ],
)
def test_it_says_what_moved_and_how_to_update(profile, change, moved, words):
    today = lab(1, **change)
    result = drift(profile, "lab.json", today)
    assert (failures(result), words in str(result)) == (moved, True)
    assert result.advice.endswith("truelag profile lab --channel action=link -o lab.json")
    assert drift(make_profile([today], ["action=link"]).profile, "lab.json", today).verdict == "pass"


def test_the_scale_that_it_offers_covers_the_change(profile):
    today = lab(1, scale=1.6)
    factor = float(drift(profile, "lab.json", today).advice.partition("(")[2].partition(")")[0])
    assert 1.6 <= factor <= 2
    assert drift(profile.scaled(factor), "lab.json", today).verdict == "pass"


def test_a_little_faster_is_no_drift(profile):
    assert drift(profile, "lab.json", lab(1, scale=0.8)).verdict == "pass"


def test_one_stall_in_a_short_recording_is_inconclusive(profile):
    delays = np.full(2000, 5.0)
    delays[700:760] = np.arange(600, 0, -10)
    assert drift(profile, "lab.json", run_of(stream_of(delays))).verdict == "inconclusive"
    short = drift(profile, "lab.json", run_of(stream_of(delays[:100])))
    assert (short.verdict, short.judgements[1].needs) == ("inconclusive", 299)


def test_a_dead_link_fails_and_wrong_clocks_decide_nothing():
    written = Profile.from_parameters({"link": {"base_s": 0.004, "jitter_s": 0.002}})
    assert drift(written, "lab.json", run_of(stream_of([np.nan] * 500))).verdict == "fail"
    wrong = run_of(stream_of(np.full(500, -3600e3), kind="one_way", blind_to=("lost",)))
    result = drift(written, "lab.json", wrong)
    assert (result.verdict, codes(result.findings)) == ("inconclusive", {"estimates-only", "loss-unknown"})


def test_channels_meet_their_streams(profile):
    two = run_of(*lab(0, name="a").values(), *lab(0, name="b", scale=3).values())
    with pytest.raises(TruelagError, match="--channel action=STREAM"):
        drift(profile, "lab.json", two)
    assert [drift(profile, "lab.json", two, [f"action={name}"]).verdict for name in "ab"] == ["pass", "fail"]
    with pytest.raises(TruelagError, match="'round trip', and the stream 'link' of 'one way'"):
        drift(profile, "lab.json", lab(0, kind="one_way"))
