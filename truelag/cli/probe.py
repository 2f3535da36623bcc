"""Implement `truelag probe`: measure one target, with the options that the probe registry lists."""

import enum
import functools
import inspect
import sys
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from truelag.cli.options import All, Duration, Force, Json, RunOutput, duration_ns
from truelag.core.errors import TruelagError
from truelag.core.validation import Choice
from truelag.probes.options import Option
from truelag.probes.registry import OPTIONS, SPECS, settings_from_arguments

_TARGETS = f"{', '.join(spec.usage for spec in SPECS[:-1])} or {SPECS[-1].usage}."
_SILENT_WAIT_S = 4.0


def probe(
    target: Annotated[str, typer.Argument(metavar="TARGET", help=_TARGETS)],
    output: RunOutput,
    *,
    duration: Duration = "30s",
    emulated: Annotated[bool, typer.Option("--emulated", help="Label the run as that of an emulated link.")] = False,
    force: Force = False,
    in_full: All = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure a link, a policy server, mocap, a camera, DDS or ROS topics, or a loop."""
    from truelag.cli.progress import probe_progress
    from truelag.cli.results import print_run
    from truelag.cli.terminal import print_status
    from truelag.probes.job import Job
    from truelag.probes.runner import record
    from truelag.system.signals import stop_on_signals

    arguments = {name: value.value if isinstance(value, enum.Enum) else value for name, value in options.items()}
    settings = settings_from_arguments(target, arguments, duration_ns(duration))
    if emulated and not settings.spec.can_be_emulated:
        raise TruelagError(f"{target}: {settings.spec.noun} is never emulated. Leave out --emulated.")
    caution = settings.spec.caution
    waiting = f"Waiting for the first replies, which can take minutes. Ctrl-C gives up. {caution}"
    reminder = threading.Timer(_SILENT_WAIT_S, print_status, [waiting])
    reminder.daemon = True
    if caution and sys.stderr.isatty():  # the target is being disturbed already
        reminder.start()

    def announce() -> None:
        reminder.cancel()
        print_status(f"Recording {settings.full_target} for {duration}. Ctrl-C ends it sooner.")
        if caution:
            print_status(caution)

    show_progress = functools.partial(probe_progress, settings.duration_ns)
    with stop_on_signals() as stop:
        origin = "emulated" if emulated else "measured"
        record(Job(settings, output, stop, force, origin, on_connected=announce, show_progress=show_progress))
    print_run(output, as_json, in_full)


def _value_type(option: Option[Any]) -> Any:
    """Return the type that Typer parses an option as. It lists the words of an enum in the help."""
    if isinstance(option.accepts, Choice) and option.metavar is None:
        return enum.Enum(option.name, {word: word for word in option.accepts.words}, type=str)
    if option.is_repeatable:
        return list[Path]
    return Path if option.read_file else option.value_type


def _parameter(option: Option[Any]) -> inspect.Parameter:
    """Return the parameter from which Typer makes a probe option's flag. Its value is None or False if not given."""
    value_type = _value_type(option)
    default = option.default if option.help_shows_default or value_type is bool else None
    flag = typer.Option(option.flag(), metavar=option.metavar, help=option.help)
    annotation: Any = Annotated[value_type if default is not None else value_type | None, flag]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _add_probe_options() -> None:
    """Replace `**options` in the signature that Typer reads with a parameter for each option, in the order of help."""
    target, output, duration, *general, _ = inspect.signature(probe).parameters.values()
    rate, *others = map(_parameter, OPTIONS.values())
    parameters = [target, output, rate, duration, *others, *general]
    probe.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    probe.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


_add_probe_options()
