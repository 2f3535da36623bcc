"""Check the legged_gym mixin on stand-ins for the repositories. test_legged_gym.py runs this script on Python 3.8."""

import copy
import math
import sys
import warnings
from contextlib import contextmanager

import in_legged_gym_tasks as tasks
import torch
from in_legged_gym_sim import base_sensors
from in_legged_gym_tasks import Anymal, G1Robot, LeggedRobot, XBotLFreeEnv

from truelag import Profile, TruelagError
from truelag.injectors.legged_gym import ReplayTimingMixin

QUADRUPED, G1, XBOT = [*range(9), *range(12, 36)], [*range(6), *range(9, 33)], [*range(5, 29), *range(41, 47)]
LAYOUTS = [
    (LeggedRobot, tasks.GO2RoughCfg, QUADRUPED),
    (Anymal, tasks.A1RoughCfg, [*QUADRUPED, *range(48, 235)]),
    (G1Robot, tasks.G1RoughCfg, G1),
    (G1Robot, tasks.H1RoughCfg, [*range(6), *range(9, 29)]),
    (XBotLFreeEnv, tasks.XBotLCfg, [4 * 47 + column for column in XBOT]),
]
ENDINGS = [[], [], [], [1], [], [1, 3], [], [0], [], [], [], []]


def make(robot, config, delays=None, noise=False, domain_rand=None, **timing):
    """Return an environment whose observations take `delays` seconds, one for each policy step, or a plain one."""
    cfg = config()
    cfg.noise.add_noise = noise
    vars(cfg.domain_rand).update({"action_delay": 0} if domain_rand is None else domain_rand)
    if delays is None:
        return robot(cfg)
    profile = Profile.from_delays({"observation": delays}, period=cfg.sim.dt * cfg.control.decimation)
    cfg.timing = type("timing", (), {"profile": profile, "observation": "observation", **timing})
    return type("Delayed", (ReplayTimingMixin, robot), {})(cfg)


def steps(env, endings=([],) * 9):
    """Reset the environment, and yield it after each step."""
    torch.manual_seed(0)
    env.reset()
    yield env
    for count, env.ending in enumerate(endings):
        env.step(torch.full_like(env.actions, count))
        yield env


def record(env, name="obs_buf", **options):
    return torch.stack([getattr(env, name).clone() for env in steps(env, **options)])


def delayed_columns(robot, config, **timing):
    """Return the columns that a delay of two policy steps changes, after checking that it delays them by two."""
    plain = make(robot, config)
    fresh, seen = (
        record(plain),
        record(make(robot, config, [2 * plain.cfg.sim.dt * plain.cfg.control.decimation], **timing)),
    )
    changed = (fresh != seen).flatten(0, 1).any(0).nonzero().flatten().tolist()
    assert torch.allclose(seen[-1][:, changed], fresh[-3][:, changed], atol=1e-3)
    return changed


@contextmanager
def refused(*phrases):
    message = "no error"
    try:
        yield
    except TruelagError as error:
        message = str(error)
    assert all(phrase in message for phrase in phrases), message


@contextmanager
def warned(*phrases):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    assert len(caught) == 1, caught
    assert all(phrase in str(caught[0].message) for phrase in phrases), caught[0].message


def check_the_columns_are_found():
    for physics_step in (False, True):
        for robot, config, columns in LAYOUTS[:-1]:
            assert delayed_columns(robot, config, physics_step=physics_step) == columns
        stacked = [47 * frame + column for frame in range(5) for column in XBOT]
        assert delayed_columns(XBotLFreeEnv, tasks.XBotLCfg, physics_step=physics_step) == stacked
        assert delayed_columns(XBotLFreeEnv, tasks.XBotLCfg, physics_step=physics_step, columns=XBOT) == stacked
        assert delayed_columns(Anymal, tasks.A1RoughCfg, physics_step=physics_step, columns=QUADRUPED) == QUADRUPED


def check_a_fork_that_keeps_the_name_and_width():
    fork = type("G1Robot", (G1Robot,), {"frame": lambda self: G1Robot.frame(self).flip(1)})
    assert delayed_columns(fork, tasks.G1RoughCfg) == sorted(46 - column for column in G1)
    with refused("columns = [*range(14, 38), *range(41, 47)]"):
        make(fork, tasks.G1RoughCfg, [0.04], columns=G1).reset()


