"""Test ChunkLine's clients against models of one robot at a time, and as a user calls them."""

import copy
import doctest
import math
import pickle
import subprocess
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lines import channel_of
from recipes import blocks
from support import ROOT

from truelag import Profile, TruelagError, TruelagWarning
from truelag.injectors import ChunkLine, DelayLine, chunks

ENVS, STEPS, DT_MS = 3, 90, 10
OPENPI, LEROBOT = {"client": "openpi", "action_horizon": 4}, {"client": "lerobot", "actions_per_chunk": 8}
both_clients = pytest.mark.parametrize("client", [OPENPI, LEROBOT], ids=lambda one: one["client"])
NEW_WEIGHT = {"weighted_average": 0.7, "latest_only": 1, "average": 0.5, "conservative": 0.3}


def request_time(case, step):
    """Return the steps that a request made in this step of an episode takes, and whether it is answered."""
    delay = case["delays_ms"][step % len(case["delays_ms"])]
    answered = delay <= case["max_delay_ms"]  # NaN is not
    return math.ceil((delay if answered else case["max_delay_ms"]) / DT_MS), answered


def blocking_robot(case, plan, held):
    """Yield (action, step of its observation, exhausted) for each step. `plan(step)` is the policy's chunk."""
    now = observed = 0
    while True:
        asked, (wait, answered) = now, request_time(case, now)
        for _ in range(wait):
            yield held, observed, True
        now += wait
        if not answered:
            continue
        observed, ends = asked, now
        for index, action in enumerate(plan(asked)[: case["horizon"]]):
            paced = case["paced"] and index == 0
            ends = max(asked + case["period"], now) if paced else ends + case["period"]
            held = action
            while now < ends:
                yield held, observed, False
                now += 1


def overlapping_robot(case, plan, held):
    """Yield the same for a robot that keeps a queue by timestep, and a server that sees all its observations."""
    queue, latest, must_go, observed, exhausted = {}, -1, True, 0, False
    inbox, running, taken = None, None, set()

    def serve(now, sample):
        nonlocal inbox, running
        if inbox and not running:
            wait, answered = request_time(case, sample)
            running, inbox = (now + max(wait, 1), answered, *inbox), None
            taken.add(running[2])

    for now in range(STEPS):
        if running and running[0] == now:
            (_, answered, first, step), running, must_go = running, None, True
            if answered:
                weight = NEW_WEIGHT[case["aggregate"]]
                reply = dict(enumerate(plan(step)[: case["horizon"]], first))
                blend = {t: (1 - weight) * queue[t][0] + weight * reply[t] for t in reply if t in queue}
                queue = {t: (blend.get(t, action), step) for t, action in reply.items() if t > latest}
            serve(now, sample=now - 1)  # the reply came during the last step
        if now // case["period"] > (now - 1) // case["period"]:
            exhausted = not queue
            if queue:
                latest = min(queue)
                held, observed = queue.pop(latest)
            if len(queue) / case["horizon"] <= case["threshold"]:
                urgent = must_go and not queue
                must_go = must_go and not urgent
                if urgent or max(latest, 0) not in taken:
                    inbox = (max(latest, 0), now)
                serve(now, sample=now)
        yield held, observed, exhausted


CASES = st.fixed_dictionaries(
    {
        "client": st.sampled_from(["openpi", "lerobot"]),
        "delays_ms": st.lists(st.one_of(st.integers(0, 40), st.integers(0, 250), st.just(math.nan)), max_size=25).map(
            lambda delays: [*delays, 35]
        ),
        "max_delay_ms": st.sampled_from([55, 300]),
        "horizon": st.integers(2, 12),
        "period": st.sampled_from([1, 1, 2, 3, Fraction(5, 3)]),
        "paced": st.booleans(),
        "threshold": st.sampled_from([0, 0.3, 0.5, 0.5, 0.9, 1]),
        "aggregate": st.sampled_from(list(NEW_WEIGHT)),
        "initial": st.sampled_from([None, -5.0]),
        "resets": st.dictionaries(st.integers(0, STEPS - 1), st.sets(st.integers(0, ENVS - 1)).map(sorted), max_size=4),
        "copied_at": st.integers(0, STEPS - 1),
        "copier": st.sampled_from([copy.deepcopy, lambda line: pickle.loads(pickle.dumps(line))]),
    }
)


