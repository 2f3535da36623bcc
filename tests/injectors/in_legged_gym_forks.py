"""Check the legged_gym mixin on the habits of forks. test_legged_gym.py runs this script on Python 3.8.

Each environment is a G1, whose first joint's velocity counts physics steps in column 21.
"""

import sys
import warnings
from collections import deque

import in_legged_gym_tasks as tasks
import numpy as np
import torch
from in_legged_gym import ENDINGS, G1, delayed_columns, make, record, refused, steps, warned
from in_legged_gym_tasks import G1Robot, G1RoughCfg

BOTH_MODES = ({}, {"physics_step": True})


def last(robot, delays=(0.04,), **options):
    """Return the environment after ten policy steps, when the count is 40 and a delay of 40 ms makes it 32."""
    *_, env = steps(make(robot, G1RoughCfg, list(delays), **options))
    return env


def counts(values):
    return (16 * values).round().tolist()


def observing(columns, **tensors):
    """Return a fork that observes two `columns(env)` in place of the phase, and sets `tensors` at each step."""

    class Fork(G1Robot):
        def _post_physics_step_callback(self):
            super()._post_physics_step_callback()
            vars(self).update({name: value(self) for name, value in tensors.items()})

        def frame(self):
            return torch.cat((super().frame()[:, :45], columns(self)), 1)

    return Fork


def check_torques_that_bypass_the_argument():
    class Ignoring(G1Robot):
        def _compute_torques(self, actions):
            return self.actions

    class Mixing(G1Robot):
        def step(self, actions):
            self.last_actions = self.actions
            return super().step(actions)

        def _compute_torques(self, actions):
            return (actions + self.last_actions) / 2

    class Remembering(G1Robot):
        def _compute_torques(self, actions):
            before, self.last_actions = getattr(self, "last_actions", actions), actions
            return before

    class Saturating(G1Robot):
        def _compute_torques(self, actions):
            return (actions * (-actions.square()).exp()).flatten()  # as an actuator network does

    last(Saturating, action="observation")
    with warned("ignores its argument"):
        last(Ignoring, action="observation")
    with warned("reads self.last_actions"):
        last(Mixing, action="observation")
    forces = torch.cat(last(Remembering, action="observation").gym.forces)[::5, 0]
    assert int(forces.nonzero()[0]) == 8 + 8 + 1  # two steps of no action, the delay, and its own


class Appending(G1Robot):
    """Follow the frame with a history of the joints' velocities and two contact flags, refilled after a reset."""

    def _init_buffers(self):
        super()._init_buffers()
        self.past = torch.zeros(self.num_envs, 3, 14)

    def _post_physics_step_callback(self):
        super()._post_physics_step_callback()
        self.contact_filt = self.dof_vel[:, :1] % torch.tensor([8, 12]) == 4

    def compute_observations(self):
        frame = self.noisy(torch.cat((self.frame()[:, :45], self.contact_filt), 1))
        self.obs_buf = torch.cat((frame, self.past.flatten(1)), 1)
        part = torch.cat((frame[:, 21:33], frame[:, 45:]), 1)[:, None]
        shifted = torch.cat((self.past[:, 1:], part), 1)
        self.past = torch.where(self.episode_length_buf[:, None, None] <= 1, part, shifted)


def check_a_history_of_some_columns_that_is_refilled():
    for num_envs in (1, 5):
        config = tasks.config("Cfg", num_envs=num_envs, num_observations=47 + 3 * 14)
        for timing in ({}, {"columns": [*G1, 45, 46]}):
            for env in steps(make(Appending, config, [0.04], noise=True, **timing), [[]] * 4 + [[0]] + [[]] * 5):
                part = torch.cat((env.obs_buf[0, 21:33], env.obs_buf[0, 45:47]))
                frames = 3 if env.episode_length_buf[0] <= 1 else 1
                assert torch.allclose(env.past[0, -frames:], part, atol=1e-5)
        assert counts(record(make(Appending, config, [0.04], **timing))[-1, 0, 47::14]) == [20, 24, 28]


