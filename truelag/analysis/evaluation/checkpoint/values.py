"""Take values of the right type and size from a configuration, or raise an error that names the key."""

from __future__ import annotations

import reprlib
from typing import Any, NoReturn

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.stream import Floats

MAX_JOINTS = 256
_LARGEST = 1e9


class Section:
    """Read the keys of one mapping. `where` names its file, and `path` its place in that file."""

    def __init__(self, values: dict[str, Any], where: str, path: str = "") -> None:
        self.values, self.where, self.path = values, where, path

    def has(self, key: str) -> bool:
        """Return whether the key is present, and not null."""
        return self.values.get(key) is not None

    def refuse(self, key: str, wanted: str) -> NoReturn:
        """Raise an error that says what the key's value must be, and what it is."""
        value = self.values.get(key)
        found = f"is {reprlib.repr(value)}" if self.has(key) else "is missing"
        if isinstance(value, list) and len(value) > 6:
            found = f"has {len(value)} values, {reprlib.repr(value)}"
        raise TruelagError(f"{self.where}: {self.path}{key} {found}. It must be {wanted}.")

    def section(self, key: str) -> Section:
        """Return the mapping under a key, which is empty if the key is absent."""
        values = self.values[key] if self.has(key) else {}
        if not isinstance(values, dict) or not all(isinstance(name, str) for name in values):
            self.refuse(key, "a mapping of names to values")
        return Section(values, self.where, f"{self.path}{key}.")

    def flag(self, key: str) -> bool:
        """Return a boolean, which is False if the key is absent."""
        if self.has(key) and not isinstance(self.values[key], bool):
            self.refuse(key, "true or false")
        return bool(self.values.get(key))

    def number(self, key: str, low: float = -_LARGEST, high: float = _LARGEST, default: float | None = None) -> float:
        """Return a number from `low` to `high`. With no default, the key is required."""
        value = self.values[key] if self.has(key) else default
        if isinstance(value, bool) or not isinstance(value, (int, float)) or not low <= value <= high:
            self.refuse(key, "a number" if high == _LARGEST else f"a number from {low:g} to {high:g}")
        return float(value)

    def count(self, key: str, low: int, high: int, default: int | None = None) -> int:
        """Return a whole number from `low` to `high`."""
        if not (value := self.number(key, low, high, default)).is_integer():
            self.refuse(key, "a whole number")
        return int(value)

    def numbers(self, key: str, size: int | None = None, default: float | None = None) -> Floats:
        """Return a list of finite numbers. If `size` is given it must have that many, and one number stands for all."""
        array = _as_array(self.values[key] if self.has(key) else default)
        if array.ndim > 1 or not array.size or not (np.abs(array) <= _LARGEST).all():
            self.refuse(key, f"a list of {size} numbers" if size else "a list of numbers")
        if size and array.ndim and array.size != size:
            self.refuse(key, f"a list of {size} numbers")
        return np.resize(array, size or array.size)

    def indices(self, key: str, limit: int) -> list[int]:
        """Return a list of different whole numbers below `limit`."""
        array = self.numbers(key)
        if (array % 1).any() or array.min() < 0 or array.max() >= limit or len(set(array)) < len(array):
            self.refuse(key, f"a list of different whole numbers from 0 to {limit - 1}")
        return [int(one) for one in array]

    def names(self, key: str) -> list[str]:
        """Return a list of names."""
        value = self.values.get(key)
        if not isinstance(value, (list, tuple)) or not all(isinstance(one, str) for one in value):
            self.refuse(key, "a list of names")
        if not 0 < len(value) <= MAX_JOINTS:
            self.refuse(key, f"a list of 1 to {MAX_JOINTS} names")
        return list(value)

    def bounds(self, key: str, size: int) -> Floats:
        """Return shape (size, 2) from one [low, high] or a list of them. An absent key gives no limits."""
        array = _as_array(self.values[key] if self.has(key) else [-np.inf, np.inf])
        if array.shape not in ((2,), (size, 2)) or not (array[..., 0] <= array[..., 1]).all():
            self.refuse(key, "[low, high]" + f", or a list of {size} such pairs" * (size > 1))
        return np.resize(array, (size, 2))


def _as_array(value: Any) -> Floats:
    """Return nested lists of numbers as an array, and anything else as NaN."""
    try:
        array = np.asarray(value)
    except ValueError:
        return np.array(np.nan)
    return array.astype(float) if array.dtype.kind in "iuf" else np.array(np.nan)