def line_for(case):
    period = float(case["period"]) * DT_MS / 1000
    if case["client"] == "openpi":
        own = {"action_horizon": case["horizon"], **({"max_hz": 1 / period} if case["paced"] else {})}
    else:
        own = {"actions_per_chunk": case["horizon"], "chunk_size_threshold": case["threshold"]}
        own["aggregate_fn_name"] = case["aggregate"]
    options = {"start": 0, "initial": case["initial"], "max_delay": case["max_delay_ms"] / 1000}
    options["action_period"] = None if "max_hz" in own else period
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*later than max_delay")
        channel = channel_of(np.array(case["delays_ms"]) / 1000, DT_MS / 1000)
        return ChunkLine(channel, ENVS, DT_MS / 1000, client=case["client"], **own, **options)


def check_against_the_models(case, convert):
    """Check each step's actions, ages and `exhausted`. Rows of a chunk that are not in `due_envs` hold NaN."""
    if case["paced"] and case["period"] % 1:  # the model would keep the fraction of a step that the line rounds up
        case = {**case, "period": 2}
    plans = np.random.default_rng(0).random((STEPS, ENVS, case["horizon"] + 2, 2))
    model = blocking_robot if case["client"] == "openpi" else overlapping_robot
    line, starts, results, wanted = line_for(case), [0] * ENVS, [], []

    def robot(env, start):
        held = plans[start, env, 0] if case["initial"] is None else np.full(2, case["initial"])
        return model(case, lambda step: plans[start + step, env], held)

    robots = [robot(env, 0) for env in range(ENVS)]
    for step in range(STEPS):
        if step in case["resets"]:
            line.reset(convert(np.array(case["resets"][step], dtype=np.int64)))
            for env in case["resets"][step]:
                robots[env], starts[env] = robot(env, step), step
                assert (line.age[env], line.exhausted[env], line.due_envs[env]) == (0, False, True)
        if step == case["copied_at"]:
            original, line = line, case["copier"](line)
            original.reset()
            original.step(convert(plans[0]))
        chunk = convert(np.where(line.due_envs[:, None, None], plans[step], np.nan)) if line.due else None
        outputs = line.step(chunk), line.age, line.exhausted
        assert {type(one) for one in outputs} == {type(convert(plans))}
        results.append(np.column_stack([np.asarray(one) for one in outputs]))
        wanted.append(
            [
                [*action, (step - start - observed) * DT_MS / 1000, exhausted]
                for start, (action, observed, exhausted) in zip(starts, map(next, robots))
            ]
        )
    np.testing.assert_allclose(results, wanted, rtol=0, atol=1e-6)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(CASES)
def test_each_environment_follows_the_model_of_its_client(case):
    check_against_the_models(case, np.asarray)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(case=CASES)
def test_the_same_on_torch(torch, case):
    check_against_the_models(case, torch.from_numpy)


def follow(line, steps, envs=1, first=0):
    """Return the actions, (steps, envs), of chunks whose action i is 100 times the step of planning, plus i."""
    plans = (np.tile(100.0 * step + np.arange(8), (envs, 1)) for step in range(first, first + steps))
    return np.array([line.step(plan if line.due else None) for plan in plans])


def test_lerobot_by_hand():
    line = ChunkLine(channel_of([0.02]), 1, 0.01, **LEROBOT, initial=-1)
    # Four actions are left after action 3, in step 5. The observation of step 6 waits, and is answered in step 9.
    first = [0.3 * 5 + 0.7 * 502, 0.3 * 6 + 0.7 * 503]
    second = [0.3 * (0.3 * 7 + 0.7 * 504) + 0.7 * 603, 0.3 * 505 + 0.7 * 604]
    assert follow(line, 11)[:, 0] == pytest.approx([-1, -1, 0, 1, 2, 3, 4, *first, *second])


def test_lerobot_needs_no_chunk_for_an_observation_that_is_replaced():
    line = ChunkLine(channel_of([0.1]), 1, 0.01, client="lerobot", actions_per_chunk=50)
    due = []
    for step in range(60):
        due += [step] * line.due
        line.step(np.zeros((1, 50)))
    assert due == [0, 34, 43]  # the client sends in all of steps 0 to 9 and 34 to 43


def test_a_slow_reply_is_not_overtaken_by_the_faster_samples_after_it():
    line = ChunkLine(channel_of([0.3] + [0.01] * 99), 1, 0.01, **OPENPI, start=0, initial=-1)
    assert follow(line, 32)[:, 0].tolist() == [-1] * 30 + [0, 1]


@both_clients
@pytest.mark.parametrize(("max_delay", "first_action"), [(0.2, 23), (math.inf, None)])
def test_a_lost_reply_is_given_up_after_max_delay(client, max_delay, first_action):
    line = ChunkLine(channel_of([np.nan] + [0.03] * 99), 1, 0.01, **client, start=0, initial=-1, max_delay=max_delay)
    assert next(iter(np.flatnonzero(follow(line, 50) >= 0)), None) == first_action


