"""Record two commands in interleaved rounds, so that whatever else the machine does affects both alike."""

from __future__ import annotations

import os
import random
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from truelag.core.errors import TruelagError
from truelag.core.recording import check_output
from truelag.probes.loop.sources import record_command
from truelag.system.signals import Stop


def record_interleaved(
    commands: dict[str, str],
    runs: int,
    folder: Path,
    *,
    force: bool,
    duration_ns: int | None,
    stop: Stop,
    tell: Callable[[str], None],
) -> Iterator[dict[str, list[Path]]]:
    """Yield each side's run folders so far, after each round. A round runs every command once, in random order."""
    words = {side: _split_command(side, command) for side, command in commands.items()}
    folders = {side: [folder / f"{side}-{number + 1:02}" for number in range(runs)] for side in commands}
    for run_folder in (run_folder for side_folders in folders.values() for run_folder in side_folders):
        check_output(run_folder, force=force)
    recorded: dict[str, list[Path]] = {side: [] for side in commands}
    for number in range(runs):
        for side in random.sample(list(commands), len(commands)):
            run_folder = folders[side][number]
            tell(f"Round {number + 1} of {runs}: {side}")
            status = record_command(
                words[side], run_folder, force=force, duration_ns=duration_ns, stop=stop, quiet=True
            )
            if stop.is_set():
                raise TruelagError(
                    f"Stopped in round {number + 1} of {runs}, so nothing is judged. The runs are in {folder}: leave "
                    "out this round's, and give the rest to --base and --new."
                )
            if status:
                raise TruelagError(
                    f"The {side} command ended with status {status}, so its timing is not judged. Mend it, and look at "
                    f"{run_folder} for what it recorded."
                )
            recorded[side].append(run_folder)
        yield recorded


def _split_command(side: str, command: str) -> list[str]:
    """Split a command into its arguments, refusing one that needs a shell."""
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise TruelagError(f"--{side}-command: {error}. Quote it as for a shell.") from error
    if not words or {"&&", "||", "|", ";", ">", "<", "&"} & set(words) or "=" in words[0]:
        raise TruelagError(
            f"--{side}-command: {command!r} should be a program and its arguments. No shell runs it: use sh -c, or env."
        )
    return words