def check_wrong_columns():
    right = "columns = [*range(6), *range(9, 33)]"
    with refused(
        "delays [*range(6, 9), *range(33, 36)] (self.actions, self.commands)", "leaves [*range(9, 12)]", right
    ):
        make(G1Robot, tasks.G1RoughCfg, [0.04], columns=QUADRUPED).reset()
    with warned("leaves [31, 32] (self.dof_vel) without delay", right):
        assert delayed_columns(G1Robot, tasks.G1RoughCfg, columns=G1[:-2]) == G1[:-2]
    with warned("delays [45, 46] (self.phase)", right):
        assert delayed_columns(G1Robot, tasks.G1RoughCfg, columns=[*G1, 45, 46]) == [*G1, 45, 46]
    with refused("self.episode_length_buf", "columns = [*range(5, 29), *range(41, 47)]"):
        make(XBotLFreeEnv, tasks.XBotLCfg, [0.04], columns=G1)
    with warned("leaves [*range(6)] (self.base_ang_vel, self.projected_gravity) without delay", right):
        assert delayed_columns(G1Robot, tasks.G1RoughCfg, columns=slice(9, 33)) == G1[6:]


def check_a_sensor_of_a_forks_own():
    class Touching(G1Robot):
        def frame(self):
            return torch.cat((super().frame()[:, :45], (self.foot_force > 1).float()), 1)

        def _post_physics_step_callback(self):
            self.foot_force = 2.0 * (self.dof_vel[:, :2] % 12 == 0)
            super()._post_physics_step_callback()

    with refused("whether columns [45, 46]", "self.foot_force", "columns = [*range(6), *range(9, 33)]"):
        make(Touching, tasks.G1RoughCfg, [0.04]).reset()
    assert delayed_columns(Touching, tasks.G1RoughCfg, columns=[*G1, 45, 46]) == [*G1, 45, 46]
    with refused("cannot sample self.foot_force"):
        make(Touching, tasks.G1RoughCfg, [0.04], columns=[*G1, 45, 46], physics_step=True).reset()


def check_a_column_that_cannot_be_traced():
    outside = torch.zeros(5, 2)
    fork = type("Fork", (G1Robot,), {"frame": lambda self: torch.cat((G1Robot.frame(self)[:, :45], outside), 1)})
    with warned("Columns [45, 46]", "are not delayed", "columns = [*range(6), *range(9, 33)]"):
        assert delayed_columns(fork, tasks.G1RoughCfg) == G1
    assert delayed_columns(fork, tasks.G1RoughCfg, columns=G1) == G1


def check_a_column_of_both_robot_and_command():
    class Tracking(G1Robot):
        def frame(self):
            return torch.cat((super().frame()[:, :45], self.commands[:, :2] - self.base_lin_vel[:, :2]), 1)

    with refused("whether columns [45, 46]", "self.base_lin_vel, self.commands"):
        make(Tracking, tasks.G1RoughCfg, [0.04]).reset()


def check_noise_comes_after_the_delay():
    """Each step has the noise that it has without delay: none is blended, and none is held."""
    for robot, config, _ in LAYOUTS:
        noise = record(make(robot, config, noise=True), endings=ENDINGS) - record(make(robot, config), endings=ENDINGS)
        assert noise[-1].std() > 0.4
        for timing in ({"interpolate": True}, {"physics_step": True}):
            delays, timing = [0.015, 0.015, math.nan, math.nan], {**timing, "start": 0}
            noisy, quiet = (record(make(robot, config, delays, on, **timing), endings=ENDINGS) for on in (True, False))
            assert torch.allclose(noisy - quiet, noise, atol=1e-3)


def check_no_delay_changes_nothing():
    for robot, config, _ in LAYOUTS:
        plain = record(make(robot, config, noise=True), endings=ENDINGS)
        for physics_step in (False, True):
            assert torch.equal(
                record(make(robot, config, [0], True, physics_step=physics_step), endings=ENDINGS), plain
            )


