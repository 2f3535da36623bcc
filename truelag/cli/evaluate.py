"""Implement `truelag evaluate`: say whether exported checkpoints cope with a lab's timing."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.added_delays import DeadTime, Inference, parse_added
from truelag.cli.checkpoint_options import DEFAULT_PUSH_MPS, Config, Hook, Push, VelocityCommand, parse_conditions
from truelag.cli.gate import GateOutputs, Junit, Markdown
from truelag.cli.options import Jobs, Json, Scheduler
from truelag.core.errors import TruelagError

_RATES_HZ = (1, 1000)


def evaluate(
    policies: Annotated[
        list[Path], typer.Argument(metavar="POLICY...", help="An exported folder, an ONNX or a TorchScript file.")
    ],
    model: Annotated[Path, typer.Option(metavar="SCENE.xml", help="The robot, as an MJCF scene.")],
    config: Config = None,
    profile: Annotated[
        Path | None, typer.Option("--profile", metavar="PROFILE", help="Your lab's timing, from `truelag profile`.")
    ] = None,
    episodes: Annotated[
        int, typer.Option(metavar="N", min=2, max=5000, help="Episodes under replay, and as many with no delay.")
    ] = 80,
    push: Push = DEFAULT_PUSH_MPS,
    command: VelocityCommand = None,
    inference: Inference = None,
    dead_time: DeadTime = None,
    rate: Annotated[float | None, typer.Option(metavar="HZ", help="The real rate of the policy's loop.")] = None,
    max_falls: Annotated[
        float | None, typer.Option(metavar="PER_HOUR", help="Pass with up to this many falls an hour.")
    ] = None,
    hook: Hook = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31, help="The random seed of the episodes.")] = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report.")] = None,
    junit: Junit = None,
    markdown: Markdown = None,
    as_json: Json = False,
) -> None:
    """Say whether a checkpoint copes with your lab's timing."""
    from truelag.analysis.evaluation import running
    from truelag.analysis.evaluation.checkpoint.sources import Sources
    from truelag.analysis.evaluation.study import Plan
    from truelag.analysis.evaluation.timing import channels_of
    from truelag.analysis.evaluation.workers import start_workers
    from truelag.analysis.gates.checkpoint_result import CheckpointResult
    from truelag.cli.progress import status_progress
    from truelag.cli.results import print_checkpoint_result
    from truelag.core.profile import Profile
    from truelag.core.training.advice import advise
    from truelag.core.training.control_loop import control_loop
    from truelag.system.signals import stop_on_signals

    outputs = GateOutputs(junit, markdown, report, as_json)
    outputs.check_paths()
    _check_replay_options(rate, max_falls)
    added_ns, channels, advice = parse_added(inference, dead_time), {}, None
    if profile is not None:
        timing = Profile.load(profile)
        channels = channels_of(timing, str(profile), sum(added_ns.values()))
        advice = advise(control_loop(timing), added_ns)
    elif added_ns or rate or max_falls:
        raise TruelagError("--inference, --dead-time, --rate and --max-falls apply to a replay. Give --profile too.")
    plan = Plan(parse_conditions(push, command), channels, episodes, seed, rate)
    shared = [path and path.absolute() for path in (config, hook)]
    checkpoints = {name: Sources(path, model.absolute(), *shared) for name, path in _by_short_name(policies).items()}
    with stop_on_signals() as stop, status_progress("loading") as show, start_workers(jobs, scheduler, stop) as workers:
        evaluation = running.evaluate(checkpoints, plan, workers, show)
    result = CheckpointResult.of(evaluation, advice, profile.name if profile else "", max_falls)

    def render_report() -> str:
        from truelag.analysis.report.evaluation_page import render_evaluation

        return render_evaluation(result)

    outputs.write(result, lambda: print_checkpoint_result(result), render_report)


def _check_replay_options(rate: float | None, max_falls: float | None) -> None:
    if rate is not None and not _RATES_HZ[0] <= rate <= _RATES_HZ[1]:
        raise TruelagError(f"--rate must be from {_RATES_HZ[0]} to {_RATES_HZ[1]:,} Hz, not {rate:g}.")
    if max_falls is not None and not 0 < max_falls < float("inf"):
        raise TruelagError(f"--max-falls must be above 0, not {max_falls:g}. To allow no falls, leave it out.")


def _by_short_name(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the absolute paths, each under as few of its last parts as tell it from the others.

    A file with the exporters' usual name goes by its run's folder.
    """
    whole = list(dict.fromkeys(Path(os.path.abspath(path)) for path in paths))
    runs = {path: path.parents[1] if path.match("exported/policy.*") else path for path in whole}
    named = [run if list(runs.values()).count(run) == 1 else path for path, run in runs.items()]

    def name_of(path: Path) -> str:
        others = [other for other in named if other != path]
        count = next(n for n in itertools.count(1) if all(other.parts[-n:] != path.parts[-n:] for other in others))
        return Path(*path.parts[-count:]).as_posix()

    return {name_of(shown): path for shown, path in zip(named, whole)}