@both_clients
@pytest.mark.parametrize(
    "options", [{"seed": 3, "env_offset": 5}, {"scale": (0.5, 1.5), "offset": (0, 0.03)}, {"focus": 0.7}], ids=str
)
def test_each_episode_draws_the_delays_that_a_delay_line_draws(client, options):
    delays = np.random.default_rng(1).uniform(0.02, 0.06, 2000)
    delays[1000:1040] = np.linspace(0.45, 0.06, 40)
    channel, envs, steps = channel_of(delays), 32, 80
    line = ChunkLine(channel, envs, 0.01, **client, initial=-1, **options)
    plain = DelayLine(channel, envs, 0.01, send_every=steps, initial=-1, **options)
    for _ in range(3):
        waits = (follow(line, steps, envs) < 0).sum(0)
        assert waits.tolist() == sum(plain.step(np.zeros(envs)) < 0 for _ in range(steps)).tolist()
        assert len(set(waits)) > 2
        line.reset(), plain.reset()


@both_clients
def test_a_channel_measured_at_a_far_different_rate_gets_a_warning(client):
    ChunkLine(channel_of([0.12] * 9, period=0.2, origin="measured"), 1, 0.02, **client)
    with pytest.warns(TruelagWarning, match="measured at 500 Hz and is replayed at 5 Hz"):
        ChunkLine(channel_of([0.12] * 9, period=0.002, origin="measured"), 1, 0.02, **client)


@both_clients
def test_the_line_shares_no_memory_with_its_caller(client):
    initial = np.array([[1.0, 2], [3, 4]])  # an action for each environment
    line, chunk = ChunkLine(channel_of([0.02]), 2, 0.01, **client, initial=initial), np.full((2, 8, 2), 7.0)
    initial[:] = line.step(chunk)[:] = chunk[:] = line.exhausted[:] = 0
    assert line.exhausted.all()
    assert [line.step().tolist() for _ in range(2)] == [[[1, 2], [3, 4]], [[7, 7], [7, 7]]]


@both_clients
def test_torch_in_and_out_of_inference_mode(torch, client):
    line = ChunkLine(channel_of([0.02]), 2, 0.01, **client, initial=torch.zeros(3))
    with torch.inference_mode():
        line.step(torch.ones(2, 8, 3, dtype=torch.bfloat16))
        line = copy.deepcopy(line)
    line.reset(torch.tensor([False, True]))
    actions = [line.step(torch.ones(2, 8, 3, dtype=torch.bfloat16, requires_grad=True)) for _ in range(2)][-1]
    assert (actions[:, 0].tolist(), actions.dtype, actions.requires_grad) == ([1, 0], torch.bfloat16, False)


def test_the_keys_of_a_pickle_stay_as_stored():
    shared = "now busy arrival lost request_observed chunk_observed action_observed exhausted request chunk held"
    own = {
        "openpi": "action_horizon max_hz has_chunk started started_index",
        "lerobot": "actions_per_chunk chunk_size_threshold aggregate_fn_name next end must_go request_timestep waiting "
        "waiting_timestep waiting_observed",
    }
    for client in (OPENPI, LEROBOT):
        line = ChunkLine(channel_of([0.02]), 1, 0.01, **client)
        follow(line, 3)
        saved = line.__getstate__()["client"]
        assert {*saved["parameters"], *saved["state"], *saved["actions"]} == {*f"{shared} {own[saved['name']]}".split()}
        assert b"_chunks" not in pickle.dumps(line)
    assert "client" not in ChunkLine(channel_of([0.02]), 1, 0.01, policy_period=0.1).__getstate__()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give either policy_period="),
        ({**OPENPI, "policy_period": 0.1}, "Give either policy_period="),
        ({"client": "groot"}, "client must be 'openpi' or 'lerobot'"),
        ({"client": "openpi"}, "needs action_horizon="),
        ({"client": "lerobot"}, "needs actions_per_chunk="),
        ({**LEROBOT, "action_horizon": 4}, "action_horizon= is for client='openpi'"),
        ({"policy_period": 0.1, "chunk_size_threshold": 0.5}, "is for client='lerobot'"),
        ({**OPENPI, "action_horizon": 2.5}, "action_horizon must be a whole number"),
        ({**OPENPI, "max_hz": 0}, "max_hz must be"),
        ({**OPENPI, "max_hz": 200}, "max_hz must be .* from one step"),
        ({**OPENPI, "max_hz": 50, "action_period": 0.02}, "not both"),
        ({**OPENPI, "send_every": 2}, "has no send_every"),
        ({**LEROBOT, "actions_per_chunk": 1}, "2 or more"),
        ({**LEROBOT, "chunk_size_threshold": 25}, "from 0 to 1"),
        ({**LEROBOT, "aggregate_fn_name": "mean"}, "one of 'weighted_average'"),
    ],
)
def test_mistaken_arguments(options, message):
    with pytest.raises(TruelagError, match=message):
        ChunkLine(channel_of([0.03]), 2, 0.01, **options)


