"""Check that each worker sees the same files as the command. Files are not sent to a cluster."""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from truelag.core.errors import TruelagError

_Result = TypeVar("_Result")


class SharedFiles(NamedTuple):
    """Hold the digest of some files on the command's machine, and the way to compute it on another."""

    name: str
    digest: str
    compute_digest: Callable[[Any], str]
    argument: Hashable  # of `compute_digest`

    @classmethod
    def of(cls, name: str, compute_digest: Callable[[Any], str], argument: Hashable) -> SharedFiles:
        """Read the files on this machine."""
        return cls(name, compute_digest(argument), compute_digest, argument)

    def checked(self, function: Callable[..., _Result], *arguments: Any) -> Callable[..., _Result]:
        """Return a picklable call of the function, which first checks the files of the machine that it runs on."""
        return functools.partial(_run_checked, self, function, *arguments)


def _run_checked(files: SharedFiles, function: Callable[..., _Result], *arguments: Any, **keywords: Any) -> _Result:
    _check(files)
    return function(*arguments, **keywords)


@functools.cache  # so that each process reads the files only once
def _check(files: SharedFiles) -> None:
    try:
        if files.compute_digest(files.argument) == files.digest:
            return
        fault = "sees another version of the files."
    except TruelagError as error:
        fault = f"cannot read the files ({error})"
    raise TruelagError(
        f"{files.name}: a worker on {platform.node()} {fault} "
        "Give each worker the same files at the same paths, and do not edit them while the command runs."
    )
