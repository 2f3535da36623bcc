"""Stand in for Isaac Gym, which cannot be installed, with a world in which every joint and velocity is a counter."""

import torch


class Gym:
    """Hold the true state, and the tensors that show it only after a refresh.

    `log` has the root and joint states after each physics step. A reset overwrites an environment's earlier entries,
    because no message from before it may arrive.
    """

    def __init__(self, num_envs, joints):
        self.root, self.dof = torch.zeros(num_envs, 13), torch.zeros(num_envs, joints, 2)
        self.root[:, 6] = 1
        self.root_tensor, self.dof_tensor = self.root.clone(), self.dof.clone().view(-1, 2)
        self.log, self.forces, self._root_is_set = [(self.root.clone(), self.dof.clone())], [], False

    def simulate(self, sim):
        self.dof += 1
        self.root[:, 7:] += 1
        self.root[:, :3] += 0.003
        self.root[:, 3:6] += torch.tensor([0.002, -0.003, 0.01])
        self.root[:, 3:7] /= self.root[:, 3:7].norm(dim=1, keepdim=True)
        self.log.append((self.root.clone(), self.dof.clone()))
        self._root_is_set = False

    def ago(self, steps):
        """Return the root and joint states of so many physics steps ago."""
        return self.log[max(len(self.log) - 1 - steps, 0)]

    def refresh_dof_state_tensor(self, sim):
        self.dof_tensor[:] = self.dof.view(-1, 2)

    def refresh_actor_root_state_tensor(self, sim):
        assert not self._root_is_set, "On a GPU, this refresh would undo a push or a reset."
        self.root_tensor[:] = self.root

    def set_dof_actuation_force_tensor(self, sim, forces):
        self.forces.append(forces.clone())

    def set_actor_root_state_tensor(self, sim, root):
        self.root[:], self._root_is_set = root, True

    def set_actor_root_state_tensor_indexed(self, sim, root, ids, count):
        self._root_is_set = True
        for state in (self.root, *(logged for logged, _ in self.log)):
            state[ids.long()] = root[ids.long()]

    def set_dof_state_tensor_indexed(self, sim, dof, ids, count):
        for state in (self.dof, *(logged for _, logged in self.log)):
            state[ids.long()] = dof.view_as(state)[ids.long()]


def rotation(root):
    """Return the matrices that turn vectors from each base's frame to the world's."""
    x, y, z, w = root[:, 3:7].T
    rows = (
        (w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), w * w - x * x + y * y - z * z, 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z),
    )
    return torch.stack([torch.stack(row, 1) for row in rows], 1)


def base_sensors(root):
    """Return what the repositories derive from the root state, by the name of its attribute."""
    turn = rotation(root)
    angles = (turn[:, 2, 1].atan2(turn[:, 2, 2]), -turn[:, 2, 0].asin(), turn[:, 1, 0].atan2(turn[:, 0, 0]))
    return {
        "base_lin_vel": torch.einsum("nij,ni->nj", turn, root[:, 7:10]),
        "base_ang_vel": torch.einsum("nij,ni->nj", turn, root[:, 10:13]),
        "projected_gravity": -turn[:, 2],
        "base_euler_xyz": torch.stack(angles, 1),
    }
