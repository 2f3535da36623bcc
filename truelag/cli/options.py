"""Define the options that several commands share."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, overload

import typer

from truelag.core.errors import TruelagError
from truelag.core.units import parse_duration

if TYPE_CHECKING:
    from truelag.core.channel import Channel
    from truelag.core.profile import Profile
    from truelag.core.run import Run


class Timestamps(str, enum.Enum):
    """List the choices of --timestamps, best first."""

    hardware = "hardware"
    kernel = "kernel"
    user = "user"


_START_HELP = "Leave out what comes before this time into the recording, like 90s or 2min."
_END_HELP = "Leave out what comes after this time into the recording."

Start = Annotated[str | None, typer.Option(metavar="D", help=_START_HELP)]
End = Annotated[str | None, typer.Option(metavar="D", help=_END_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
All = Annotated[bool, typer.Option("--all", help="Print all statistics and findings, as `stats` does.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a run that is already there.")]
Key = Annotated[Path | None, typer.Option(metavar="FILE", help="A text file with the key that both ends share.")]
BestTimestamps = Annotated[Timestamps, typer.Option(help="The best timestamps to use, where the host has them.")]
ForceFile = Annotated[bool, typer.Option("--force", help="Replace a file that is already there.")]
ForceOther = Annotated[bool, typer.Option("--force", help="Replace the output even if truelag did not write it.")]
RunOutput = Annotated[Path, typer.Option("-o", "--output", metavar="RUN", help="The run folder to make.")]
Duration = Annotated[str, typer.Option(metavar="D", help="How long to record, like 10min. Ctrl-C ends it sooner.")]
ProfilePath = Annotated[Path, typer.Argument(metavar="PROFILE", help="A profile, from `truelag profile`.")]
Jobs = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=1024, help="How many processes to run. By default, one for each core."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the trials on this Dask cluster, like tcp://host:8786.")
]
LabPath = Annotated[Path, typer.Argument(metavar="LAB.toml", help="A lab file. `truelag init` writes one.")]
Allow = Annotated[
    list[str] | None, typer.Option(metavar="NETWORK", help="Allow this network as well as private ones. Repeatable.")
]
Time = Annotated[
    str | None, typer.Option(metavar="COL", help="A table's column of times. For a bag, 'stamp' or 'receipt'.")
]
TimeUnit = Annotated[
    str | None, typer.Option("--unit", metavar="UNIT", help="s, ms, us or ns, for times with no unit.")
]
Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A run folder, bag, capture, table or log, or - for standard input.")
]
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Run folders, or files that truelag reads.")]


class Loader(NamedTuple):
    """Load a SOURCE with the reading options that the user gave."""

    given: dict[str, Any]  # by their keywords in `load`

    def __call__(self, source: str, **defaults: Any) -> Run:
        """Return the source as a run. Keyword arguments give defaults for the options."""
        from truelag.readers import load

        return load(source, **{**defaults, **self.given})


_READING_OPTIONS = {
    "delay": ("COL", "A table's column of delays, by name or by number from 1."),
    "sent": ("COL", "A table's column of send times."),
    "received": ("COL", "A table's column of arrival times."),
    "seq": ("COL", "A table's column of sequence numbers, or 'none'."),
    "stamps": ("COL,COL,COL,COL", "A table's columns: request sent and received, then reply sent and received."),
    "events": ("COL", "A table's column of event times, such as loop ticks. Gives their periods."),
    "join": ("FILE", "A table of arrival times, matched by id to the send times in SOURCE."),
    "sheet": ("NAME", "The sheet to read from a workbook."),
    "unit": ("UNIT", "s, ms, us or ns, for columns that state no unit."),
    "period": ("D", "The time between messages, for a file without send times."),
    "kind": ("KIND", "one-way, round-trip, compute or phase, where the file does not say."),
    "closed_loop": (None, "The sender waited for each reply: add the messages that stalls kept back."),
    "clock_offset": ("D", "The receiver's clock minus the sender's, to take out of every delay."),
    "floor": ("D", "Take out offset, drift and steps, and give the fastest messages this delay."),
    "phase": ("NAME", "Use only this phase of a lab's run."),
    "start": ("D", _START_HELP),
    "end": ("D", _END_HELP),
}
"""The metavar and help of each option for reading a SOURCE, by its keyword in `load`. A flag has no metavar."""


def reads_sources(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a SOURCE. It receives them as `load`, a function that applies them."""

    @functools.wraps(command)
    def with_loader(**arguments: Any) -> None:
        given = {name: value for name in _READING_OPTIONS if (value := arguments.pop(name)) is not None}
        command(load=Loader(given), **arguments)

    own = [one for one in inspect.signature(command, eval_str=True).parameters.values() if one.name != "load"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None if metavar else False,
            annotation=Annotated[
                str | None if metavar else bool, typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text)
            ],
        )
        for name, (metavar, text) in _READING_OPTIONS.items()
    ]
    with_loader.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_loader.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
    return with_loader


@overload
def duration_ns(text: str, flag: str = ...) -> int: ...
@overload
def duration_ns(text: str | None, flag: str = ...) -> int | None: ...
def duration_ns(text: str | None, flag: str = "--duration") -> int | None:
    """Parse a length of recording into ns. A bare number is seconds here, whereas a delay or a period needs a unit."""
    return None if text is None else parse_duration(text, flag, bare_unit="s")


def select_channel(profile: Profile, path: Path, name: str | None, default: str = "") -> Channel:
    """Return the channel that --channel names. Without a name, return the profile's `default` or only channel."""
    from truelag.injectors._common import channel_in

    if name is None and len(profile) > 1 and default not in profile:
        raise TruelagError(f"{path}: has several channels. Name one with --channel: {', '.join(profile)}.")
    fallback = default if default in profile else next(iter(profile))
    return channel_in(profile, path, fallback if name is None else name)
