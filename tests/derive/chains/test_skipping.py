"""Check skipped against lost for stages that wait for their input, and within one loop."""

import numpy as np
import pytest
from chains import MS, Marks, followed, program, source, ticks_of
from pipelines import POLICIES, Shape, simulated
from support import codes

from truelag.analysis.findings.analyse import analyse
from truelag.analysis.profiling.build import make_profile
from truelag.analysis.report.formatting.chains import stage_rows


def counts(stream):
    return int(stream.column("skipped").sum()), int(stream.lost.sum())


@pytest.mark.parametrize("has_ticks", [True, False])
@pytest.mark.parametrize("is_planned", [True, False])
@pytest.mark.parametrize("policy_ms", [0.05, 8])
def test_one_thread_that_leaves_out_a_mark_loses_that_message(has_ticks, is_planned, policy_ms):
    rng = np.random.default_rng(0)
    ticks = ticks_of(20, 8) + rng.integers(0, 200_000, 400)
    camera = Marks(ticks + 20_000, np.arange(400))
    policy = camera.later(policy_ms * rng.uniform(0.5, 1.5, 400))
    left_out = np.isin(camera.ids, [20, 21, 22, 60, 100, 180, 220, 260, 300, 340])
    motor = policy.later(np.where(left_out, np.nan, rng.uniform(0.1, 1, 400)))
    loop = program("x", ticks if has_ticks else (), is_planned, camera=camera, policy=policy, motor=motor)
    run = followed("camera,policy,motor", loop)
    assert (counts(run["motor"]), run["end_to_end"].lost.sum()) == ((0, 10), 10)


@pytest.mark.parametrize("stages", ["received,observed,sent", "sensed,observed,sent"])
@pytest.mark.parametrize("has_ticks", [True, False])
@pytest.mark.parametrize("policy", POLICIES[2:])
def test_a_policy_that_waits_for_its_input_loses_none(policy, has_ticks, stages):
    run = simulated(Shape(policy=policy, has_ticks=has_ticks, stages=stages, jitter_ms=0.02)).chain
    assert not any(stream.lost.any() or "lost" in stream.blind_to for stream in run.values() if stream.is_delay)
    assert counts(run["observed"])[0] > len(run["observed"]) / 2


def test_a_policy_that_ticks_and_then_waits_loses_none():
    received = source(2).later(4)
    rows = np.cumsum(np.random.default_rng(0).integers(10, 14, 800))
    observed = Marks(received.times[rows] + 50_000, received.ids[rows])
    loop = program("x", observed.times - 3 * MS // 2, False, a=received, b=observed, c=observed.later(3))
    assert not any(stream.lost.any() for stream in followed("a,b,c", loop).values())


def test_what_arrives_while_a_stage_is_busy_is_skipped_and_the_rest_is_lost():
    sent = source(10)
    is_busy, is_dropped = np.isin(sent.ids % 50, [11, 12]), sent.ids % 50 == 30
    taken = sent.later(np.where(is_busy | is_dropped, np.nan, 2))
    done = taken.later(np.where(taken.ids % 50 == 10, 25, 3))
    run = followed("a,b,c", program("a", a=sent), program("b", b=taken, c=done))
    assert counts(run["b"]) == (80, 40)


def test_loss_is_unknown_where_a_waiting_stage_falls_silent():
    pipeline = simulated(Shape(policy=POLICIES[2], stages="sensed,observed,sent", outage_ms=150, jitter_ms=0.02))
    analysis, made = analyse(pipeline.chain), make_profile([pipeline.chain])
    assert analysis.streams["end_to_end"]["lost"] is None
    assert stage_rows(analysis.chains["chain"])[0]["lost"] == "unknown"
    assert "loss-unknown" in codes(analysis.findings) & codes(made.findings)
    assert [channel.summary()["lost"] for channel in made.profile.values()] == [0, 0]
    assert made.profile["action"].summary()["max_s"] == pytest.approx(0.15, abs=0.03)
    marked = simulated(pipeline.shape._replace(stages="sensed,received,observed,sent"))  # the finding's remedy
    assert marked.chain["received"].lost.sum() == marked.dropped


def test_a_missed_tick_with_no_plan_is_a_late_action():
    sent, ticks = source(5.03), np.delete(ticks_of(20), [100, 101, 102])
    taken = sent.later(3).taken_at(ticks)
    action = followed("a,b,c", program("a", a=sent), program("b", ticks, False, b=taken, c=taken.later(4)))["action"]
    assert not action.lost.any()
    assert list(np.sort(action.delay_ns)[-4:] // MS) == [4, 24, 44, 64]
