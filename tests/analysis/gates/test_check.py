import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loops import lateness_us, loop_run, stalled
from support import ROOT, run_of, stream_of

from truelag import TruelagError
from truelag.analysis.gates.budget import load_budget, parse_budget
from truelag.analysis.gates.checking import check
from truelag.analysis.gates.proposal import propose
from truelag.core.findings import Finding
from truelag.core.run import Run

RAMP = np.linspace(1, 11, 1001)  # p50 6 ms, p99 10.9 ms, a message each 10 ms
LOSSY = np.where(np.isin(np.arange(1000), [10, 11, 12, 500, 900]), np.nan, 2)


def judged(run, pattern="*", **limits):
    run = run if isinstance(run, Run) else run_of(run)
    return check(run, parse_budget({pattern: limits}, "budget"))


@pytest.mark.parametrize(
    ("delays", "key", "passing", "failing"),
    [
        (RAMP, "p50", "6ms", "5.99ms"),
        (RAMP, "p90", "10ms", "9.99ms"),
        (RAMP, "p99", "10.9ms", "10.89ms"),
        (np.tile(RAMP, 3), "p99.9", "10.99ms", "10.98ms"),
        (RAMP, "max", "11ms", "10999us"),
        (RAMP, "mean", "6.001ms", "5.999ms"),
        (RAMP, "jitter", "10.1us", "9.9us"),
        (LOSSY, "loss", "0.5%", "0.49%"),
        (LOSSY, "loss", "0.5%", 0),
        (LOSSY, "age_max", "42ms", "41.9ms"),
        (LOSSY, "age_p50", "7.1ms", "7ms"),
        (LOSSY, "min_rate", "99.5Hz", 99.6),
    ],
)
def test_each_limit_on_both_sides_of_the_truth(delays, key, passing, failing):
    assert [judged(stream_of(delays), **{key: limit}).verdict for limit in (passing, failing)] == ["pass", "fail"]


@pytest.mark.parametrize(("key", "passing", "failing"), [("misses", 20, 19), ("misses", "0.2%", "0.19%")])
def test_misses_of_a_loop(key, passing, failing):
    run = loop_run(stalled(np.full(10_000, 50), 300, 20))
    results = [judged(run, "arm/*", **{key: limit}) for limit in (passing, failing)]
    assert [result.verdict for result in results] == ["pass", "fail"]
    assert [one.stream for one in results[0].judgements] == ["arm/lateness"]
    assert results[1].loops["arm"]["worst_cycles"][0]["cycle"] == 300


def test_a_deadline_gives_any_stream_misses_and_a_loss_is_one():
    delays = np.where(np.arange(1000) == 13, 30, LOSSY)
    verdicts = [judged(stream_of(delays), deadline="20ms", consecutive_misses=most).verdict for most in (4, 3)]
    assert verdicts == ["pass", "fail"]


@pytest.mark.parametrize(("limit", "verdict"), [("7ms", "pass"), ("6.9ms", "inconclusive"), ("4.9ms", "fail")])
def test_a_one_way_delay_is_judged_with_its_error_bound(limit, verdict):
    stream = stream_of(np.full(500, 6), kind="one_way", error_bound_s=0.001)
    assert judged(stream, p99=limit).verdict == judged(stream, deadline=limit, misses=0).verdict == verdict
    assert [judged(stream, clock_error=most).verdict for most in ("1ms", "0.9ms")] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("run", "limits", "why"),
    [
        (stream_of(RAMP * 0 + 5, kind="one_way"), {"p99": "1s"}, "--clock-offset 0"),
        (stream_of(RAMP * 0 - 37_000, kind="one_way"), {"max": "1s"}, "TAI"),
        (stream_of(RAMP, kind="one_way"), {"clock_error": "1s"}, "Nothing bounds"),
        (stream_of(RAMP, blind_to=("lost",)), {"loss": "1%"}, "sequence numbers"),
        (stream_of(RAMP), {"misses": 0}, "need a deadline"),
        (loop_run(RAMP), {"age_max": "1s"}, "Only messages"),
        (loop_run(RAMP - 1e15), {"misses": 0}, "another clock"),
        (loop_run(RAMP, notes=[Finding("dropped-records", "warning", "Some fell.")]), {"max": "1s"}, "Some fell"),
        (loop_run(RAMP, notes=[Finding("program-failed", "warning", "It crashed.")]), {"max": "1s"}, "It crashed"),
    ],
)
def test_what_cannot_be_known_never_passes(run, limits, why):
    result = judged(run, **limits)
    assert result.verdict == "inconclusive"
    assert why in str(result)


def test_a_run_with_gaps_can_still_fail():
    assert judged(loop_run(RAMP, notes=[Finding("incomplete-run", "warning", "")]), max="1us").verdict == "fail"


@pytest.mark.parametrize(("limits", "needed"), [({"p99": "1s"}, 299), ({"p999": "1s"}, 2995), ({"loss": "0.1%"}, 2995)])
def test_too_few_samples_are_inconclusive_with_the_number_needed(limits, needed):
    short, enough = (judged(stream_of(np.ones(count)), **limits) for count in (needed - 1, needed))
    assert (short.verdict, short.to_json()["results"][0]["samples_needed"]) == ("inconclusive", needed)
    assert enough.verdict == "pass"


def test_too_few_samples_fail_only_when_more_could_not_save_them():
    verdicts = [judged(stream_of([1] * 50 + [9] * slow), p99="2ms").verdict for slow in (2, 10)]
    assert verdicts == ["inconclusive", "fail"]


