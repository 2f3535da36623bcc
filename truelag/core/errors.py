"""How truelag objects: an error stops the work, a warning and a finding do not."""

from __future__ import annotations

import contextlib
import difflib
from typing import Iterable, Iterator


class TruelagError(ValueError):
    """Bad input or an unreachable target. The message names the place and the remedy."""


class TruelagWarning(UserWarning):
    """The work goes on, but its result may not mean what the caller thinks."""


def unknown_name_message(noun: str, name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = ", ".join(one if one.isprintable() else repr(one) for one in known)
    return f"no {noun} {name!r}.{hint} Choose from: {choices or 'nothing'}."


class UnknownNameError(TruelagError, KeyError):
    """A stream, channel, column or key that does not exist. The message lists those that do."""

    def __init__(self, where: str, noun: str, name: str, known: Iterable[str]) -> None:
        super().__init__(f"{where}: {unknown_name_message(noun, name, known)}")

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class MissingPackageError(TruelagError, ImportError):
    """One that is loaded only on use."""


@contextlib.contextmanager
def optional_import(package: str, user: str, remedy: str = "") -> Iterator[None]:
    """Around the imports of an optional package, so that its absence gives one line."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = remedy or f"Run: pip install {package}"
        raise MissingPackageError(f"{user} needs {package}, and finds no module {error.name!r}. {remedy}") from None
