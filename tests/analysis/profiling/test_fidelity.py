"""Check that a profile reproduces the true age, and that one which does not is refused."""

import re
from dataclasses import replace

import numpy as np
import pytest
from pipelines import POLICIES, Shape, replayed_ages_ms, simulated, true_and_replayed_ms
from support import cli, cli_json, refusal, run_of, stream_of

from truelag import Profile, TruelagError
from truelag.analysis.profiling.align import Pick, fit
from truelag.analysis.profiling.build import make_profile
from truelag.analysis.profiling.fidelity import check_ages
from truelag.core.run import Run, save_run
from truelag.core.units import MISSING

STAGES = "received,observed,sent"
REFUSED = "does not reproduce the age"


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(one, marks=pytest.mark.slow) for one in range(12, 120))])
def test_replay_has_the_true_age(seed):
    pipeline = simulated(shape := Shape.drawn(seed))
    true_ms, replayed_ms = true_and_replayed_ms(pipeline)
    # With only its output marked and no ticks, the least time that a policy computes for cannot be seen.
    unseen_ms = 0.15 * shape.policy_ms * (shape.stages == "received,sent" and not shape.has_ticks)
    assert np.all(np.abs(replayed_ms - true_ms) <= 0.15 * true_ms + 1 + 0.6 * shape.sensor_ms + unseen_ms), shape
    if not shape.stages.startswith("sensed"):
        assert max(stream.lost.sum() for stream in pipeline.chain.values()) <= 1.01 * pipeline.dropped + 1, shape


def with_observation(run, change):
    """Return the chain with a function applied to its observation's delays."""
    records = run["observation"].records.copy()
    records["delay_ns"] = change(records["delay_ns"], records["sent_ns"])
    return Run(run.source, {**run, "observation": replace(run["observation"], records=records)}.values(), run.info)


def test_an_observation_of_zeros_is_refused_and_the_remedies_work(tmp_path):
    chain = simulated(Shape(stall_ms=150)).chain
    save_run(with_observation(chain, lambda delays, _: 0), tmp_path / "wrong", force=False)
    command = "profile", tmp_path / "wrong", "-o", tmp_path / "lab.json"
    for flags in ((), ("--channel", "state=observation"), ("--add", "observation=100ms")):
        message = refusal(*command, *flags)
        assert REFUSED in message
    assert not (tmp_path / "lab.json").exists()
    cli(*command, *re.search(r"like (--channel) (\S+)\.", message).groups())
    with pytest.raises(TruelagError, match=f"{REFUSED}.*Leave out --channel"):
        make_profile([chain], ["action=end_to_end"])
    assert make_profile([chain]).profile["observation"].summary()["max_s"] == pytest.approx(0.15, abs=0.002)


def test_skipped_messages_taken_for_lost_are_refused():
    chain = simulated(Shape(policy=POLICIES[2])).chain
    wrong = with_observation(chain, lambda delays, _: np.where(np.arange(len(delays)) % 11, MISSING, delays))
    with pytest.raises(TruelagError, match=REFUSED):
        make_profile([wrong])


def test_a_loss_that_replay_would_stretch_is_refused_and_the_remedy_works():
    short = np.append(np.full(499, 2.0), np.nan)
    run = run_of(stream_of(np.full(3000, 2.0), name="a"), stream_of(short, name="b"))
    with pytest.raises(TruelagError, match=f"stream 'b'.*{REFUSED}.*--channel b=b"):
        make_profile([run])
    assert make_profile([run], ["b=b"]).profile["b"].summary()["lost"] == 1


@pytest.mark.parametrize("seed", range(25))
def test_honest_profiles_of_links_are_not_refused(seed):
    rng = np.random.default_rng(seed)
    count, period_ms = rng.choice([30, 300, 3000, 30_000]), rng.choice([1, 10, 200])
    gaps = [np.ones(count), rng.exponential(1, count), 4.0 * (np.arange(count) % 4 == 0) + 1e-3][seed % 3]
    sent = period_ms * np.cumsum(gaps)
    stalls = np.maximum(rng.choice([0, 30, 300]) - sent % 3000, 0)
    delays = 2 + np.maximum(rng.exponential(rng.choice([0.1, 5]), count), stalls)
    delays[1:][rng.random(count - 1) < rng.choice([0, 0.02, 0.3])] = np.nan
    run = run_of(stream_of(delays, sent_ms=sent))
    for options in ({}, {"splits": ["a,b"], "additions": ["a=40ms"]}):
        assert make_profile([run], **options).profile
    picks = [Pick(("link",), run, run["link"])]
    check_ages(picks, reduced := fit(picks, max_bytes=60_000), {})
    assert bool(reduced["link"].segments) == (count == 30_000)


def test_the_state_stalls_of_a_recorded_loop_reach_its_profile(cases, tmp_path):
    result = cli_json("chain", cases / "runs/state_stalls", "--stages", STAGES, "-o", tmp_path / "chain")
    made = cli_json("profile", tmp_path / "chain", "-o", tmp_path / "lab.json")
    for findings in (result["findings"], made["findings"]):
        assert {"above-floor", "pauses"} & {finding["code"] for finding in findings} == {"above-floor"}
    ages_ms = replayed_ages_ms({**Profile.load(tmp_path / "lab.json"), "action": _NO_DELAY}, 2, 0, envs=2000)
    assert np.quantile(ages_ms, 0.99) == pytest.approx(121, abs=8)


def test_a_recorded_policy_that_waits_for_its_state_loses_nothing(cases, tmp_path):
    result = cli_json("chain", cases / "runs/waits_for_state", "--stages", STAGES, "-o", tmp_path / "chain")
    observed, _ = result["chains"]["chain"]["stages"]
    assert (observed["count"], observed["lost"], observed["skipped"]) == (1658, 0, pytest.approx(18_290, abs=20))
    made = cli_json("profile", tmp_path / "chain", "-o", tmp_path / "lab.json")
    assert [channel["lost"] for channel in made["channels"].values()] == [0, 0]


_NO_DELAY = Profile.from_delays({"none": [0.0]}, 0.001)["none"]
