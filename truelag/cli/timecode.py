"""Implement `truelag timecode`: show the time as QR codes, for a camera to film."""

import contextlib
from typing import Annotated

import typer

from truelag.cli.options import duration_ns
from truelag.core.errors import TruelagError
from truelag.core.units import MS, SECOND, count_of, format_duration, parse_duration
from truelag.wire.timecode import MAX_REFRESH_HZ, MAX_STEP_MS, MIN_REFRESH_HZ, MIN_STEP_MS

_STEP_HELP = "The time between codes. Shorten it for a fast screen, or lengthen it for a long exposure."
_REFRESH_HELP = "The screen's refresh rate, if the system reports none or a wrong one."


def timecode(
    step: Annotated[str, typer.Option(metavar="D", help=_STEP_HELP)] = "15ms",
    refresh: Annotated[
        float | None, typer.Option(metavar="HZ", min=MIN_REFRESH_HZ, max=MAX_REFRESH_HZ, help=_REFRESH_HELP)
    ] = None,
    screen: Annotated[int, typer.Option(metavar="N", min=1, help="Which screen to use, from 1.")] = 1,
    window: Annotated[bool, typer.Option("--window", help="Use a window, and not the whole screen.")] = False,
    duration: Annotated[str | None, typer.Option(metavar="D", help="Stop after this long.")] = None,
) -> None:
    """Show the time on a screen, for `probe video:` to read.

    Point the camera at the screen. Esc or Ctrl-C stops. The codes flicker.
    """
    from truelag.cli.terminal import print_status
    from truelag.probes.video.screen import Screen, show_codes
    from truelag.system.signals import stop_on_signals

    step_ms, rest_ns = divmod(parse_duration(step, "--step"), MS)
    if rest_ns or not MIN_STEP_MS <= step_ms <= MAX_STEP_MS:
        raise TruelagError(f"--step must be whole milliseconds, from {MIN_STEP_MS}ms to {MAX_STEP_MS}ms, not {step}.")
    limit_ns = None if duration is None else duration_ns(duration)
    refresh_hz = None if refresh is None else round(refresh)
    with stop_on_signals() as stop, contextlib.closing(Screen(screen - 1, refresh_hz, is_window=window)) as opened:
        rate = f"refreshes at {opened.refresh_hz} Hz"
        if opened.is_refresh_assumed:
            rate = f"reports no refresh rate, so {opened.refresh_hz} Hz is assumed (see --refresh)"
        print_status(f"Showing a new code every {step_ms} ms. The screen {rate}. Esc or Ctrl-C stops.")
        summary = show_codes(opened, step_ms, limit_ns, stop)
    late = f" {summary.late_codes:,} were over a step late, by up to {format_duration(summary.max_late_ns / SECOND)}."
    print(f"Showed {count_of(summary.codes, 'code')}.{late if summary.late_codes else ''}")
