"""Check that each worker sees the same files as the command. Files are not sent to a cluster."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from truelag.core.errors import TruelagError


class SharedFiles(NamedTuple):
    """Hold the digest of some files on one machine, and the way to compute it on another."""

    name: str
    digest: str
    compute_digest: Callable[[Any], str]
    argument: Hashable  # of `compute_digest`


@functools.cache
def check_files(files: SharedFiles) -> None:
    """Raise an error if this process sees other content. Each process reads the files only once."""
    if files.compute_digest(files.argument) != files.digest:
        raise TruelagError(
            f"{files.name}: a worker sees another version of the files, or none. "
            "Give each worker the same files at the same paths, and do not edit them while the command runs."
        )


def run_checked(files: SharedFiles, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Check the files, and then call a function that uses them."""
    check_files(files)
    return function(*arguments, **keywords)