def check_a_refilled_history_in_obs_buf():
    class Refilling(tasks.XBotLFreeEnv):
        def compute_observations(self):
            frame = self.frame()
            self.obs_history.append(frame)
            for older in self.obs_history:
                older[self.episode_length_buf <= 1] = frame[self.episode_length_buf <= 1]
            self.obs_buf = torch.cat([*self.obs_history], 1)

    for timing in BOTH_MODES:
        for env in steps(make(Refilling, tasks.XBotLCfg, [0.02], **timing), ENDINGS):
            sent = (env.episode_length_buf[:, None] - 2 + torch.arange(-4, 1)).clamp(min=0)
            if env.episode_length_buf[1] < env.common_step_counter:
                assert counts(env.obs_buf[1, 17::47]) == (10 * sent[1]).tolist()


def check_the_fallback_names_the_history_that_it_leaves():
    class Scaling(G1Robot):
        past = torch.zeros(5, 2)

        def compute_observations(self):
            self.obs_buf = torch.cat((self.frame()[:, :45], self.past), 1)
            self.past = torch.cat((self.past[:, 1:], 2 * self.obs_buf[:, 21:22]), 1)

    with warned("finished obs_buf are delayed instead", "Columns [45, 46] hold their history"):
        last(Scaling, columns=G1)
    with warned("finished obs_buf are delayed instead"):
        assert counts(last(Scaling, columns=[*G1, 45, 46]).obs_buf[0, [21, 45, 46]]) == [32, 48, 56]


class Estimating(G1Robot):
    """Keep a history without commands or noise for an estimator, and the present frame for a teacher."""

    def _init_buffers(self):
        super()._init_buffers()
        self.recent, self.extras = deque([torch.zeros(self.num_envs, 44)] * 3, 3), {}

    def compute_observations(self):
        super().compute_observations()
        self.teacher_obs_buf = frame = self.frame()
        self.recent.append(torch.cat((frame[:, :6], frame[:, 9:]), 1))
        self.extras["features"] = torch.cat([*self.recent], 1)


def check_inputs_outside_obs_buf():
    with warned("also_delay = ['extras.features', 'recent', 'teacher_obs_buf']", "never_delay"):
        last(Estimating)
    for timing in BOTH_MODES:
        names = {"also_delay": ["extras.features", "recent"], "never_delay": ["teacher_obs_buf"]}
        env = last(Estimating, noise=True, **names, **timing)
        assert (16 * env.extras["features"][0, 18::44]).tolist() == [24, 28, 32]
        assert 16 * env.teacher_obs_buf[0, 21] == 40
    with refused("also_delay has self.recnet", "self.recent"):
        last(Estimating, also_delay=["recnet"])
    with refused("also_delay must be a list"):
        last(Estimating, also_delay="recent")


def check_inputs_that_cannot_be_rewritten():
    class Encoding(G1Robot):
        def compute_observations(self):
            super().compute_observations()
            self.latent = self.obs_buf.tanh()

    class Circling(G1Robot):
        ring = torch.zeros(5, 3, 47)

        def compute_observations(self):
            super().compute_observations()
            self.ring = self.ring.clone()
            self.ring[:, self.common_step_counter % 3] = self.obs_buf

    with warned("computed from the robot's state are in self.latent"):
        last(Encoding)
    with warned("self.ring is not delayed at every step"):
        last(Circling, also_delay=["ring"])


