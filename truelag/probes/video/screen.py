"""Show the row of time codes in a window."""

from __future__ import annotations

import os
import threading
import time
from typing import Callable, NamedTuple

from truelag.core.errors import TruelagError, optional_import
from truelag.core.units import MS, SECOND
from truelag.probes.video.codes import MODULES, draw_code, host_id
from truelag.probes.video.spec import INSTALL
from truelag.system.clocks import now_ns, wall_ns
from truelag.system.pacing import take_realtime_priority
from truelag.wire.timecode import CELLS, LATE_WRAP_MS, MAX_REFRESH_HZ, MIN_REFRESH_HZ, TOLERANCE_MS, Code

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
with optional_import("pygame-ce", "truelag timecode", INSTALL):
    import pygame

MARGIN = 3
"""The width of the white space around and between the codes, in squares."""
ROW_WIDTH = CELLS * (MODULES + MARGIN) + MARGIN

_USUAL_REFRESH_HZ = 60
_INVISIBLE_DRIVERS = ("offscreen", "dummy")
_WINDOW_SIZE = (10 * ROW_WIDTH, 400)


class Summary(NamedTuple):
    """Describe how punctually the codes were drawn."""

    codes: int
    late_codes: int  # those that were late by more than a step
    max_late_ns: int


class Screen:
    """Draw codes side by side across the middle of a window. They share its rows, and so the moment of its refresh."""

    def __init__(self, number: int, refresh_hz: int | None, *, is_window: bool) -> None:
        try:
            pygame.display.init()
            if pygame.display.get_driver() in _INVISIBLE_DRIVERS:
                raise pygame.error("no display was found")
            if number >= (count := pygame.display.get_num_displays()):
                raise TruelagError(f"--screen must be from 1 to {count}, the number of screens, not {number + 1}.")
            size, flags = (_WINDOW_SIZE, pygame.RESIZABLE) if is_window else ((0, 0), pygame.FULLSCREEN)
            pygame.display.set_mode(size, flags, display=number)
        except pygame.error as error:
            raise TruelagError(
                f"Cannot open a window: {error}. Run `truelag timecode` on a desktop, or over ssh set DISPLAY=:0."
            ) from None
        pygame.display.set_caption("truelag timecode")
        pygame.mouse.set_visible(False)
        reported_hz = pygame.display.get_current_refresh_rate()
        self.is_refresh_assumed = not refresh_hz and reported_hz < MIN_REFRESH_HZ
        self.refresh_hz = (
            _USUAL_REFRESH_HZ if self.is_refresh_assumed else refresh_hz or min(reported_hz, MAX_REFRESH_HZ)
        )
        self._surface = self._clear()

    def prepare(self, code: Code, cell: int) -> Callable[[], None]:
        """Draw a code out of sight, and return the function that shows it."""
        width, height = self._surface.get_size()
        square = max(min(width // ROW_WIDTH, height // (MODULES + 2 * MARGIN)), 1)
        left = (width - ROW_WIDTH * square) // 2 + (MARGIN + cell * (MODULES + MARGIN)) * square
        squares = pygame.surfarray.make_surface(draw_code(code).T[..., None].repeat(3, axis=2))
        picture = pygame.transform.scale_by(squares.convert(), square)
        area = self._surface.blit(picture, (left, (height - picture.get_height()) // 2))
        return lambda: pygame.display.update(area)

    def is_open(self) -> bool:
        """Handle the window's events, and return False once the user has closed it or pressed Esc or Q."""
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (
                event.type == pygame.KEYDOWN and event.key in (pygame.K_ESCAPE, pygame.K_q)
            ):
                return False
            if event.type in (pygame.WINDOWSIZECHANGED, pygame.WINDOWEXPOSED):
                self._surface = self._clear()
        return True

    def close(self) -> None:
        pygame.display.quit()

    def _clear(self) -> pygame.Surface:
        surface = pygame.display.get_surface()
        assert surface is not None
        surface.fill("white")
        pygame.display.flip()
        return surface


def show_codes(screen: Screen, step_ms: int, duration_ns: int | None, stop: threading.Event) -> Summary:
    """Replace the oldest code at each step, until the duration is over, `stop` is set or the window is closed.

    A code is prepared before its time, so that drawing it adds nothing to the delay. One that is shown late postpones
    all later codes, which state the total. A reader can therefore tell a stall of this program from one of the camera.
    """
    take_realtime_priority()
    code = Code(wall_ns() // MS + step_ms, step_ms, screen.refresh_hz, 0, host_id())
    began_ns, count, late_count, max_late_ms = now_ns(), 0, 0, 0
    while screen.is_open() and not stop.is_set() and now_ns() - began_ns < (duration_ns or 2**62):
        show = screen.prepare(code, count % CELLS)
        time.sleep(min(max(code.time_ms * MS - wall_ns(), 0), step_ms * MS) / SECOND)
        show()
        behind_ms = round(wall_ns() / MS) - code.time_ms
        late_ms = behind_ms - min(max(behind_ms, 0), TOLERANCE_MS)  # negative only if the clock was stepped back
        total_ms = (code.late_ms + abs(late_ms)) % LATE_WRAP_MS
        code = code._replace(time_ms=code.time_ms + late_ms + step_ms, late_ms=total_ms)
        count, late_count, max_late_ms = count + 1, late_count + (late_ms > step_ms), max(max_late_ms, late_ms)
    return Summary(count, late_count, max_late_ms * MS)
