"""Budget files: TOML, with a table of limits for each stream or pattern."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from truelag.analysis.gates.metrics import COUNT, MISS_COUNT, RATE, SHARE, TIME, Metric, find_metric
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike
from truelag.core.toml import TomlFile
from truelag.core.units import SECOND, parse_duration, parse_share

BUDGET_FORMAT = 1
_EXAMPLE = 'like [streams."balance/lateness"] with p99 = "200us" under it'
_WANTED = {
    TIME: 'a duration in quotes, like "2ms"',
    SHARE: 'a percentage in quotes, like "0.1%"',
    COUNT: "a whole number, like 3",
    RATE: 'a rate, like "990Hz"',
}


class Limit(NamedTuple):
    metric: Metric
    value: float


class Section(NamedTuple):
    pattern: str
    limits: list[Limit]
    deadline_s: float | None


class Budget(NamedTuple):
    name: str
    sections: list[Section]


def load_budget(path: PathLike) -> Budget:
    document = TomlFile(path, f"Put names and durations in plain quotes, {_EXAMPLE}. Write p99.9 as p999.").document
    for key, value in document.items():
        if key not in ("streams", "format_version"):
            if isinstance(value, dict) and not key.lower().startswith("str"):
                raise TruelagError(f'{path}: the table [{key}] should be [streams."{key}"].')
            raise UnknownNameError(str(path), "key", key, ("streams", "format_version"))
    version = document.get("format_version", BUDGET_FORMAT)
    if type(version) is not int or version < 1:
        raise TruelagError(f"{path}: format_version should be {BUDGET_FORMAT}, with no quotes, not {version!r}.")
    if version != BUDGET_FORMAT:
        raise TruelagError(
            f"{path}: budget format version {version!r} is not one that this truelag reads, which is {BUDGET_FORMAT}. "
            "Upgrade truelag."
        )
    return parse_budget(document.get("streams"), str(path))


def parse_budget(streams: Any, name: str) -> Budget:
    """From what stands under `streams`."""
    if not isinstance(streams, Mapping) or not streams:
        raise TruelagError(f"{name}: holds no limits. Give each stream a table, {_EXAMPLE}.")
    return Budget(name, [parse_section(key, table, f'{name}, [streams."{key}"]') for key, table in streams.items()])


def parse_section(pattern: str, table: Any, where: str) -> Section:
    entries = dict(_undotted(table)) if isinstance(table, Mapping) else {}
    deadline = entries.pop("deadline", None)
    if not entries:
        raise TruelagError(f"{where}: holds no limits. Give each stream a table, {_EXAMPLE}.")
    limits = []
    for key, value in entries.items():
        metric = find_metric(key, where, "key", others=("deadline",))
        metric = MISS_COUNT if key == "misses" and type(value) is int else metric
        limits.append(Limit(metric, _value(value, metric.unit, f"{where}, {key}")))
    if deadline is not None and not any("misses" in limit.metric.name for limit in limits):
        raise TruelagError(f"{where}: a deadline alone limits nothing. Add misses or consecutive_misses, or use max.")
    return Section(pattern, limits, None if deadline is None else _value(deadline, TIME, f"{where}, deadline"))


def _undotted(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """TOML reads `p99.9 = ...` as a table `p99` with a key `9`."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        else:
            yield key, value


def _value(value: Any, unit: str, where: str) -> float:
    text = str(value).strip()
    if text == "0" or (unit == COUNT and type(value) is int and value > 0):
        return int(text)
    if unit == TIME and isinstance(value, str):
        return parse_duration(text, where) / SECOND
    if unit == SHARE and isinstance(value, str) and (share := parse_share(text, where)) < 1:
        return share
    if unit == RATE and (match := re.fullmatch(r"(\d+(?:\.\d*)?)\s*(?:(k?)hz)?", text, re.IGNORECASE)):
        return float(match[1]) * (1000 if match[2] else 1)
    raise TruelagError(f"{where}: {value!r} should be {_WANTED[unit]}.")
