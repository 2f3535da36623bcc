"""Recording two commands by turns, so that whatever the machine does meanwhile falls on both alike."""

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


def record_by_turns(
    commands: dict[str, str],
    runs: int,
    folder: Path,
    *,
    force: bool,
    duration_ns: int | None,
    stop: Stop,
    tell: Callable[[str], None],
) -> Iterator[dict[str, list[Path]]]:
    """After each round, each side's runs so far. A round runs every command once, in an order drawn by lot."""
    words = {side: _split(side, command) for side, command in commands.items()}
    places = {side: [folder / f"{side}-{number + 1:02}" for number in range(runs)] for side in commands}
    for place in (place for own in places.values() for place in own):
        check_output(place, force=force)
    made: dict[str, list[Path]] = {side: [] for side in commands}
    for number in range(runs):
        for side in random.sample(list(commands), len(commands)):
            place = places[side][number]
            tell(f"Round {number + 1} of {runs}: {side}")
            status = record_command(words[side], place, force=force, duration_ns=duration_ns, stop=stop, quiet=True)
            if stop.is_set():
                raise TruelagError(
                    f"Stopped in round {number + 1} of {runs}, so nothing is judged. The runs are in {folder}: leave "
                    "out this round's, and give the rest to --base and --new."
                )
            if status:
                raise TruelagError(
                    f"The {side} command ended with status {status}, so its timing is not judged. Mend it, and look at "
                    f"{place} for what it recorded."
                )
            made[side].append(place)
        yield made


def _split(side: str, command: str) -> list[str]:
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise TruelagError(f"--{side}-command: {error}. Quote it as for a shell.") from error
    if not words or {"&&", "||", "|", ";", ">", "<", "&"} & set(words) or "=" in words[0]:
        raise TruelagError(
            f"--{side}-command: {command!r} should be a program and its arguments. No shell runs it: use sh -c, or env."
        )
    return words
