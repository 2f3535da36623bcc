"""Run a policy on a simulated robot, one step at a time: read the sensors, then act on what was read."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.evaluation.checkpoint.hook import Hook
from truelag.analysis.evaluation.checkpoint.networks import Network
from truelag.analysis.evaluation.checkpoint.observation import Observation
from truelag.analysis.evaluation.checkpoint.scene import Scene
from truelag.analysis.evaluation.checkpoint.sensors import Sensors, find_imu
from truelag.analysis.evaluation.checkpoint.setup import Setup
from truelag.analysis.evaluation.checkpoint.sources import INSTALL_REMEDY
from truelag.analysis.evaluation.checkpoint.terms import COMMAND_TERMS, IMU_TERMS, Inputs, build_term, kind_of
from truelag.core.errors import TruelagError, optional_import
from truelag.core.stream import Floats

with optional_import("mujoco", "Running a checkpoint", INSTALL_REMEDY):
    import mujoco

_CONFIG_REMEDY = "Give the configuration that the network was trained with, as --config."


class State(NamedTuple):
    """Hold a copy of what the robot's sensors reported at one moment."""

    qpos: Floats
    qvel: Floats
    sensors: dict[str, Floats]


class Robot:
    """Join a network, its set-up and a scene. The caller steps `model`, with ctrl set to what `act` returned.

    Attributes:
        model: an MjModel whose actuators are the PD loop. Its timestep divides `period_s`.
        start_qpos, start_ctrl: the default pose, standing on the floor, and the targets that hold it.
        base_body, base_qpos, base_dof: the floating base's body, and its addresses in qpos and qvel.
        joint_qpos, joint_dof, actuators: the addresses of the joints that the policy drives, in its order.
        command_ranges: the trained forward, sideways and turning speeds, shape (3, 2), if the export has them.
        takes_command: whether the observation depends on the velocity command.
        assumptions: sentences for the user, on what the files did not say.
    """

    def __init__(
        self, network: Network, setup: Setup, scene: Scene, hook: Hook, form: str, assumptions: list[str]
    ) -> None:
        self.model = model = scene.model
        self.period_s, self.command_ranges, self.assumptions = setup.period_s, setup.command_ranges, assumptions
        self.base_body = int(model.jnt_bodyid[scene.base_joint])
        self.base_qpos = int(model.jnt_qposadr[scene.base_joint])
        self.base_dof = int(model.jnt_dofadr[scene.base_joint])
        self._known_qpos = model.jnt_qposadr[scene.joints].astype(int)  # the policy may observe more than it drives
        self._known_dof = model.jnt_dofadr[scene.joints].astype(int)
        self.actuators = np.array(setup.actions.joints)
        self.joint_qpos, self.joint_dof = self._known_qpos[self.actuators], self._known_dof[self.actuators]
        self.start_qpos, self.start_ctrl = scene.start_qpos, setup.default_pose.copy()
        self.start_ctrl[self.actuators[setup.actions.is_velocity]] = 0

        self._network, self._setup, self._hook = network, setup, hook
        self._low, self._high = setup.actions.clip.T.copy()
        self._last_action, self._steps = np.zeros(len(self.actuators)), 0
        terms = [term for group in setup.groups.values() for term in group.terms]
        kinds = {kind_of(term) for term in terms if not hook.defines(term.name)}
        imu = find_imu(model, self.base_body, assumptions) if kinds.intersection(IMU_TERMS) else None
        self._sensors = Sensors(model, imu, hook.sensors)

        data = mujoco.MjData(model)
        data.qpos[:], data.ctrl[:] = self.start_qpos, self.start_ctrl
        standing = self.read(data)
        hook.reset()
        sample = self._inputs(standing, np.zeros(3))
        self._observations = [
            Observation(group, [build_term(term, setup, hook, assumptions) for term in group.terms], sample)
            for group in setup.groups.values()
        ]
        self.takes_command = bool(kinds.intersection(COMMAND_TERMS)) or self._depends_on_command(standing)
        memory = "recurrent" if self._try_network(standing) else "not recurrent"
        sizes = " + ".join(str(one.size) for one in self._observations)
        self.description = (
            f"{network.kind} with {form}: {len(self.actuators)} joints at {1 / self.period_s:.4g} Hz, "
            f"{sizes} inputs, {memory}"
        )
        self.reset()

    def reset(self) -> None:
        """Clear the history, the recurrent state, the last action and the gait clock."""
        self._last_action, self._steps = np.zeros(len(self.actuators)), 0
        self._hook.reset()
        self._network.reset()
        for observation in self._observations:
            observation.reset()

    def read(self, data: Any) -> State:
        """Return a copy of what the robot's sensors report now. It is right straight after `mj_step`."""
        return State(data.qpos.copy(), data.qvel.copy(), self._sensors.read(data))

    def act(self, state: State, command: Floats) -> Floats:
        """Run one policy step on a state, which may be old or repeated. Return a new array for ctrl.

        The state joins the history here, after any delay. The command, last action and gait clock are never delayed.
        """
        actions = self._setup.actions
        self._last_action = self._network(self._observe(state, command))
        self._steps += 1
        targets = self._last_action * actions.scale + actions.offset
        ctrl = self.start_ctrl.copy()
        ctrl[self.actuators] = np.minimum(np.maximum(targets, self._low), self._high)
        return ctrl

    def _observe(self, state: State, command: Floats) -> list[Floats]:
        now = self._inputs(state, command)
        return [observation(now) for observation in self._observations]

    def _inputs(self, state: State, command: Floats) -> Inputs:
        quaternion = state.qpos[self.base_qpos + 3 : self.base_qpos + 7].copy()
        # MuJoCo gives a base's linear velocity in the world's frame, and its angular velocity in its own.
        velocity = state.qvel[self.base_dof : self.base_dof + 6].copy()
        matrix = np.empty(9)
        mujoco.mju_quat2Mat(matrix, quaternion)
        return Inputs(
            base_quat=quaternion,
            base_ang_vel=velocity[3:],
            base_lin_vel=velocity[:3].dot(matrix.reshape(3, 3)),
            projected_gravity=-matrix[6:],
            joint_pos=state.qpos[self._known_qpos],
            joint_vel=state.qvel[self._known_dof],
            sensors=state.sensors,
            default_joint_pos=self._setup.default_pose,
            command=np.array(command, dtype=float),
            last_action=self._last_action,
            time_s=self._steps * self.period_s,
        )

    def _first_observation(self, state: State, command: Floats) -> list[Floats]:
        self.reset()
        return self._observe(state, command)

    def _depends_on_command(self, state: State) -> bool:
        """Return whether a hook's term passes the command on. Both commands move, which hides a gait clock's stop."""
        slow, fast = (np.concatenate(self._first_observation(state, np.full(3, speed))) for speed in (0.3, 0.6))
        return not np.array_equal(slow, fast)

    def _try_network(self, state: State) -> bool:
        """Check the network's sizes, and that a reset clears its state. Return whether it is recurrent."""
        where, network = self._setup.where, self._network
        for observation, size in zip(self._observations, network.bind(list(self._setup.groups))):
            if size not in (None, observation.size):
                raise TruelagError(
                    f"{where}: describes {observation.size} observations ({observation.layout}), "
                    f"but the network takes {size}. {_CONFIG_REMEDY}"
                )
        observations = self._first_observation(state, np.zeros(3))
        first, second = network(observations), network(observations)
        if len(first) != len(self.actuators):
            raise TruelagError(
                f"{where}: describes {len(self.actuators)} actions, but the network gives {len(first)}. "
                f"{_CONFIG_REMEDY}"
            )
        if not np.isfinite(first).all():
            raise TruelagError(f"{where}: the network's actions are not finite. Export an earlier checkpoint.")
        network.reset()
        if not np.allclose(network(observations), first, atol=1e-5):
            raise TruelagError(
                f"{where}: after a reset, the network gives other actions for the same observation. Export it without "
                "sampling noise, and with a method reset() if it is recurrent."
            )
        return not np.allclose(first, second, atol=1e-5)
