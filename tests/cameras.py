"""Render what a camera sees of the time codes: exposure, refresh, rolling shutter, perspective, blur and noise."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from videos import START_MS

from truelag.probes.video.codes import MODULES, draw_code
from truelag.probes.video.screen import MARGIN, ROW_WIDTH
from truelag.wire.timecode import CELLS, Code

_GAMMA, _SUBSTEPS = 2.2, 16
_SCREEN_HEIGHT = ROW_WIDTH * 9 / 16  # in squares


class Camera(NamedTuple):
    size: tuple[int, int] = (640, 480)
    fill: float = 0.8  # the share of the image's width that the screen would span, seen head-on
    yaw_deg: float = 0
    roll_deg: float = 0
    exposure_ms: float = 8
    readout_ms: float = 0  # from the first row to the last
    blur_px: float = 0.5
    noise: float = 2  # in grey levels
    step_ms: int = 15
    refresh_hz: int = 60

    def frame(self, time_ms, seed=0):
        """Return the image whose central row is in mid-exposure at this time after `START_MS`."""
        seen, row, column, height = _rays(self)
        times_ms = time_ms + self.readout_ms * (np.nonzero(seen)[0] / self.size[1] - 0.5)
        cell, inside = np.divmod(column - MARGIN, MODULES + MARGIN)
        is_code = (row >= 0) & (row < MODULES) & (cell >= 0) & (cell < CELLS) & (inside < MODULES)
        row, cell, inside, times_ms, height = (one[is_code] for one in (row, cell, inside, times_ms, height))
        refresh_ms, light = 1000 / self.refresh_hz, 0
        for offset_ms in ((np.arange(_SUBSTEPS) + 0.5) / _SUBSTEPS - 0.5) * self.exposure_ms:
            scanned_ms = (np.floor((times_ms + offset_ms) / refresh_ms - height) + height) * refresh_ms
            newest = (scanned_ms // self.step_ms).astype(int)
            number = newest - (newest - cell) % CELLS
            first = number.min()
            pictures = np.array([self._picture(one) for one in range(first, number.max() + 1)])
            light = light + pictures[number - first, row, inside] / _SUBSTEPS
        image, screen = np.full(seen.shape, 0.08), np.ones(len(is_code))
        screen[is_code] = 0.02 + 0.98 * light
        image[seen] = screen
        grey = 235 * ndimage.gaussian_filter(image, self.blur_px) ** (1 / _GAMMA)
        return np.clip(np.random.default_rng(seed).normal(grey, self.noise), 0, 255).astype(np.uint8)

    def _picture(self, number):
        return _picture(Code(START_MS + number * self.step_ms, self.step_ms, self.refresh_hz, 0, 1))


@functools.lru_cache(64)
def _picture(code):
    return draw_code(code) > 0


@functools.lru_cache(4)
def _rays(camera):
    """Return which pixels see the screen, and for those the row and column of the square, and the screen's height."""
    (width, height), (yaw, roll) = camera.size, np.radians([camera.yaw_deg, camera.roll_deg])
    down, right = (np.mgrid[:height, :width] + 0.5 - np.array([height, width])[:, None, None] / 2) / width
    right, down = right * np.cos(roll) + down * np.sin(roll), down * np.cos(roll) - right * np.sin(roll)
    distance = ROW_WIDTH / camera.fill  # with a focal length of the image's width
    x = right * distance / (np.cos(yaw) - right * np.sin(yaw))
    y = down * (distance + x * np.sin(yaw))
    seen = (np.abs(x) < ROW_WIDTH / 2) & (np.abs(y) < _SCREEN_HEIGHT / 2)
    row, column = np.floor(y[seen] + MODULES / 2).astype(int), np.floor(x[seen] + ROW_WIDTH / 2).astype(int)
    return seen, row, column, y[seen] / _SCREEN_HEIGHT + 0.5
