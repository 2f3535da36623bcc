"""Cut the film of a fall to its last seconds, and turn it to the camera, for scripts/film.js."""

from __future__ import annotations

import numpy as np

from truelag.analysis.evaluation.outcome import Track
from truelag.analysis.evaluation.study import Film
from truelag.core.stream import Floats

_BEFORE_FALL_S = (5.0, 1.0, 0.08, 0.0)  # the film begins, the robot is still upright, it is toppling, and it is down
_UNITS = 250  # in the robot's size. Positions are whole numbers of these
_MAX_SIZES = 100  # a simulation that diverges throws bodies further than this
_VIEWS_RAD = (-np.pi / 4, -3 * np.pi / 4)  # from the screen's right to the robot's heading: it faces half towards us


def encode(film: Film) -> dict[str, object]:
    """Return both episodes on one clock, with the frame of the fall.

    The camera looks at the robot's front from one side, at 45 degrees, so that its limbs do not hide each other. It
    takes the side from which more of the fall is across the screen.
    """
    times_s = film.replay.times_s
    fell_s = film.replay.fell_s or times_s[-1]
    first, upright, toppling, fall = np.searchsorted(times_s, fell_s - np.array(_BEFORE_FALL_S))
    size_m = float(np.ptp(film.no_delay.positions[0], axis=0).max()) or 1.0
    calm, fallen = (_facing_x(track, upright, size_m)[first : len(times_s)] for track in (film.no_delay, film.replay))
    lean = _lean(fallen[upright - first], fallen[fall - first])
    view_rad = max(_VIEWS_RAD, key=lambda angle: abs(_turned(lean, angle)[0]))
    return {
        "times_s": np.round(times_s[first:], 3).tolist(),
        "fall": int(fall - first),
        "opening": int(toppling - first),
        "torso": _torso(film.no_delay),
        "parents": film.replay.parents.tolist(),
        "size": _UNITS,
        "metre": _UNITS / size_m,
        "tracks": [
            {"moves": _moves(_turned(points, view_rad)), "ages_s": np.round(ages_s[first : len(times_s)], 4).tolist()}
            for points, ages_s in ((calm, film.no_delay.ages_s), (fallen, film.replay.ages_s))
        ],
    }


def _facing_x(track: Track, frame: int, size_m: float) -> Floats:
    """Return positions in robot sizes above the ground, turned so that the robot faces along x in this frame.

    A robot faces along x at the start. Its heading later is the turn that best lays that pose over the later one.
    """
    points = np.nan_to_num(track.positions / size_m).clip(-_MAX_SIZES, _MAX_SIZES)
    start, later = ((pose - pose.mean(axis=0)) @ np.array([1, 1j, 0]) for pose in points[[0, frame]])
    return _turned(points - [0, 0, points[0, :, 2].min()], -float(np.angle(np.vdot(start, later))))


def _torso(track: Track) -> int | None:
    """Return the body that carries a humanoid's shoulders, so that a head can be drawn. Few models have one."""
    pose, parents = track.positions[0], track.parents
    forks = [body for body in range(1, len(pose)) if np.count_nonzero(parents == body) > 1]
    heights = {body: pose[parents == body, 2].mean() for body in forks}
    highest = max(heights, key=heights.__getitem__, default=None)
    is_upright = np.ptp(pose, axis=0).argmax() == 2
    return highest if is_upright and highest and heights[highest] > pose[0, 2] else None


def _lean(upright: Floats, fallen: Floats) -> Floats:
    """Return where a robot's vertical points after a fall, from the linear map that best fits the two poses."""
    before, after = (pose - pose.mean(axis=0) for pose in (upright, fallen))
    lean: Floats = np.linalg.lstsq(before, after, rcond=None)[0][2]
    return lean


def _turned(points: Floats, angle_rad: float) -> Floats:
    """Return points of shape (..., 3), turned about the vertical."""
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    turned: Floats = points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return turned


def _moves(points: Floats) -> list[list[list[int]]]:
    """Return each coordinate's change from frame to frame, which compresses well, in shape (bodies, 3, frames)."""
    moves: list[list[list[int]]] = np.diff(np.rint(points * _UNITS).astype(int).transpose(1, 2, 0), prepend=0).tolist()
    return moves
