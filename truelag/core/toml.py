"""Read a TOML file that a person wrote, and find the line of each key for error messages."""

from __future__ import annotations

import bisect
import functools
import re
import sys
from collections.abc import Sequence
from typing import Any

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, describe_value_error, read_text
from truelag.core.limits import MAX_NESTING, MAX_TOML_BYTES, TOO_DEEP, LimitError, check_nesting

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Keys = Sequence[str | int]

_MAX_SEARCHED_CHARACTERS = 50_000
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){0,999}"|'[^'\n]*')[ \t]*"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_NESTING}}}")


class TomlFile:
    """Hold a TOML file's text, and its parsed `document`."""

    def __init__(self, path: PathLike, advice: str) -> None:
        """Read and parse the file. `advice` ends the error message if it is not valid TOML."""
        self.path, self._text = path, read_text(path, MAX_TOML_BYTES)
        try:
            self.document = _parse(self._text)
        except ValueError as error:
            raise TruelagError(f"{path}: not valid TOML: {describe_value_error(error)}. {advice}") from error

    def place(self, keys: Keys) -> str:
        """Return the file, the line and the dotted key, as an error message begins with them."""
        dotted = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
        line = self._find_line(keys)
        return ", ".join(filter(None, (str(self.path), f"line {line}" if line else "", dotted)))

    def _find_line(self, keys: Keys) -> int | None:
        """Return the key's line number, or None if it cannot be found.

        The parser keeps no positions, so this bisects for the longest prefix of the file that lacks the key.
        """
        lines = self._text[:_MAX_SEARCHED_CHARACTERS].split("\n")

        @functools.cache
        def prefix_has_key(count: int) -> bool | None:
            """Return whether the first `count` lines hold the key, or None if they end inside a value."""
            try:
                return _has_key(tomllib.loads("\n".join(lines[:count]) + "\n"), keys)
            except tomllib.TOMLDecodeError:
                return None

        def reached(count: int) -> bool:
            return next((has for has in map(prefix_has_key, range(count, len(lines) + 1)) if has is not None), False)

        line = bisect.bisect_left(range(len(lines) + 1), True, key=reached)
        return line if keys and line <= len(lines) else None


def _parse(text: str) -> dict[str, Any]:
    """Return the parsed document. Raise a ValueError if it is invalid or nested too deeply."""
    if deep := _DEEP_KEY.search(text):  # the parser's memory grows with the square of a key's parts
        line = text.count("\n", 0, deep.start()) + 1
        raise LimitError(f"{TOO_DEEP} (at line {line})")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    check_nesting(document)
    return document


def _has_key(value: Any, keys: Keys) -> bool:
    """Return whether the path of keys and indices exists in the value."""
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return False
    return True