@pytest.mark.parametrize(("name", "message"), [("fps", "action_period=1 / fps"), ("chunk_threshold", "chunk_size_thr")])
def test_an_unknown_option_names_the_right_one(name, message):
    with pytest.raises(TruelagError, match=message):
        ChunkLine(channel_of([0.03]), 2, 0.01, **LEROBOT, **{name: 1})


@both_clients
def test_a_refused_chunk_changes_nothing(client):
    line, twin = (ChunkLine(channel_of([0.03, 0.01, 0.05]), 2, 0.01, **client) for _ in range(2))
    for chunk, message in [(None, "is due"), (np.zeros((3, 8)), r"must be \(2,"), (np.zeros((2, 3)), "at least")]:
        with pytest.raises(TruelagError, match=message):
            line.step(chunk)
    assert follow(line, 9, 2).tolist() == follow(twin, 9, 2).tolist()
    line.reset([1]), twin.reset([1])
    for chunk in (np.zeros((2, 8), dtype=np.float32), np.zeros((2, 8, 1))):
        with pytest.raises(TruelagError, match="one line for each signal"):
            line.step(chunk)
    assert follow(line, 30, 2, first=9).tolist() == follow(twin, 30, 2, first=9).tolist()


def test_integers_are_not_blended_and_initial_must_fit():
    channel, chunk = channel_of([0.03]), np.ones((2, 8, 3), dtype=int)
    assert ChunkLine(channel, 2, 0.01, **LEROBOT, aggregate_fn_name="latest_only").step(chunk).dtype == int
    with pytest.raises(TruelagError, match="needs floating-point actions"):
        ChunkLine(channel, 2, 0.01, **LEROBOT).step(chunk)
    with pytest.raises(TruelagError, match=r"initial= does not fit actions of shape \(2, 3\)"):
        ChunkLine(channel, 2, 0.01, **OPENPI, initial=[0, 0]).step(chunk)


def test_the_worked_example():
    failed, attempted = doctest.testmod(chunks, verbose=False)
    assert (failed, attempted > 0) == (0, True)


def test_on_python_38_with_torch_1_10(python38, unpacked):
    code = f"""
import torch
from truelag import Profile
from truelag.injectors import ChunkLine
for client in {OPENPI, LEROBOT}:
    line = ChunkLine(Profile.from_delays(dict(a=[0.02]), period=0.01)["a"], 1, 0.01, **client)
    print(*(line.step(100 * step + torch.arange(8.0)[None]).item() for step in range(30)))
"""
    environment = {"PYTHONPATH": f"{unpacked('python38')}:{ROOT}"}
    result = subprocess.run([python38, "-c", code], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for client, printed in zip((OPENPI, LEROBOT), result.stdout.splitlines(), strict=True):
        wanted = follow(ChunkLine(channel_of([0.02]), 1, 0.01, **client), 30)[:, 0]
        assert list(map(float, printed.split())) == pytest.approx(wanted)


@pytest.mark.parametrize(("name", "first_actions"), [("openpi", 6), ("lerobot", 5), ("fixed_rate", 1)])
def test_the_recipe(name, first_actions):
    setup, step = blocks("Action chunks: openpi and LeRobot", "python")
    actions = []

    def simulate(action):
        actions.append(action[:2, 0].tolist())
        return None, np.arange(16) == (1 if len(actions) == 10 else -1)

    names = {"profile": Profile.from_delays({"rtt": [0.12]}, period=0.2), "observation": None, "simulate": simulate}
    names["policy"] = lambda observation: np.tile(np.arange(50.0)[:, None], (16, 1, 7))
    exec(setup.replace("**openpi", f"**{name}"), names)
    for _ in range(20):
        exec(step, dict(names))
    steady, reset = np.transpose(actions).tolist()
    assert steady[:10] == [0] * first_actions + list(range(1, 11 - first_actions))
    assert reset[:10] == steady[:10]
    assert reset[10] == 0 != steady[10]
