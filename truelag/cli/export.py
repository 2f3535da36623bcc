"""Implement `truelag export`: say what to train with, and write a channel in another tool's format."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.added_delays import DeadTime, Inference, parse_added
from truelag.cli.options import ForceFile, Json, ProfilePath, select_channel
from truelag.cli.overwrite import check_free
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.units import SECOND, format_duration, parse_duration

if TYPE_CHECKING:
    from truelag.core.training.advice import Advice

_WITHOUT_FORMAT = "For what to train with, leave out --format."


def _format_names() -> list[str]:
    """Return the choices of --format, for shell completion."""
    from truelag.analysis.profiling.export import FORMATS

    return list(FORMATS)


def export(
    profile: ProfilePath,
    form: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="csv, parquet, netem, isaaclab, mjlab or mujoco. By default, from the suffix of -o.",
            autocompletion=_format_names,
        ),
    ] = None,
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The channel to export, if there are several.")
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE", help="The file to write.")] = None,
    dt: Annotated[str | None, typer.Option("--dt", metavar="D", help="The simulator's step, like 5ms.")] = None,
    observation: Annotated[
        bool, typer.Option("--observation", help="Give the settings for an observation, not an action.")
    ] = False,
    inference: Inference = None,
    dead_time: DeadTime = None,
    force: ForceFile = False,
    as_json: Json = False,
) -> None:
    """Say what to train with, or write a channel for other tools."""
    from truelag.analysis.profiling.export import FORMATS
    from truelag.analysis.profiling.export.advice import advice_json
    from truelag.analysis.profiling.export.form import Request
    from truelag.analysis.profiling.export.snippets import SIMULATORS
    from truelag.cli.terminal import Note, print_json, print_notes, print_status
    from truelag.core.assumptions import lower_bound_in
    from truelag.core.chain import ACTION, OBSERVATION
    from truelag.core.files import printable, replace_file
    from truelag.core.profile import Profile
    from truelag.core.training.advice import advise
    from truelag.core.training.control_loop import control_loop, is_camera
    from truelag.injectors._engine.validation import check_dt

    dt_s = None if dt is None else check_dt(parse_duration(dt, "--dt") / SECOND, "--dt")
    added_ns = parse_added(inference, dead_time)
    direction = OBSERVATION if observation else ACTION
    if not (form or output or channel or observation):
        everywhere = advise(control_loop(Profile.load(profile)), added_ns)
        if as_json:
            print_json({"recommendation": advice_json(everywhere, list(SIMULATORS), str(profile), dt_s)})
        else:
            _print_advice(everywhere, list(SIMULATORS), str(profile), dt_s)
        return

    form = _check_format(form, output)
    if added_ns and form not in SIMULATORS:
        raise TruelagError(f"--inference and --dead-time do not change {form}. Use `truelag profile --add` for that.")
    check_free(output, force=force, read=[profile])
    loaded = Profile.load(profile)
    selected = select_channel(loaded, profile, channel, direction if form in SIMULATORS else "")
    if form in SIMULATORS and len(selected.parts) > 1:
        raise TruelagError(f"{profile}: is a mix, which has no one nearest setting. {_WITHOUT_FORMAT}")
    observation |= form in SIMULATORS and is_camera(selected)
    exported = FORMATS[form](Request(selected, output, dt_s, observation))
    if bound := lower_bound_in(selected.assumed):
        exported = exported._replace(loses=[f"The label that these delays are {bound}.", *exported.loses])
    advice = None
    if form in SIMULATORS and not is_camera(selected):
        try:
            advice = advise(control_loop(loaded, selected, direction), added_ns)
        except TruelagError as error:  # the fault is in another channel, and this one's export stands
            print_status(str(error))
    physics_dt = None if observation and form != "mujoco" else dt_s  # otherwise --dt is the policy step
    if output:
        replace_file(output, exported.content)
    if as_json:
        header = {"format": form, "channel": selected.name, "file": output and str(output)}
        nearest = {"usage": exported.usage or None, "settings": exported.settings, "loses": exported.loses}
        recommendation = advice and advice_json(advice, [form], str(profile), physics_dt)
        print_json({**header, **nearest, "recommendation": recommendation})
    else:
        if advice:
            print_status("The nearest settings to this one channel come first. What to train with follows them.")
        if exported.usage:
            print(printable(exported.usage), end="\n\n")
        print_notes(Note("loses", text) for text in exported.loses)
        if advice:
            print("\nThose settings are the nearest to this one channel. To train with, use these instead.\n")
            _print_advice(advice, [form], str(profile), physics_dt)
    if output:
        print_status(f"Wrote {output}")


def _check_format(form: str | None, output: Path | None) -> str:
    """Return the format that --format names or that the output's suffix implies, if the two agree."""
    from truelag.analysis.profiling.export import BY_SUFFIX, FORMATS
    from truelag.analysis.profiling.export.snippets import SIMULATORS

    implied = BY_SUFFIX.get(output.suffix.lower() if output else "")
    form = form or implied
    if not form:
        raise TruelagError(f"Say which --format: {', '.join(FORMATS)}. A simulator's also says what to train with.")
    if form in SIMULATORS and form not in FORMATS:
        raise TruelagError(f"--format {form}: that simulator has no delay of its own to set. {_WITHOUT_FORMAT}")
    if form not in FORMATS:
        raise UnknownNameError("--format", "format", form, FORMATS)
    if implied not in (None, form):
        raise TruelagError(f"{output}: is named like {implied}, and --format is {form}. Change one of them.")
    return form


def _print_advice(advice: Advice, simulators: list[str], path: str, dt: float | None) -> None:
    """Print the recommendation, and then each simulator's code on unbroken lines, so that it can be copied."""
    from truelag.analysis.profiling.export.advice import built_in_delay, replay_code
    from truelag.analysis.profiling.export.snippets import SIMULATORS
    from truelag.cli.terminal import Note, print_notes

    def print_code(title: str, code: str) -> None:
        print(f"\n{title}:", *(f"    {line}" for line in code.split("\n")), sep="\n", flush=True)

    notes = [Note("train", advice.choices())]
    notes += [Note("warning", text, is_warning=True)] if (text := advice.watchdog()) else []
    notes.append(Note("covers", advice.covered()))
    print_notes([*notes, *(Note(label, one.message, is_warning=label == "warning") for label, one in advice.notes())])
    for simulator in simulators:
        title = SIMULATORS[simulator].title
        print_code(f"{title}, with replay", replay_code(advice, simulator, path))
        if found := built_in_delay(advice, simulator, dt):
            step = f"{'a' if dt else 'an assumed'} physics step of {format_duration(found[0])}"
            print_code(f"{title}, with its own delay instead, at {step}", found[1].usage)
