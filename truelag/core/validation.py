"""Validate values and JSON documents with the standard library alone.

A `Rule` judges one value. A shape describes a document, and is one of these:

    a Rule
    [shape]            a list of that shape
    {key: shape}       an object. Keys that are not listed may hold anything
    MapOf(shape)       an object with any keys, whose values all have that shape

Within an object, `optional(shape)` may be absent, and `nullable(shape)` may be absent or null.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, List, Mapping, Sequence, TypeVar, Union

from truelag.core.errors import TruelagError

_T = TypeVar("_T")


class Rule:
    """Judge one value, and say in words what would be right.

    Args:
        wanted: the words that follow "must be" in an error message.
        fits: returns whether a value is valid.
        show: formats an invalid value for the message. With None, the message does not repeat the value.
    """

    def __init__(self, wanted: str, fits: Callable[[Any], bool], show: Callable[[Any], str] | None = repr) -> None:
        self.wanted, self.fits, self._show = wanted, fits, show

    def require(self, value: _T, subject: str) -> _T:
        """Return the value if it is valid. Otherwise raise a TruelagError that begins with `subject`."""
        if not self.fits(value):
            found = f", not {self._show(value)}" if self._show else ""
            raise TruelagError(f"{subject} must be {self.wanted}{found}.")
        return value


class Number(Rule):
    """Accept a number from `low` to `high`, inclusive. Booleans and NaN are not numbers."""

    def __init__(self, low: float, high: float, *, whole: bool = False) -> None:
        types = (int,) if whole else (int, float)
        wanted = f"a {'whole ' * whole}number from {low:,} to {high:,}"
        super().__init__(wanted, lambda value: type(value) in types and low <= value <= high)
        self.is_whole = whole


class Choice(Rule):
    """Accept one of a few words. `noun` says what they are, such as "QoS"."""

    def __init__(self, words: Sequence[str], noun: str) -> None:
        super().__init__(" or ".join(words), lambda value: value in words)
        self.words, self.noun = words, noun


TEXT = Rule("text", lambda value: isinstance(value, str))
BOOLEAN = Rule("true or false", lambda value: isinstance(value, bool))


def in_range(low: float, high: float, unit: str = "", show: Callable[[Any], str] | None = repr) -> Rule:
    """Return a rule for a value that is already known to be a number. The range is inclusive."""
    return Rule(f"from {low} to {high} {unit}".rstrip(), lambda value: low <= value <= high, show)


@dataclass(frozen=True)
class MapOf:
    """Describe an object with any keys, whose values all have one shape."""

    shape: Shape


@dataclass(frozen=True)
class _Omissible:
    shape: Shape
    may_be_null: bool


Shape = Union[Rule, MapOf, _Omissible, List["Shape"], Mapping[str, "Shape"]]


def optional(shape: Shape) -> Shape:
    """Return the shape of a value that may be absent from its object."""
    return _Omissible(shape, may_be_null=False)


def nullable(shape: Shape) -> Shape:
    """Return the shape of a value that may be absent from its object, or null."""
    return _Omissible(shape, may_be_null=True)


def check(value: Any, shape: Shape, place: str) -> Any:
    """Return the value if it has the shape. Otherwise raise a ValueError that names the first place that differs.

    `place` is the value's own name in the message, and is empty for a whole document.
    """
    if isinstance(shape, Rule):
        _expect(shape.fits(value), place, shape.wanted)
    elif isinstance(shape, _Omissible):
        if value is not None or not shape.may_be_null:
            check(value, shape.shape, place)
    elif isinstance(shape, list):
        _expect(isinstance(value, list), place, "a list")
        for index, item in enumerate(value):
            check(item, shape[0], f"{place}[{index}]")
    else:
        _expect(isinstance(value, dict), place, "an object")
        members = dict.fromkeys(value, shape.shape) if isinstance(shape, MapOf) else shape
        for key, member in members.items():
            if key in value or not isinstance(member, _Omissible):
                check(value.get(key), member, f"{place}[{key!r}]" if place else key)
    return value


def _expect(holds: bool, place: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{place} should be {wanted}")
