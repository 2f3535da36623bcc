"""Other tools' JSON. Its fractions are Decimals, so that no stamp passes through a float."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from truelag.core.errors import TruelagError

_LIMIT = 2**62
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=str)


def values_in(text: str, path: str) -> Iterator[tuple[int, Any]]:
    """Each value, with where it begins. JSON Lines and appended outputs have several."""
    at = 0
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, end = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            place = f"{path}, line {error.lineno}, column {error.colno}"
            raise TruelagError(f"{place}: not valid JSON ({error.msg}). Mend it there, or copy it again.") from error
        except (RecursionError, ValueError, ArithmeticError) as error:
            raise TruelagError(f"{path}: its JSON is nested too deep, or has an endless number. Mend it.") from error
        yield at, value
        at = end


def only_value(text: str, path: str) -> Any:
    values = values_in(text, path)
    _, value = next(values)
    if next(values, None):
        raise TruelagError(f"{path}: holds several JSON documents. Save each to a file of its own.")
    return value


@contextlib.contextmanager
def shaped_as(tool: str, path: str) -> Iterator[None]:
    """Around code that takes a document's shape for granted."""
    try:
        yield
    except TruelagError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        fault = f"{error.args[0]!r} is missing" if type(error) is KeyError else str(error)[:80]
        raise TruelagError(f"{path}: not as {tool} writes its JSON ({fault}). Give the file unedited.") from error


def whole_number(value: Any, scale: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Decimal) or not -_LIMIT < value * scale < _LIMIT:
        raise ValueError(f"{str(value)[:30]!r} stands for a number")
    return round(value * scale)