def check_only_the_policy_sees_the_delay():
    for robot, config, _ in LAYOUTS[2:]:
        for name in ("privileged_obs_buf", "rew_buf", "dof_state", "root_states", "base_ang_vel", "projected_gravity"):
            plain = record(make(robot, config), name, endings=ENDINGS)
            for physics_step in (False, True):
                env = make(robot, config, [0.04], physics_step=physics_step)
                assert torch.equal(record(env, name, endings=ENDINGS), plain), name


class NewestFirst(XBotLFreeEnv):
    """Keep the history in obs_buf itself, as HIMLoco does."""

    def compute_observations(self):
        self.obs_buf = torch.cat((self.noisy(self.frame()), self.obs_buf[:, :-47]), 1)


class InOneTensor(XBotLFreeEnv):
    """Shift the history in place, in a tensor of shape (num_envs, frames, 47)."""

    def _init_buffers(self):
        super()._init_buffers()
        self.frames = torch.zeros(self.num_envs, 5, 47)

    def compute_observations(self):
        self.frames[:, :-1], self.frames[:, -1] = self.frames[:, 1:].clone(), self.noisy(self.frame())
        self.obs_buf = self.frames.flatten(1)


def messages(env, physics_steps=10):
    """Return the number of the policy step at which each frame of the first environment's joint velocity was read."""
    return (env.obs_buf[0].view(5, 47)[:, 17] * 16 / physics_steps).round().tolist()


def check_the_history_holds_what_was_received():
    delays = [0] * 10 + [math.nan] * 5 + [0] * 9
    unlabelled = tasks.config("Cfg", 0.001, 10, num_observations=5 * 47)  # no frame_stack says where a frame ends
    for robot, order in ((XBotLFreeEnv, 1), (InOneTensor, 1), (NewestFirst, -1)):
        env = make(robot, tasks.XBotLCfg, delays, start=0)
        for _ in range(15):
            env.step(env.actions)
        assert messages(env)[::order] == [9, 9, 9, 9, 15], messages(env)
        assert env.obs_buf[0].view(5, 47)[:, 2].tolist()[::order] == [-11, -12, -13, -14, -15]  # the command

    class Unlabelled(LeggedRobot):
        frame, compute_observations = XBotLFreeEnv.frame, NewestFirst.compute_observations

    every_frame = [47 * frame + column for frame in range(5) for column in XBOT]
    for timing in ({}, {"columns": every_frame}):
        assert delayed_columns(Unlabelled, unlabelled, **timing) == every_frame


def check_a_reset_clears_the_history():
    env = make(XBotLFreeEnv, tasks.XBotLCfg, [0.02])
    *_, env = steps(env, [[]] * 8 + [[0]])
    assert not env.obs_buf[0, : 4 * 47].any()
    assert env.obs_buf[1, : 4 * 47].any()
    env.ending = []
    for _ in range(4):
        env.step(env.actions)
    assert messages(env) == [0, 0, 0, 1, 2]


def check_what_cannot_come_after_the_delay():
    class Filtering(G1Robot):
        smooth = 0

        def compute_observations(self):
            self.smooth = (self.smooth + self.frame()) / 2
            self.obs_buf = self.smooth * 2

    class AlwaysNoisy(G1Robot):
        def noisy(self, frame):
            return frame + torch.rand_like(frame) / 1e4

    class Sharing(XBotLFreeEnv):
        def compute_observations(self):
            super().compute_observations()
            self.privileged_obs_buf = self.obs_buf

    with refused("keeps earlier observations", "cfg.timing.columns"):
        make(Filtering, tasks.G1RoughCfg, [0.04]).reset()
    with refused("adds noise even when add_noise is off"):
        make(AlwaysNoisy, tasks.G1RoughCfg, [0.04]).reset()
    with refused("gives the critic the policy's own history"):
        make(Sharing, tasks.XBotLCfg, [0.04])
    for robot in (Filtering, AlwaysNoisy):
        with warned("finished obs_buf are delayed instead"):
            assert delayed_columns(robot, tasks.G1RoughCfg, columns=G1) == G1


