"""Implement `truelag sweep`: find the delay that a policy tolerates."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.options import Jobs, Json, ProfilePath, Scheduler, select_channel
from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, format_duration, format_share, parse_duration, parse_share

if TYPE_CHECKING:
    from truelag.analysis.evaluation.sweep.margin import Curve

_ESTIMATE_AFTER_S, _LONG_S = 5, 60
_DEFAULT_DELAYS = "0,10ms,20ms,30ms,40ms,50ms,60ms,70ms,80ms,100ms,150ms,250ms"


def sweep(
    profile: ProfilePath,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where results go, and are resumed.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE:FUNCTION", help="Takes a profile and a seed; returns falls or metrics. Repeatable."
        ),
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
    from truelag.analysis.evaluation.sweep import margin, wording
    from truelag.analysis.evaluation.sweep.results import BUILT_IN, DELAY, SCALE, Trial
    from truelag.analysis.evaluation.sweep.running import run_sweep
    from truelag.analysis.evaluation.sweep.trials import Task
    from truelag.analysis.evaluation.workers import start_workers
    from truelag.analysis.report.sweep_plot import draw
    from truelag.cli.terminal import print_json, print_status
    from truelag.core.files import replace_file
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
    tasks = [Task(name, profile, swept) for name in dict.fromkeys(policy or [BUILT_IN])]
    trials = [
        Trial(task.policy, axis, level, seed)
        for seed in range(seeds)
        for task in tasks
        for axis in levels
        for level in levels[axis]
    ]
    with (
        stop_on_signals() as stop,
        _locked(output),
        start_workers(jobs, scheduler, stop) as workers,
        _progress(len(trials) // seeds) as show,
    ):
        results = run_sweep(tasks, trials, output, workers=workers, force=force, watch=show)
    curves, plot = margin.curves(results, share), output / "sweep.png"
    replace_file(plot, draw(curves, share))

    cautions = [caution for name, own in curves.items() for caution in wording.cautions(name, own)]
    if as_json:
        policies = {
            name: {"delays": own[DELAY].to_json(), "scales": own[SCALE].to_json()} for name, own in curves.items()
        }
        added = {"seeds": seeds, "cautions": cautions}
        print_json({"channel": swept, "threshold": share, "policies": policies, "plot": str(plot), **added})
    else:
        _print_curves(curves, swept, share, cautions)
    print_status(f"Wrote {plot}")


def _print_curves(
    curves: Mapping[str, Mapping[str, "Curve"]], channel: str, threshold: float, cautions: list[str]
) -> None:
    """Print a table for each metric and axis, and then the margins. The falls come last, next to the margins."""
    from truelag.analysis.evaluation.sweep import wording
    from truelag.analysis.evaluation.sweep.results import DELAY, FELL, SCALE
    from truelag.cli.terminal import print_table
    from truelag.core.files import printable

    every = [curve for own in curves.values() for curve in own.values()]
    names = sorted(dict.fromkeys(name for curve in every for name in curve.metrics), key=lambda name: name == FELL)
    for name in names:
        for axis, corner in ((DELAY, f"{channel} delayed by"), (SCALE, "the profile at")):
            cells = {
                policy: {
                    wording.format_level(axis, point.level): wording.format_point(own[axis], point)
                    for point in own[axis].metrics[name]
                }
                for policy, own in curves.items()
                if own[axis].metrics.get(name)
            }
            print_table(cells, f"{'falls' if name == FELL else name}, {corner}")
    lines = [f"To fall is to do so in {format_share(threshold)} of episodes or more."] if FELL in names else []
    lines += [wording.verdict(policy, own) for policy, own in curves.items()]
    print(*map(printable, (*lines, *cautions)), sep="\n", flush=True)


@contextlib.contextmanager
def _progress(trials_per_seed: int) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of how many trials are done and how many there are. It says early on if a sweep will be long."""
    from truelag.cli.progress import status_progress
    from truelag.cli.terminal import print_status

    first_done_at, has_warned = 0.0, False

    def update(done: int, total: int) -> None:
        nonlocal first_done_at, has_warned
        first_done_at = first_done_at or time.monotonic()  # the first trial also waits for imports
        elapsed_s, text = time.monotonic() - first_done_at, f"{done:,} of {total:,} trials"
        if elapsed_s >= _ESTIMATE_AFTER_S and done > 1:
            left_s = elapsed_s / (done - 1) * (total - done)
            left = f"{left_s / 60:,.0f} min" if left_s > _LONG_S else format_duration(math.ceil(left_s))
            text += f", about {left} left"
            if left_s > _LONG_S and done >= trials_per_seed and not has_warned:
                has_warned = True
                print_status(
                    f"This sweep needs about {left} more. Fewer --seeds, --delays or --scales take less. "
                    "Ctrl-C keeps what is done."
                )
        show(done / total, text)

    with status_progress("starting") as show:
        yield update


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
