"""Record two commands in interleaved rounds, so that whatever else the machine does affects both alike."""

from __future__ import annotations

import os
import random
import re
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from truelag.analysis.gates.inference import LOOKS
from truelag.analysis.gates.rounds import Round, store_round
from truelag.core.errors import TruelagError
from truelag.core.files import wrap_os_errors
from truelag.core.recording import check_output, run_files
from truelag.core.units import SECOND, count_of
from truelag.probes.loop.sources import record_command
from truelag.probes.process.command import record_threads
from truelag.system.signals import Stop

DEFAULT_LIMIT_NS = 300 * SECOND


class Plan(NamedTuple):
    """Say how many rounds to record, and after which of them the verdict may be looked at."""

    runs: int | None = None  # exactly so many, if time allows. None goes on until it is decided
    limit_ns: int | None = None

    def has_time_for_more(self, rounds: int, elapsed_ns: int) -> bool:
        """Return whether another round of the usual length would end in time. The default limit allows a first look."""
        if self.limit_ns is None and (self.runs or rounds < LOOKS[0]):
            return True
        return elapsed_ns + elapsed_ns / rounds <= (DEFAULT_LIMIT_NS if self.limit_ns is None else self.limit_ns)


class Recorded(NamedTuple):
    """Hold the run folders of the rounds so far."""

    base: list[Path]
    new: list[Path]
    is_look: bool  # the verdict of these runs may end the series
    is_out_of_time: bool


def record_interleaved(
    commands: dict[str, str],
    plan: Plan,
    folder: Path,
    *,
    force: bool,
    duration_ns: int | None,
    threads: bool = False,
    stop: Stop,
    tell: Callable[[str], None],
) -> Iterator[Recorded]:
    """Yield the runs so far, after each round. A round runs the `base` and the `new` command, in random order."""
    words = {side: _split_command(side, command) for side, command in commands.items()}
    most = plan.runs or LOOKS[-1]
    for run_folder in (_run_folder(folder, side, number + 1) for side in commands for number in range(most)):
        check_output(run_folder, force=force)
    series, began_ns, sequential = uuid.uuid4().hex, time.monotonic_ns(), False
    for number in range(1, most + 1):
        started: list[Path] = []
        for side in random.sample(list(commands), len(commands)):
            if stop.is_set():
                break
            run_folder = _run_folder(folder, side, number)
            tell(f"Round {number}{f' of {most}' if plan.runs else ''}: {side}")
            try:
                status = (record_threads if threads else record_command)(
                    words[side], run_folder, force=force, duration_ns=duration_ns, stop=stop, quiet=True
                )
            except TruelagError:
                if not stop.is_set():  # Ctrl-C may end a program before it has opened its loop
                    raise
                break
            started.append(run_folder)
            if status and not stop.is_set():
                raise TruelagError(
                    f"The {side} command ended with status {status}, so its timing is not judged. Fix it, and look at "
                    f"{run_folder} for what it recorded."
                )
        if stop.is_set():
            raise _stopped(folder, number, started, force=force)
        is_out_of_time = number < most and not plan.has_time_for_more(number, time.monotonic_ns() - began_ns)
        is_last = number == most or is_out_of_time
        is_early_look = not plan.runs and number in LOOKS and not is_last
        sequential |= is_early_look
        for side in commands:
            store_round(_run_folder(folder, side, number), Round(series, number, side, sequential))
        base, new = ([_run_folder(folder, side, at + 1) for at in range(number)] for side in ("base", "new"))
        yield Recorded(base, new, is_early_look or is_last, is_out_of_time)
        if is_last:
            return


def move_earlier_runs(folder: Path, rounds: int) -> str:
    """Move away the runs numbered beyond these rounds, and return a sentence that says where to, if there were any.

    They come from a longer comparison that `--force` replaced, and `base-*` would mix them into this one.
    """
    matches = (re.fullmatch(r"(?:base|new)-(\d{2,})", one.name) for one in folder.iterdir())
    numbered = (folder / match[0] for match in matches if match and int(match[1]) > rounds)
    if not (runs := [one for one in numbered if run_files(one)]):
        return ""
    return f"Moved {count_of(len(runs), 'run')} of an earlier comparison to {_move(runs, folder, 'earlier-')}."


def _move(runs: list[Path], folder: Path, prefix: str) -> Path:
    """Move runs into a new subfolder, and return that."""
    with wrap_os_errors(folder, f"move {runs[0].name} out of the way", "Leave it out of any comparison."):
        subfolder = Path(tempfile.mkdtemp(prefix=prefix, dir=folder))
        for run in runs:
            run.rename(subfolder / run.name)
    return subfolder


def _run_folder(folder: Path, side: str, number: int) -> Path:
    return folder / f"{side}-{number:02}"


def _stopped(folder: Path, number: int, started: list[Path], *, force: bool) -> TruelagError:
    """Move the runs of an unfinished round out of the way, and return the error that says how to judge the rest."""
    message = f"Stopped in round {number}, so nothing is judged."
    if started:
        message += f" What it recorded is in {_move(started, folder, 'unfinished-')}."
    if number > 1:
        if force and (moved := move_earlier_runs(folder, number - 1)):
            message += f" {moved}"
        quoted = shlex.quote(str(folder))
        command = f"truelag compare --base {quoted}/base-* --new {quoted}/new-*"
        message += f" To judge the {count_of(number - 1, 'round')} before it, add your options to: {command}"
    return TruelagError(message)


def _split_command(side: str, command: str) -> list[str]:
    """Split a command into its arguments, refusing one that needs a shell."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = "" if os.name == "nt" else "\\"  # Windows' paths have backslashes
    try:
        words = list(lexer)
    except ValueError as error:
        raise TruelagError(f"--{side}-command: {error}. Quote it as for a shell.") from error
    if not words or {"&&", "||", "|", ";", ">", "<", "&"} & set(words) or "=" in words[0]:
        raise TruelagError(
            f"--{side}-command: {command!r} should be a program and its arguments. No shell runs it: use sh -c, or env."
        )
    return words
