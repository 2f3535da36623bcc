"""Implement `truelag sweep`: find the delay that a policy tolerates."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import Jobs, Json, ProfilePath, Scheduler, select_channel
from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, format_share, parse_duration, parse_share

_DEFAULT_DELAYS = "0,10ms,20ms,30ms,40ms,50ms,60ms,70ms,80ms,100ms,150ms,250ms"


def sweep(
    profile: ProfilePath,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where results go, and are resumed.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Takes a profile and a seed, and says if it fell. Repeatable."),
    ] = None,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="The one to give the constant delays.")] = None,
    scales: Annotated[str, typer.Option(metavar="LIST", help="Factors for delays and stalls.")] = "0.5,1,1.5,2,3,5,8",
    delays: Annotated[str, typer.Option(metavar="LIST", help="Constant delays.")] = _DEFAULT_DELAYS,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="Calls at each level.")] = 48,
    threshold: Annotated[str, typer.Option(metavar="PERCENT", help="The share of falls that is too much.")] = "10%",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: Annotated[bool, typer.Option("--force", help="Begin again, in place of resuming.")] = False,
    as_json: Json = False,
) -> None:
    """Find how much delay a policy tolerates."""
    from truelag.analysis.evaluation.sweep import margin
    from truelag.analysis.evaluation.sweep.running import run_sweep
    from truelag.analysis.evaluation.sweep.trials import BUILT_IN, DELAY, SCALE, Trial
    from truelag.analysis.evaluation.workers import start_workers
    from truelag.analysis.report.sweep_plot import draw
    from truelag.cli.progress import count_progress
    from truelag.cli.terminal import print_json, print_status, print_table
    from truelag.core.files import printable, replace_file
    from truelag.core.profile import Profile
    from truelag.system.signals import stop_on_signals

    share = parse_share(threshold, "--threshold")
    swept = select_channel(Profile.load(profile), profile, channel, "action").name
    if not 0 < share < 1:
        raise TruelagError(f"--threshold must lie between 0% and 100%, not {threshold}.")
    levels = {
        DELAY: sorted(set(map(_parse_delay, delays.split(",")))),
        SCALE: sorted(set(map(_parse_scale, scales.split(",")))),
    }
    trials = [
        Trial(name, axis, level, seed)
        for seed in range(seeds)
        for name in dict.fromkeys(policy or [BUILT_IN])
        for axis in levels
        for level in levels[axis]
    ]
    with (
        stop_on_signals() as stop,
        _locked(output),
        start_workers(jobs, scheduler, stop) as workers,
        count_progress("trials") as show,
    ):
        results = run_sweep(trials, profile, swept, output, workers=workers, force=force, watch=show)
    curves, plot = margin.curves(results, share), output / "sweep.png"
    replace_file(plot, draw(curves, share))

    if as_json:
        policies = {
            name: {"delays": own[DELAY].to_json(), "scales": own[SCALE].to_json()} for name, own in curves.items()
        }
        print_json({"channel": swept, "threshold": share, "policies": policies, "plot": str(plot)})
    else:
        for axis, corner in ((DELAY, f"falls, {swept} delayed by"), (SCALE, "falls, the profile at")):
            cells = {
                name: {own[axis].format(point.level): margin.format_point(point) for point in own[axis].points}
                for name, own in curves.items()
            }
            print_table(cells, corner)
        print(f"To fall is to do so in {format_share(share)} of episodes or more.")
        print(*(printable(margin.verdict(name, own)) for name, own in curves.items()), sep="\n", flush=True)
    print_status(f"Wrote {plot}")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep a second sweep out of the folder. A folder that was made for this and stays empty is removed."""
    from truelag.core.files import lock_folder, wrap_os_errors

    is_new = not folder.exists()
    with contextlib.ExitStack() as stack:
        with wrap_os_errors(folder, "keep a sweep there", "Give -o another folder."):
            if is_new:
                folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_folder(folder, "another command is writing there. End that, or give -o another."))
        try:
            yield
        finally:
            if is_new:
                with contextlib.suppress(OSError):
                    folder.rmdir()


def _parse_delay(text: str) -> float:
    """Parse one of --delays into seconds. Only 0 needs no unit."""
    return 0.0 if text.strip() == "0" else parse_duration(text, "--delays") / SECOND


def _parse_scale(text: str) -> float:
    try:
        scale = float(text)
    except ValueError:
        scale = math.nan
    if not 0 <= scale <= 1000:
        raise TruelagError(f"--scales: {text!r} is not a factor from 0 to 1000. Write them like 0.5,1,2.")
    return scale
