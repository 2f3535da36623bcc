"""Parse other tools' JSON. Fractions become Decimals, so that no timestamp passes through a float."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from truelag.core.errors import TruelagError

_MAX_MAGNITUDE = 2**62
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=str)


def iter_json_values(text: str, path: str) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with its offset in the text. JSON Lines and appended outputs have several."""
    offset = 0
    while (offset := json.decoder.WHITESPACE.match(text, offset).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, end = _DECODER.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            place = f"{path}, line {error.lineno}, column {error.colno}"
            raise TruelagError(f"{place}: not valid JSON ({error.msg}). Mend it there, or copy it again.") from error
        except (RecursionError, ValueError, ArithmeticError) as error:
            raise TruelagError(f"{path}: its JSON is nested too deep, or has an endless number. Mend it.") from error
        yield offset, value
        offset = end


def parse_single_json(text: str, path: str) -> Any:
    """Return the text's one JSON document, or raise an error if it has several."""
    values = iter_json_values(text, path)
    _, value = next(values)
    if next(values, None):
        raise TruelagError(f"{path}: holds several JSON documents. Save each to a file of its own.")
    return value


@contextlib.contextmanager
def expect_structure(tool: str, path: str) -> Iterator[None]:
    """Turn the errors of code that assumes a tool's JSON structure into one that names the file and the tool."""
    try:
        yield
    except TruelagError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        fault = f"{error.args[0]!r} is missing" if type(error) is KeyError else str(error)[:80]
        raise TruelagError(f"{path}: not as {tool} writes its JSON ({fault}). Give the file unedited.") from error


def to_integer(value: Any, scale: int = 1) -> int:
    """Return a JSON number times `scale`, rounded. Raise ValueError for a non-number, or one beyond 2**62."""
    if (
        isinstance(value, bool)
        or not isinstance(value, int | Decimal)
        or not -_MAX_MAGNITUDE < value * scale < _MAX_MAGNITUDE
    ):
        raise ValueError(f"{str(value)[:30]!r} stands for a number")
    return round(value * scale)