def check_unknown_tensors_beside_known_ones():
    hand = {"hand": lambda env: env.root_states[:, :2] + 0.3}
    relative = observing(lambda env: env.hand - env.root_states[:, :2], **hand)
    with refused("cannot sample self.hand"):
        last(relative, physics_step=True)
    assert torch.allclose(last(relative).obs_buf[:, 45:], torch.tensor(0.3))
    for fork, name in (
        (observing(lambda env: env.hand - env.commands[:, :2], **hand), "self.hand"),
        (observing(lambda env: env.action_error, action_error=lambda env: env.dof_vel[:, :2] + 1), "self.action_error"),
    ):
        with refused("whether columns [45, 46]", name):
            last(fork)

    bias = {"bias": lambda env: torch.full((5, 2), float(env.common_step_counter // 4))}  # drawn anew at times
    env = last(observing(lambda env: env.dof_vel[:, :2] + env.bias, **bias), physics_step=True)
    assert env.obs_buf[0, 45] == 32 + 2
    target = {"target": lambda env: env.commands[:, :2] * 2}
    env = last(
        observing(lambda env: env.dof_vel[:, :2] - env.target, **target), physics_step=True, never_delay=["target"]
    )
    assert env.obs_buf[0, 45] == 32 + 20


def check_inputs_that_are_edited_in_place():
    class Wheeled(tasks.XBotLFreeEnv):
        def compute_observations(self):
            self.dof_pos[:, 3] = 0
            super().compute_observations()

    with warned("Columns [8] of obs_buf follow none"):
        assert {5 + 47 * frame for frame in range(5)} < set(delayed_columns(Wheeled, tasks.XBotLCfg))
    with refused("whether columns [45, 46]", "self.force"):
        last(observing(lambda env: env.force.clip_(0, 99), force=lambda env: env.dof_vel[:, :2].clone()))


def check_helper_objects_see_each_step_once():
    class Log:
        def __init__(self, env):
            self.env, self.calls, self.sums = env, np.zeros(1), {"speed": torch.zeros(())}

    class Counting(G1Robot):
        def _init_buffers(self):
            super()._init_buffers()
            self.log, self.norm = Log(self), torch.nn.Sequential(torch.nn.BatchNorm1d(47))

        def compute_observations(self):
            super().compute_observations()
            self.norm(self.obs_buf)
            self.log.calls += 1
            self.log.sums["speed"].data += self.log.env.dof_vel.sum()

    *_, plain = steps(make(Counting, G1RoughCfg))
    for timing in BOTH_MODES:
        env = last(Counting, columns=G1, **timing)
        assert (env.log.calls, env.log.sums) == (10, plain.log.sums)
        assert torch.equal(env.norm[0].running_var, plain.norm[0].running_var)


def check_the_critic_reads_this_steps_age():
    class Aware(G1Robot):
        def compute_observations(self):
            super().compute_observations()
            self.privileged_obs_buf = self.age("observation")

    for timing in BOTH_MODES:
        for env in steps(make(Aware, G1RoughCfg, [0, 0, 0.06, 0.06, 0.06, 0], start=0, **timing)):
            age = (env.dof_vel[:, :1] - 16 * env.obs_buf[:, 21:22]) * 0.005
            assert torch.allclose(env.privileged_obs_buf, age)


def check_columns_that_include_the_hosts():
    with warned("delays [*range(6, 9), *range(33, 47)] (self.actions, self.commands, self.phase)"):
        assert delayed_columns(G1Robot, G1RoughCfg, columns=slice(None)) == [*range(47)]
    with warned("delays [*range(5), *range(29, 41)]"):
        timing = {"columns": slice(None), "never_delay": ["command_input"]}
        assert delayed_columns(tasks.XBotLFreeEnv, tasks.XBotLCfg, **timing) == [*range(5 * 47)]


def check_code_that_raises_on_a_disturbed_state():
    table = torch.arange(100.0)
    lookup = observing(lambda env: table[(150 * env.root_states[:, :2] + 30).long()])
    assert delayed_columns(lookup, G1RoughCfg) == [*G1, 45, 46]

    class Strict(G1Robot):
        def compute_observations(self):
            assert torch.allclose(self.base_quat.norm(dim=1), torch.tensor(1.0)), "not a rotation"
            super().compute_observations()

    with refused("raised AssertionError('not a rotation')", "cfg.timing.columns"):
        last(Strict)
    with warned("not a rotation", "finished obs_buf are delayed instead"):
        assert delayed_columns(Strict, G1RoughCfg, columns=G1) == G1


def check_roll_and_pitch_at_the_physics_step():
    angles = {
        "roll": lambda env: env.base_euler_xyz[:, 0].clone(),
        "pitch": lambda env: env.base_euler_xyz[:, 1].clone(),
    }
    fork = observing(lambda env: torch.stack((env.roll, env.pitch), 1), **angles)
    assert delayed_columns(fork, G1RoughCfg, physics_step=True) == [*G1, 45, 46]


def check_a_switch_hides_only_its_own_qualifier():
    switches = {"add_lag": False, "randomize_lag_timesteps": True, "randomize_obs_latency": True}
    with warned("off, set domain_rand.randomize_obs_latency = False."):
        make(G1Robot, G1RoughCfg, [0.04], domain_rand=switches)


if __name__ == "__main__":
    warnings.simplefilter("error")
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("All is well on", *sys.version_info[:2])