def test_an_empty_or_missing_stream_fails():
    for run in (stream_of([np.nan] * 500), loop_run([]), Run("empty", [])):
        assert judged(run, max="1s").verdict == "fail"
    assert "Did you mean 'arm/lateness'?" in str(result := judged(loop_run(RAMP), "arm/latness", max="1s"))
    assert result.verdict == "fail"


def test_a_name_covers_every_loop_of_that_name():
    run = Run("run", [*loop_run(RAMP).values(), *loop_run(RAMP * 100, name="arm#2").values()])
    result = judged(run, "arm/lateness", max="20us")
    assert [(one.stream, one.verdict) for one in result.judgements] == [
        ("arm/lateness", "pass"),
        ("arm#2/lateness", "fail"),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "holds no limits"),
        ("[streams.rtt]", "holds no limits"),
        ("[streams]\np99 = '1ms'", "holds no limits"),
        ("[stream.rtt]\np99 = '1ms'", "Did you mean 'streams'"),
        ("[rtt]\np99 = '1ms'", r'should be \[streams."rtt"\]'),
        ("[streams.rtt]\njiter = '1ms'", r'\[streams."rtt"\]: no key .jiter.. Did you mean .jitter.'),
        ("[streams.rtt]\np100 = '1ms'", "no key 'p100'"),
        ("[streams.rtt]\np99 = 1ms", "line 2"),
        ("[streams.rtt]\np99 = 0.001", "p99: 0.001 should be a duration"),
        ("[streams.rtt]\np99 = '1'", "not a duration"),
        ("[streams.rtt]\nloss = 0.01", "should be a percentage"),
        ("[streams.rtt]\nloss = '150%'", "should be a percentage"),
        ("[streams.rtt]\nmisses = -1", "whole number"),
        ("[streams.rtt]\nmisses = true", "should be"),
        ("[streams.rtt]\nmin_rate = nan", "should be a rate"),
        ("[streams.rtt]\nmax = '1s'\ndeadline = '1ms'", "deadline alone"),
        ("format_version = 2\n[streams.rtt]\nmax = '1s'", "version 2"),
        ("format_version = '1'\n[streams.rtt]\nmax = '1s'", "should be 1, with no quotes"),
    ],
)
def test_a_mistake_in_a_budget_is_refused_with_its_place(write, text, complaint):
    with pytest.raises(TruelagError, match=f"budget.toml.*{complaint}"):
        load_budget(write(text, "budget.toml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_budget_saved_on_windows(write, encoding):
    (section,) = load_budget(write('[streams.rtt]\r\np99.9 = "250 µs"\r\n', encoding=encoding)).sections
    assert [(one.metric.percentile, one.value) for one in section.limits] == [(0.999, 0.00025)]


@given(
    st.dictionaries(
        st.sampled_from(["p99", "loss", "misses", "min_rate", "deadline", "x"]),
        st.one_of(
            st.text(),
            st.integers(),
            st.floats(),
            st.sampled_from(["1ms", "1%", "0", "0%", "5kHz", [], {}, {"9": "1ms"}]),
        ),
    )
)
def test_any_budget_is_refused_or_gives_a_verdict(limits):
    try:
        assert judged(stream_of(LOSSY), **limits).judgements
    except TruelagError as error:
        refusal = str(error)
        assert refusal.startswith("budget")


def test_the_budgets_that_we_ship_and_version_1_load():
    paths = [
        *ROOT.glob("configs/budgets/*.toml"),
        *ROOT.glob("examples/*/budget.toml"),
        ROOT / "tests/formats/budget-1.toml",
    ]
    assert [sum(len(section.limits) for section in load_budget(path).sections) for path in sorted(paths)] == [
        6,
        6,
        3,
        4,
        12,
    ]


@settings(max_examples=25)
@given(st.integers(0, 1000), st.sampled_from([1, 3, 8]), st.sampled_from([100, 3000]), st.sampled_from([0, 0.5]))
def test_good_runs_pass_the_budget_proposed_from_them(tmp_path_factory, seed, count, samples, headroom):
    rng, path = np.random.default_rng(seed), tmp_path_factory.getbasetemp() / "proposed.toml"

    def good():
        delays = np.where(rng.random(samples) < 0.01, np.nan, lateness_us(rng, samples) / 10)
        one_way = stream_of(delays, name='a "b" [c]*', kind="one_way", error_bound_s=0.002)
        return Run("run", [*loop_run(lateness_us(rng, samples, sigma=1) - 20).values(), one_way])

    runs = [good() for _ in range(count)]
    path.write_text(propose(runs, headroom))
    assert {check(run, load_budget(path)).verdict for run in runs} == {"pass"}


def test_a_proposed_budget_passes_later_good_runs_and_catches_bad_ones(write):
    rng = np.random.default_rng(0)
    budget = load_budget(write(propose([loop_run(lateness_us(rng, 5000)) for _ in range(8)], 0.5)))
    assert {check(loop_run(lateness_us(rng, 5000)), budget).verdict for _ in range(100)} == {"pass"}
    for bad in (stalled(lateness_us(rng, 5000), 100, 10), lateness_us(rng, 5000, tail=2.5)):
        assert check(loop_run(bad), budget).verdict == "fail"


def test_no_budget_is_proposed_from_a_doubtful_run():
    with pytest.raises(TruelagError, match="no good run"):
        propose([loop_run(RAMP, notes=[Finding("program-failed", "warning", "It crashed.")])], 0.5)
