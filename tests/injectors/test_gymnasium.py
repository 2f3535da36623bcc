import pickle

import numpy as np
import pytest
from lines import channel_of

from truelag import TruelagError, TruelagWarning

BURSTY = channel_of([0.02, 0.04, 0.1, np.nan, 0.06, 0.02, 0.02], 0.02)


@pytest.fixture(scope="module")
def gym(extra):
    return extra("gymnasium")


@pytest.fixture(scope="module")
def wrap(gym):
    from truelag.injectors.gymnasium import ReplayTiming

    return ReplayTiming


@pytest.fixture(scope="module")
def Counter(gym):
    class Counter(gym.Env):
        """Observe the step count, which starts each episode at the next multiple of 50, and the applied action."""

        dt = 0.02
        action_space = gym.spaces.Discrete(1000)
        observation_space = gym.spaces.Dict(
            step=gym.spaces.Box(0, 1000, (1,)), image=gym.spaces.Box(0, 255, (4, 4, 3), np.uint8), got=action_space
        )

        def __init__(self, length=40):
            self.length, self.now = length, -1

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.now = 0 if seed is not None else (self.now // 50 + 1) * 50
            return self.seen(0), {}

        def step(self, action):
            self.now += 1
            return self.seen(action), 0.0, self.now % 50 == self.length, False, {}

        def seen(self, action):
            return {
                "step": np.float32([self.now]),
                "image": np.full((4, 4, 3), self.now % 256, np.uint8),
                "got": action,
            }

    return Counter


def test_each_key_and_the_action_get_their_own_age(wrap, Counter):
    env = wrap(
        Counter(), observation={"step": channel_of([0.04]), "image": channel_of([0.1])}, action=channel_of([0.06])
    )
    for first in (0, 50):
        assert env.reset()[0]["step"] == first
        for count in range(1, 20):
            seen, _, _, _, info = env.step(count)
            assert seen in env.observation_space
            assert (seen["step"] - first, seen["image"][0, 0, 0] - first) == (max(count - 2, 0), max(count - 5, 0))
            assert seen["got"] == max(count - 3, 1)
        assert info == pytest.approx({"observation_age/step": 0.04, "observation_age/image": 0.1, "action_age": 0.06})


def test_a_delay_under_a_step_is_interpolated_or_warned_of(wrap, Counter):
    with pytest.warns(TruelagWarning, match="takes 3 ms on average.*makes that 20 ms. Give interpolate=True"):
        wrap(Counter(), observation={"step": channel_of([0.003])})
    with pytest.warns(TruelagWarning, match="Only floats"):
        env = wrap(Counter(), observation=channel_of([0.003]), interpolate=True)
    env.reset()
    seen, *_, info = [env.step(0) for _ in range(5)][-1]
    assert (seen["step"][0], seen["image"].max()) == pytest.approx((4.85, 4))
    assert info["observation_age"] == pytest.approx(0.02)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_gives_what_single_environments_would_through_partial_resets(gym, wrap, Counter, mode):
    from gymnasium.utils.env_checker import data_equivalence as same

    options = {"observation": {"step": BURSTY, "image": BURSTY}, "action": BURSTY, "observe_age": True, "seed": 5}
    lengths = (7, 12, 40)
    makers = [lambda length=length: Counter(length) for length in lengths]
    together = wrap(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), **options)
    alone = [lambda at=at: wrap(makers[at](), env_offset=at, **options) for at in range(3)]
    apart = gym.vector.SyncVectorEnv(alone, autoreset_mode=mode)
    assert isinstance(together, gym.vector.VectorEnv)
    assert same(together.reset()[0], apart.reset()[0])
    for count in range(60):
        (seen, _, ended, _, info), (wanted, *_, their_info) = (env.step(np.full(3, count)) for env in (together, apart))
        assert seen in together.observation_space
        assert same(seen, wanted)
        if ended.any() and mode == "SameStep":
            assert same(list(info["final_obs"]), list(their_info["final_obs"]))
        if ended.any() and mode == "Disabled":
            assert same(*(env.reset(options={"reset_mask": ended})[0] for env in (together, apart)))


def test_environments_in_other_processes_say_their_dt(gym, wrap):
    env = wrap(gym.make_vec("Pendulum-v1", 2, "async", {"context": "spawn"}), action=channel_of([0.1]))
    env.reset(seed=1)
    info = [env.step(env.action_space.sample()) for _ in range(4)][-1][-1]
    env.close()
    assert info["action_age"].tolist() == [0.1, 0.1]


def test_seeds_decide_positions_and_unseeded_copies_differ(wrap, Counter):
    channel = channel_of(np.random.default_rng(0).uniform(0.02, 0.2, 5000), 0.02)

    def ages(seed):
        env = wrap(Counter(), action=channel)
        env.reset(seed=seed)
        return [env.step(0)[-1]["action_age"] for _ in range(39)]

    assert ages(1) == ages(1) != ages(2)
    assert len({tuple(ages(None)) for _ in range(5)}) > 1


@pytest.mark.filterwarnings("ignore:.*(unwrapped|infinity|symmetric)")
@pytest.mark.parametrize("options", [{}, {"interpolate": True, "observe_age": True, "scale": (0.5, 2)}])
def test_it_passes_check_env(gym, wrap, Counter, options):
    from gymnasium.utils.env_checker import check_env

    slow = BURSTY.scaled(3)
    for env in (gym.make("Pendulum-v1"), gym.make("CartPole-v1"), Counter()):
        check_env(wrap(env, observation=slow, action=slow, **options), skip_render_check=True)
    copied = pickle.loads(pickle.dumps(wrap(gym.make("CartPole-v1").unwrapped, action=BURSTY)))
    assert copied.reset()[1] == {"action_age": 0}


def test_it_trains_under_stable_baselines_3(wrap, extra):
    sb3 = extra("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    options = {"action": channel_of([0.02]), "observe_age": True, "scale": (0.8, 1)}
    envs = make_vec_env("CartPole-v1", 8, seed=0, wrapper_class=wrap, wrapper_kwargs=options)
    envs.env_method("randomise", scale=1)
    model = sb3.PPO("MultiInputPolicy", envs, n_steps=128, batch_size=256, learning_rate=1e-3, seed=0).learn(16_000)
    assert evaluate_policy(model, envs, 16)[0] > 60  # a random policy lasts about 20 steps
    assert envs.get_attr("lines")[0]["action"].age[0] in (0, 0.02)
    with pytest.raises(TruelagError, match="wrap each one"):
        wrap(envs, action=BURSTY)


def test_mistakes(gym, wrap, Counter):
    for make, message in (
        (lambda: wrap(Counter()), "nothing to delay"),
        (lambda: wrap(Counter(), observation={"imag": BURSTY}), "Did you mean 'image'"),
        (lambda: wrap(Counter(), action="action"), "takes one channel"),
        (lambda: wrap(Counter(), action={"a": BURSTY}), "has no keys"),
        (lambda: wrap(Counter(), action=BURSTY, dt=20), "dt is the seconds"),
        (lambda: wrap(Counter(), action=BURSTY, interpolation=True), "Did you mean 'interpolate'"),
        (lambda: wrap(gym.make("MountainCar-v0"), action=BURSTY), "Give ReplayTiming dt="),
        (lambda: wrap(Counter(), action=BURSTY).step([1, 2]), r"shape \(2,\)"),
    ):
        with pytest.raises(TruelagError, match=message):
            make()