def true_frame(env, ago):
    """Return the frame of the state that the simulator logged so many physics steps ago."""
    root, dof = env.gym.ago(ago)
    past = copy.copy(env)
    vars(past).update(base_sensors(root), root_states=root, dof_pos=dof[..., 0], dof_vel=dof[..., 1])
    past.measured_heights = tasks.ground(root[:, :1], root[:, 3:7])
    return past.frame()


def check_physics_steps_with_a_counter():
    for delay, ago in ((0.002, 1), (0.005, 1), (0.0051, 2), (0.015, 3), (0.035, 7)):
        env = make(G1Robot, tasks.G1RoughCfg, [delay], physics_step=True, interpolate=True)
        for _ in steps(env, ENDINGS):
            elapsed = 4 * env.episode_length_buf  # the joints' velocities count the physics steps since a reset
            assert (env.obs_buf[:, 21] * 16).tolist() == (elapsed - ago).clamp(min=0).tolist()
            assert torch.allclose(env.age("observation")[:, 0], elapsed.clamp(max=ago) * 0.005)


def check_physics_steps_give_true_states_across_pushes_and_resets():
    for robot, config, _ in LAYOUTS:
        for ago in (1, 4, 13):
            env = make(robot, config, [ago * config.sim.dt], physics_step=True)
            for _ in steps(env, ENDINGS):
                truth = true_frame(env, ago)[~env.reset_buf]
                assert torch.allclose(env.obs_buf[~env.reset_buf, -truth.shape[1] :], truth, atol=1e-3)


def check_physics_steps_refuse_another_imu():
    class TorsoImu(G1Robot):
        def _post_physics_step_callback(self):
            self.base_ang_vel += self.dof_vel[:, :3]
            super()._post_physics_step_callback()

    with refused("cannot sample self.base_ang_vel"):
        make(TorsoImu, tasks.G1RoughCfg, [0.005], physics_step=True).reset()


def check_the_repositorys_own_delay():
    for domain_rand, remedy in (
        ({"action_delay": 0.5}, "set domain_rand.action_delay = 0."),
        ({"action_delay": True}, "set domain_rand.action_delay = False."),
        ({"delay": True}, "domain_rand.delay = False"),
        ({"randomize_lag_timesteps": True, "lag_timesteps": 6}, "set domain_rand.randomize_lag_timesteps = False."),
        ({"add_lag": False, "add_imu_lag": True, "randomize_lag_timesteps": True}, "off, set domain_rand.add_imu_lag"),
        ({"dynamic_randomization": 0.02}, "remove the random blend"),
    ):
        with warned("own delay is on", remedy):
            make(G1Robot, tasks.G1RoughCfg, [0.04], domain_rand=domain_rand)
    make(
        G1Robot, tasks.G1RoughCfg, [0.04], domain_rand={"add_lag": False, "randomize_lag_timesteps": True, "flag": True}
    )


def check_mistakes_in_the_configuration():
    with refused("`physics_step`, which needs observation"):
        make(G1Robot, tasks.G1RoughCfg, [0.04], action="observation", observation=None, physics_step=True)
    with refused("Did you mean 'physics_step'"):
        make(G1Robot, tasks.G1RoughCfg, [0.04], physics_steps=True)
    env = make(G1Robot, tasks.G1RoughCfg, [0.04], physics_step=True)
    type(env).post_physics_step = G1Robot.post_physics_step
    with refused("bypasses"):
        env.reset()


def check_the_code_that_export_recommends():
    cfg = tasks.G1RoughCfg()
    cfg.noise.add_noise = False
    exec(sys.argv[1], vars(cfg))
    assert cfg.timing.focus > 0
    low, high = cfg.timing.offset
    *_, env = steps(type("Delayed", (cfg.ReplayTimingMixin, G1Robot), {})(cfg))
    added = (env.dof_vel - env.obs_buf[:, 21:33] * 16) * 0.005 - 0.04
    assert (env.obs_buf[:, 6:9] == -10).all()  # the command
    assert low - 1e-4 <= added.min() < added.max() <= high + 0.005
    assert 0.012 + low <= env.age("action").min() <= 0.012 + high + 0.02


if __name__ == "__main__":
    warnings.simplefilter("error")
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("All is well on", *sys.version_info[:2])
