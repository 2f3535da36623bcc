"""TOML that people write, and where in it each key stands."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Keys = Sequence[str | int]

_MOST_LINES_SEARCHED = 1500


class TomlFile:
    def __init__(self, path: PathLike, advice: str) -> None:
        """`advice` is for a file that is not TOML."""
        self.path, self._text = path, read_text(path)
        try:
            self.document = tomllib.loads(self._text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise TruelagError(f"{path}: not valid TOML: {error}. {advice}") from error

    def place(self, keys: Keys) -> str:
        """The file, the line and the key, to begin a message with."""
        dotted = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
        line = self._line(keys)
        return ", ".join(filter(None, (str(self.path), f"line {line}" if line else "", dotted)))

    def _line(self, keys: Keys) -> int | None:
        """The parser keeps no positions. A key stands where the longest beginning of the file that lacks it ends."""
        lines = self._text.split("\n")[:_MOST_LINES_SEARCHED]
        lacking = 0
        for count in range(1, len(lines) + 1 if keys else 0):
            try:
                beginning = tomllib.loads("\n".join(lines[:count]) + "\n")
            except tomllib.TOMLDecodeError:
                continue
            if _has(beginning, keys):
                return lacking + 1
            lacking = count
        return None


def _has(value: Any, keys: Keys) -> bool:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return False
    return True
