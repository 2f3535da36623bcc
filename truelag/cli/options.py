"""Options that several commands share."""

from __future__ import annotations

import enum
import functools
import inspect
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, overload

import typer

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, wrap_os_errors
from truelag.core.units import parse_duration

if TYPE_CHECKING:
    from truelag.core.channel import Channel
    from truelag.core.profile import Profile
    from truelag.core.run import Run

REPORT_MARK, PROFILE_MARK = "<title>Timing report", '"truelag-profile"'


class Timestamps(str, enum.Enum):
    hardware = "hardware"
    kernel = "kernel"
    user = "user"


Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Force = Annotated[bool, typer.Option("--force", help="Replace a run that is already there.")]
Key = Annotated[Path | None, typer.Option(metavar="FILE", help="A text file with the key that both ends share.")]
BestTimestamps = Annotated[Timestamps, typer.Option(help="The best timestamps to use, where the host has them.")]
ForceFile = Annotated[bool, typer.Option("--force", help="Replace a file that is already there.")]
ForceOther = Annotated[bool, typer.Option("--force", help="Replace a file of another kind too.")]
RunOutput = Annotated[Path, typer.Option("-o", "--output", metavar="RUN", help="The run folder to make.")]
Duration = Annotated[str, typer.Option(metavar="D", help="Like 30s or 10min. Ctrl-C ends it sooner.")]
ProfilePath = Annotated[Path, typer.Argument(metavar="PROFILE", help="A profile's file.")]
LabPath = Annotated[Path, typer.Argument(metavar="LAB.toml", help="A lab file. `truelag init` writes one.")]
Allow = Annotated[
    list[str] | None, typer.Option(metavar="NETWORK", help="This one too, besides private addresses. Repeatable.")
]
Time = Annotated[
    str | None, typer.Option(metavar="COL", help="A table's column of times. For a bag, 'stamp' or 'receipt'.")
]
TimeUnit = Annotated[
    str | None, typer.Option("--unit", metavar="UNIT", help="s, ms, us or ns, for times with no unit.")
]
Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="A run folder, a bag, a table or a tool's log. - reads a pipe.")
]
Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Run folders, or files that truelag reads.")]

Loader = Callable[..., "Run"]

_READING = {
    "delay": ("COL", "A table's column of delays, by name or by number from 1."),
    "sent": ("COL", "Its column of send times."),
    "received": ("COL", "Its column of arrival times."),
    "seq": ("COL", "Its column of sequence numbers, or 'none'."),
    "stamps": ("COL,COL,COL,COL", "Its columns of a request's sending and arrival, and then its reply's."),
    "join": ("FILE", "A table of arrivals, to join on an id with the sendings in SOURCE."),
    "sheet": ("NAME", "A workbook's sheet."),
    "unit": ("UNIT", "s, ms, us or ns, for columns that state no unit."),
    "period": ("D", "The time between messages, for a file without send times."),
    "kind": ("KIND", "one-way, round-trip, compute or phase, where the file does not say."),
    "closed_loop": (None, "The sender waited for each reply: restore the time that stalls took."),
    "clock_offset": ("D", "The receiver's clock minus the sender's, to take out of every delay."),
    "floor": ("D", "Take out offset, drift and steps, and give the fastest messages this delay."),
    "phase": ("NAME", "Only this phase of a lab's run."),
}


def reads_sources(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a SOURCE. It receives them as `load`, a function that applies them."""

    @functools.wraps(command)
    def with_loader(**arguments: Any) -> None:
        from truelag.readers import load

        given = {name: value for name in _READING if (value := arguments.pop(name)) is not None}
        command(load=lambda source, **defaults: load(source, **{**defaults, **given}), **arguments)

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
        for name, (metavar, text) in _READING.items()
    ]
    with_loader.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_loader.__annotations__ = {one.name: one.annotation for one in (*own, *added)}
    return with_loader


@overload
def duration_ns(text: str, flag: str = ...) -> int: ...
@overload
def duration_ns(text: str | None, flag: str = ...) -> int | None: ...
def duration_ns(text: str | None, flag: str = "--duration") -> int | None:
    """A stretch of a recording, for which a number alone is seconds. A delay or a period always needs its unit."""
    return None if text is None else parse_duration(text, flag, bare_unit="s")


def channel_of(profile: Profile, path: Path, name: str | None, usual: str = "") -> Channel:
    """The one that --channel names, or else the profile's only one, or its `usual` one."""
    from truelag.injectors.adapting import channel_in

    if name is None and len(profile) > 1 and usual not in profile:
        raise TruelagError(f"{path}: has several channels. Name one with --channel: {', '.join(profile)}.")
    unasked = usual if usual in profile else next(iter(profile))
    return channel_in(profile, path, unasked if name is None else name)


def check_free(output: Path | None, *, force: bool, read: Iterable[PathLike] = (), why: str = "exists") -> None:
    """Refuse to replace a file without --force, and even with it one that the command reads."""
    if output and os.path.isfile(output):
        if any(os.path.exists(source) and output.samefile(source) for source in read):
            raise TruelagError(f"{output}: is read by this command, so it stays. Give -o another name.")
        if not force:
            raise TruelagError(f"{output}: {why}, so it stays. Give -o another name, or replace it with --force.")


def check_replaceable(output: Path, kind: str, mark: str, *, force: bool, read: Iterable[PathLike] = ()) -> None:
    """Like `check_free`, but an earlier file of this kind needs no --force, since it can be made again."""
    if _is_foreign(output, mark, "-o"):
        check_free(output, force=force, read=read, why=f"exists and is not a truelag {kind}")


def protect(output: Path, kind: str, mark: str, flag: str = "-o") -> None:
    """Refuse to replace any file but an earlier one of this kind. For outputs that --force does not cover."""
    if _is_foreign(output, mark, flag):
        raise TruelagError(f"{output}: exists and is not a truelag {kind}, so it stays. Give {flag} another name.")


def _is_foreign(path: Path, mark: str, flag: str) -> bool:
    """Whether a file is there that is not empty, and lacks `mark` near its start."""
    with wrap_os_errors(path, "replace it", f"Give {flag} another name."):
        if not path.is_file():
            return False
        with path.open(errors="replace") as file:
            start = file.read(1024)
    return bool(start) and mark not in start
