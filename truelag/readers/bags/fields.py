"""Extract the numbers in a bag's messages, by names like `/joint_states.position` or `/lowstate.motor_state[3].q`."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.stream import Floats, Ints
from truelag.readers.bags.files import Bag
from truelag.readers.bags.timing import TimeReader
from truelag.readers.bags.types import make_decoder

_MAX_VALUES = 256


class Series(NamedTuple):
    """Hold the values under one name. Each array has an element per message."""

    received_ns: Ints
    stamp_ns: Ints
    values: dict[str, Floats]  # NaN in a message that has none


def read(bag: Bag, names: Sequence[str]) -> dict[str, Series]:
    """Return the series of each name. An array or a nested message stands for all the numbers in it."""
    topics, times, decoder = set(), TimeReader(), functools.cache(make_decoder)
    rows_by_name: dict[str, list[tuple[int, int, dict[str, float]]]] = {name: [] for name in names}
    for channel, batch, rows in bag:
        topics.add(channel.topic)
        wanted = [name for name in rows_by_name if name.partition(".")[0] == channel.topic]
        if not wanted:
            continue
        where = f"{bag.source}, topic {channel.topic}"
        if (decode := decoder(channel)) is None:
            raise TruelagError(f"{where}: the bag does not define {channel.type}. Record it as MCAP, or as a table.")
        arrivals = times.read(channel, batch, rows)
        for row, received_ns, stamp_ns in zip(rows, arrivals.received_ns, arrivals.stamp_ns):
            try:
                message = decode(batch.message(row))
            except Exception as error:  # rosbags lets its generated code's own errors through
                raise TruelagError(f"{where}: a message is no {channel.type}. Copy or record it again.") from error
            for name in wanted:
                steps = re.findall(r"[^.\[\]]+", name.partition(".")[2])
                rows_by_name[name].append(
                    (received_ns, stamp_ns, dict(_select_numbers(message, steps, channel.topic, where)))
                )
    for name, found in rows_by_name.items():
        if not found:
            raise UnknownNameError(str(bag.source), "topic", name.partition(".")[0], sorted(topics))
    return {name: _make_series(found, f"{bag.source}: {name}") for name, found in rows_by_name.items()}


def _make_series(rows: list[tuple[int, int, dict[str, float]]], where: str) -> Series:
    """Return a series from each message's receive time, stamp and labelled values."""
    received_ns, stamp_ns, values = zip(*rows)
    labels = dict.fromkeys(label for row in values for label in row)
    if not 0 < len(labels) <= _MAX_VALUES:
        raise TruelagError(f"{where} holds {len(labels):,} numbers. Name a field that has from 1 to {_MAX_VALUES}.")
    columns = {label: np.array([row.get(label, np.nan) for row in values]) for label in labels}
    return Series(np.array(received_ns), np.array(stamp_ns), columns)


def _select_numbers(
    value: Any, steps: list[str], label: str, where: str, names: Sequence[str] = ()
) -> Iterator[tuple[str, float]]:
    """Yield the label and value of each number that the path `steps` selects within a decoded value.

    `names` are those that the message gives to the items of its arrays, as a JointState does.
    """
    if isinstance(value, (list, np.ndarray)):
        keys = list(names) if len(names) == len(value) else list(map(str, range(min(len(value), _MAX_VALUES + 1))))
        is_chosen = bool(steps) and (steps[0].isdigit() or bool(names))
        for index, key in enumerate(keys):
            if not is_chosen or steps[0] in (key, str(index)):
                yield from _select_numbers(value[index], steps[is_chosen:], f"{label}[{key}]", where)
    elif dataclasses.is_dataclass(value):
        fields = [field.name for field in dataclasses.fields(value) if field.name.islower() and field.name[0] != "_"]
        if steps and steps[0] not in fields:
            raise UnknownNameError(where, "field", steps[0], fields)
        item_names = getattr(value, "name", None) or getattr(value, "joint_names", None)
        for field in steps[:1] or fields:
            inner = getattr(value, field)
            yield from _select_numbers(
                inner, steps[1:], f"{label}.{field}", where, item_names if isinstance(item_names, list) else ()
            )
    elif steps:
        raise UnknownNameError(where, "field", steps[0], ())
    elif not isinstance(value, str):
        yield label, float(value)
