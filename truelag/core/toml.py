"""TOML that people write, and where in it each key stands."""

from __future__ import annotations

import bisect
import functools
import re
import sys
from collections.abc import Sequence
from typing import Any

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, describe_value_error, read_text
from truelag.core.limits import MAX_NESTING, MAX_TOML_BYTES, TOO_DEEP, check_nesting

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Keys = Sequence[str | int]

_MAX_SEARCHED = 50_000  # characters
_KEY_PART = r"""\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.){0,999}"|'[^'\n]*')[ \t]*"""
_DEEP_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_NESTING}}}")


class TomlFile:
    def __init__(self, path: PathLike, advice: str) -> None:
        """`advice` is for a file that is not TOML."""
        self.path, self._text = path, read_text(path, MAX_TOML_BYTES)
        try:
            self.document = _parsed(self._text)
        except ValueError as error:
            raise TruelagError(f"{path}: not valid TOML: {describe_value_error(error)}. {advice}") from error

    def place(self, keys: Keys) -> str:
        """The file, the line and the key, to begin a message with."""
        dotted = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in keys)[1:]
        line = self._line(keys)
        return ", ".join(filter(None, (str(self.path), f"line {line}" if line else "", dotted)))

    def _line(self, keys: Keys) -> int | None:
        """The parser keeps no positions. A key stands where the longest beginning of the file that lacks it ends."""
        lines = self._text[:_MAX_SEARCHED].split("\n")

        @functools.cache
        def beginning_has(count: int) -> bool | None:
            """None if it ends inside a value."""
            try:
                return _has(tomllib.loads("\n".join(lines[:count]) + "\n"), keys)
            except tomllib.TOMLDecodeError:
                return None

        def reached(count: int) -> bool:
            return next((has for has in map(beginning_has, range(count, len(lines) + 1)) if has is not None), False)

        line = bisect.bisect_left(range(len(lines) + 1), True, key=reached)
        return line if keys and line <= len(lines) else None


def _parsed(text: str) -> dict[str, Any]:
    if deep := _DEEP_KEY.search(text):  # the parser's memory grows with the square of a key's parts
        line = text.count("\n", 0, deep.start()) + 1
        raise ValueError(f"{TOO_DEEP} (at line {line})")
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    check_nesting(document)
    return document


def _has(value: Any, keys: Keys) -> bool:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return False
    return True
