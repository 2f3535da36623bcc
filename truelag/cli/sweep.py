"""Implement `truelag sweep`: find the delay that a policy tolerates."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.checkpoint_options import DEFAULT_PUSH_MPS, Config, Hook, Push, VelocityCommand, parse_conditions
from truelag.cli.options import Jobs, Json, ProfilePath, Scheduler, select_channel
from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, parse_duration, parse_share

if TYPE_CHECKING:
    from truelag.analysis.evaluation.sweep.trials import Checkpoint

_DEFAULT_DELAYS = "0,10ms,20ms,30ms,40ms,50ms,60ms,70ms,80ms,100ms,150ms,250ms"


def sweep(
    profile: ProfilePath,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The folder for results. A sweep in it is resumed.")
    ],
    policy: Annotated[
        list[str] | None,
        typer.Option("--policy", metavar="POLICY", help="An exported checkpoint, or MODULE:FUNCTION. Repeatable."),
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="SCENE.xml", help="A checkpoint's robot, as MJCF.")] = None,
    config: Config = None,
    hook: Hook = None,
    push: Push = DEFAULT_PUSH_MPS,
    command: VelocityCommand = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The channel that gets the constant delays.")
    ] = None,
    scales: Annotated[str, typer.Option(metavar="LIST", help="Factors for delays and stalls.")] = "0.5,1,1.5,2,3,5,8",
    delays: Annotated[str, typer.Option(metavar="LIST", help="The constant delays to try.")] = _DEFAULT_DELAYS,
    seeds: Annotated[int, typer.Option(metavar="N", min=1, max=100_000, help="Trials at each level.")] = 48,
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="The share of falls at which a level fails.")
    ] = "10%",
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    force: Annotated[bool, typer.Option("--force", help="Start again instead of resuming.")] = False,
    as_json: Json = False,
) -> None:
    """Find how much delay a policy tolerates."""
    from truelag.analysis.evaluation.sweep import margin, wording
    from truelag.analysis.evaluation.sweep.results import BUILT_IN, DELAY, SCALE, Trial
    from truelag.analysis.evaluation.sweep.running import run_sweep
    from truelag.analysis.evaluation.sweep.trials import Task
    from truelag.analysis.evaluation.timing import channels_of
    from truelag.analysis.evaluation.workers import start_workers
    from truelag.analysis.report.sweep_plot import draw
    from truelag.cli.sweep_output import print_curves, sweep_progress
    from truelag.cli.terminal import print_json, print_status
    from truelag.core.files import replace_file
    from truelag.core.profile import Profile
    from truelag.system.signals import stop_on_signals

    share = parse_share(threshold, "--threshold")
    timing = Profile.load(profile)
    swept = select_channel(timing, profile, channel, "action").name
    if not 0 < share < 1:
        raise TruelagError(f"--threshold must lie between 0% and 100%, not {threshold}.")
    levels = {
        DELAY: sorted(set(map(_parse_delay, delays.split(",")))),
        SCALE: sorted(set(map(_parse_scale, scales.split(",")))),
    }
    names = list(dict.fromkeys(policy or [BUILT_IN]))
    checkpoints = _find_checkpoints(names, model, config, hook, push, command)
    if checkpoints and swept not in (crossed := [one.name for one in channels_of(timing, str(profile)).values()]):
        raise TruelagError(f"--channel {swept}: a checkpoint does not use that channel. Give {' or '.join(crossed)}.")
    tasks = [Task(name, profile, swept, checkpoints.get(name)) for name in names]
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
        sweep_progress(len(trials) // seeds) as show,
    ):
        results, cautions = run_sweep(tasks, trials, output, workers=workers, force=force, watch=show)
    curves, plot = margin.curves(results, share), output / "sweep.png"
    replace_file(plot, draw(curves, share))

    cautions += [
        caution for name, own in curves.items() for caution in wording.cautions(name, own, name in checkpoints)
    ]
    if as_json:
        policies = {
            name: {"delays": own[DELAY].to_json(), "scales": own[SCALE].to_json()} for name, own in curves.items()
        }
        added = {"seeds": seeds, "cautions": cautions}
        print_json({"channel": swept, "threshold": share, "policies": policies, "plot": str(plot), **added})
    else:
        print_curves(curves, swept, share, cautions)
    print_status(f"Wrote {plot}")


def _find_checkpoints(
    names: list[str], model: Path | None, config: Path | None, hook: Path | None, push: float, command: str | None
) -> dict[str, "Checkpoint"]:
    """Return those of the policies that are exported checkpoints, by name."""
    from truelag.analysis.evaluation.checkpoint.sources import Sources, is_checkpoint
    from truelag.analysis.evaluation.sweep.results import BUILT_IN
    from truelag.analysis.evaluation.sweep.trials import Checkpoint

    exported = [name for name in names if name != BUILT_IN and is_checkpoint(name)]
    if not exported and all(":" in name or name == BUILT_IN for name in names):  # a mistyped path has its own error
        given = {"--model": model, "--config": config, "--hook": hook, "--command": command}
        if flag := next(filter(given.get, given), push != DEFAULT_PUSH_MPS and "--push"):
            raise TruelagError(f"{flag} is for an exported checkpoint. Give one with --policy, or leave {flag} out.")
    if not exported:
        return {}
    if model is None:
        raise TruelagError(f"--policy {exported[0]}: a checkpoint needs its robot. Give --model SCENE.xml.")
    conditions = parse_conditions(push, command)
    return {name: Checkpoint(Sources(Path(name), model, config, hook), conditions) for name in exported}


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep a second sweep out of the folder. A folder that was made for this and stays empty is removed."""
    from truelag.core.files import wrap_os_errors
    from truelag.core.folder_lock import lock_folder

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
