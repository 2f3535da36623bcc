"""Checks for voluptuous, whose messages say what would be right."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from voluptuous import Invalid, Schema

from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.files import printable
from truelag.probes.settings import MAX_PAYLOAD, QOS

Check = Callable[[Any], Any]


def table(required: Mapping[str, Check], optional: Mapping[str, Check] | None = None) -> Check:
    checks = {**required, **(optional or {})}
    schema = Schema(checks)

    def check(value: Any) -> Any:
        _expect(isinstance(value, dict), value, f"a table, with the keys {', '.join(checks)}")
        for key in value:
            if key not in checks:
                raise Invalid(unknown_name_message("key", key, checks), [key])
        for key in required:
            if key not in value:
                raise Invalid(f"the key {key!r} is missing. Add it.")
        return schema(value)

    return check


def named(item: Check, most: int) -> Check:
    """A table of things under names that the user chooses, and that become part of streams' names."""
    schema = Schema({str: item})

    def check(value: Any) -> Any:
        _expect(isinstance(value, dict), value, "tables that each have a name, like [hosts.robot] or [probes.wifi]")
        if len(value) > most:
            raise Invalid(f"has {len(value)} entries. Keep it to {most}.")
        for key in value:
            if not _is_name(key):
                raise Invalid(f"{key!r} should be {_NAME}.", [key])
        return schema(value)

    return check


def several(item: Check, most: int, example: str) -> Check:
    schema = Schema([item])
    return lambda value: schema(_expect(isinstance(value, list) and len(value) <= most, value, example))


def one_of(words: Collection[str], noun: str) -> Check:
    def check(value: Any) -> Any:
        if text(value) not in words:
            raise Invalid(unknown_name_message(noun, value, words))
        return value

    return check


def number(least: float, most: float, *, whole: bool = False) -> Check:
    kinds, wanted = ((int,), "a whole number") if whole else ((int, float), "a number")
    wanted += f" from {least:,} to {most:,}, with no quotes"
    return lambda value: _expect(type(value) in kinds and least <= value <= most, value, wanted)


def measure(parse: Callable[[str, str], int], least: int, most: int, wanted: str) -> Check:
    """A text with a unit, which `parse` turns into a number."""

    def check(value: Any) -> int:
        try:
            amount = parse(value, "") if isinstance(value, str) else None
        except TruelagError:
            amount = None
        _expect(amount is not None and least <= amount <= most, value, wanted)
        return amount or 0

    return check


def nothing_or(check: Check) -> Check:
    return lambda value: None if value is None else check(value)


def text(value: Any) -> Any:
    return _expect(isinstance(value, str) and _TEXT.fullmatch(value) is not None, value, "a text in quotes")


def name(value: Any) -> Any:
    return _expect(_is_name(text(value)), value, _NAME)


def switch(value: Any) -> Any:
    return _expect(isinstance(value, bool), value, "true or false")


_TEXT = re.compile("[^\0\ud800-\udfff]{1,4096}")
_NAME = "a name of up to 40 letters, digits, - and _"


def _is_name(value: str) -> bool:
    return re.fullmatch(r"\w[\w-]{0,39}", value) is not None


def _expect(holds: bool, value: Any, wanted: str) -> Any:
    if not holds:
        whole = "this table" if isinstance(value, dict) else "this list" if isinstance(value, list) else None
        shown = whole or printable(json.dumps(value, default=str, ensure_ascii=False)[:60])
        raise Invalid(f"{shown} should be {wanted}.")
    return value


SETTINGS = {
    "rate_hz": number(0.001, 10_000),
    "size": number(1, MAX_PAYLOAD, whole=True),
    "reply_size": nothing_or(number(1, MAX_PAYLOAD, whole=True)),
    "qos": nothing_or(one_of(QOS, "QoS")),
    "dscp": number(0, 63, whole=True),
    "poisson": switch,
    "timestamps": one_of(("hardware", "kernel", "user"), "kind of timestamps"),
}
"""A probe's options, as a lab file and an agent both take them."""
