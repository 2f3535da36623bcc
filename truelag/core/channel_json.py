"""Convert a channel to and from its entry in a profile's file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Dict, Iterable, Iterator, Mapping, cast

import numpy as np

from truelag.core.channel import Channel, Segments
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.limits import MAX_STREAMS
from truelag.core.mix import Mix, mix
from truelag.core.stream import KINDS, ORIGINS, Ints
from truelag.core.synthetic import sample_schedule, synthesize
from truelag.core.units import MISSING
from truelag.core.validation import TEXT, Rule

ChannelJson = Dict[str, Any]
"""A channel's entry in a profile's file. It may hold anything until it has been decoded."""

_MAX_TICKS = 2**27
_MAX_SYNTHETIC_SAMPLES = 50_000_000
_MAX_DURATION_NS = 2**58

_POSITIVE = Rule("a positive number", lambda value: type(value) in (int, float) and 0 < value < _MAX_DURATION_NS)
_POSITIVE_WHOLE = Rule("a positive whole number", lambda value: type(value) is int and _POSITIVE.fits(value))
_NON_EMPTY_LIST = Rule(
    "a list of whole numbers, and not empty", lambda value: isinstance(value, list) and bool(value), show=None
)
_LABELS = {
    "kind": Rule("one of " + ", ".join(KINDS), lambda value: value in KINDS),
    "origin": Rule("one of " + ", ".join(ORIGINS), lambda value: value in ORIGINS),
    "source": TEXT,
    "rate_hz": _POSITIVE,
    "size_bytes": _POSITIVE,
    "error_bound_s": Rule("0 or a positive number", lambda value: _POSITIVE.fits(value) or repr(value) in ("0", "0.0")),
    "assumed": TEXT,
}
_SAMPLE_KEYS = ("tick_ns", "unit_ns", "delays", "gaps", "segment_ticks", "segment_order")


def labels_of(channel: Channel) -> dict[str, str | float | None]:
    """Return the channel's kind, origin and other labels, by their keys in the file."""
    return {key: getattr(channel, key) for key in _LABELS}


def encode(channel: Channel) -> ChannelJson:
    """Return the channel's entry. Delays are stored as multiples of their greatest common divisor."""
    if isinstance(channel, Mix):
        return {"mix": [{"weight": weight, **encode(part)} for weight, part in channel.parts]}
    entry: ChannelJson = {**labels_of(channel), "error_bound_s": channel.error_bound_s or None}  # see `one_clock_parts`
    if channel.parameters is not None:
        return {**entry, "parameters": channel.parameters}
    lost = channel.delays_ns == MISSING
    unit = int(np.gcd.reduce(channel.delays_ns[~lost], initial=0)) or 1
    delays = (channel.delays_ns // unit).astype(object)
    delays[lost] = None
    entry.update(tick_ns=channel.tick_ns, unit_ns=unit, delays=delays.tolist())
    if channel.gaps is not None:
        entry["gaps"] = channel.gaps.tolist()
    if channel.segments:
        entry.update(segment_ticks=channel.segments.ticks, segment_order=channel.segments.order.tolist())
    return entry


def one_clock_parts(channels: Iterable[Channel]) -> dict[str, list[int]]:
    """Return the indices of each channel's parts that were timed on one clock, by its name.

    Version 0.1.0 refuses an entry with a bound of 0 or with a new key, so a file lists these apart from its entries.
    """
    indices = {one.name: [at for at, (_, part) in enumerate(one.parts) if part.error_bound_s == 0] for one in channels}
    return {name: found for name, found in indices.items() if found}


def with_one_clock(channel: Channel, indices: object) -> Channel:
    """Return the channel with a bound of 0 on the parts that `one_clock_parts` listed."""
    parts = [
        (weight, replace(part, error_bound_s=part.error_bound_s or 0.0) if at in indices else part)
        for at, (weight, part) in enumerate(channel.parts)
        if isinstance(indices, list)
    ]
    if not parts:
        return channel
    return replace(channel, mixed=tuple(parts)) if isinstance(channel, Mix) else parts[0][1]


def decode_all(entries: Mapping[str, object], path: str) -> list[Channel]:
    """Return the channels of a profile's entries, or raise a TruelagError that names the faulty one.

    A few bytes of parameters stand for millions of samples, so all samples are counted before any is drawn.
    """
    places = {name: f"{path}, channel {name!r}" for name in entries}
    leaves = [one for name, entry in entries.items() for one in _leaf_entries(entry, places[name])]
    if len(leaves) > MAX_STREAMS:
        raise TruelagError(f"{path}: has {len(leaves):,} channels and parts of mixes. Keep it to {MAX_STREAMS:,}.")
    drawn = sum(sample_schedule(entry["parameters"], where)[1] for entry, where in leaves if "parameters" in entry)
    if drawn > _MAX_SYNTHETIC_SAMPLES:
        raise TruelagError(
            f"{path}: its parameters ask for {drawn:,} samples in all, and the limit is {_MAX_SYNTHETIC_SAMPLES:,}. "
            "Shorten duration_s, or lengthen period_s."
        )
    return [_decode(name, entry, places[name]) for name, entry in entries.items()]


def _leaf_entries(entry: object, where: str) -> Iterator[tuple[ChannelJson, str]]:
    """Yield the entry and its place in messages or, for a mix, those of each of its parts."""
    if isinstance(entry, dict) and isinstance(entry.get("mix"), list):
        for index, part in enumerate(entry["mix"]):
            yield from _leaf_entries(part, f'{where}, "mix"[{index}]')
    elif isinstance(entry, dict):
        yield entry, where


def _decode(name: str, entry: object, where: str) -> Channel:
    """Return the channel that an entry describes: a mix, parameters or samples."""
    if isinstance(entry, dict) and "mix" in entry:
        return _decode_mix(name, entry, where)
    if not isinstance(entry, dict) or not {"parameters", "delays"} & entry.keys():
        raise TruelagError(f'{where}: needs "delays", or parameters like {{"parameters": {{"base_s": 0.005}}}}.')
    known = [*_LABELS, *(("parameters",) if "parameters" in entry else _SAMPLE_KEYS)]
    for key in entry:
        if key not in known:
            raise UnknownNameError(where, "key", key, known)
    is_synthetic = "parameters" in entry
    channel = synthesize(name, entry["parameters"], where) if is_synthetic else _decode_samples(name, entry, where)
    return with_labels(channel, entry, where)


def with_labels(channel: Channel, entry: ChannelJson, where: str) -> Channel:
    """Return the channel with the kind, origin and other labels that `entry` gives."""
    labels = {key: entry[key] for key in _LABELS if entry.get(key) is not None}
    for key, value in labels.items():
        _LABELS[key].require(value, f"{where}: {key}")
    return replace(channel, **labels)


def _decode_mix(name: str, entry: ChannelJson, where: str) -> Channel:
    parts = entry["mix"]
    if len(entry) > 1 or not (isinstance(parts, list) and parts and all(isinstance(part, dict) for part in parts)):
        raise TruelagError(f'{where}: "mix" must stand alone, and be a list of channels, each with a "weight".')
    entries = ({key: value for key, value in part.items() if key != "weight"} for part in parts)
    channels = [_decode(name, one, f'{where}, "mix"[{index}]') for index, one in enumerate(entries)]
    return mix(name, channels, [part.get("weight", 1) for part in parts], where)


def _decode_samples(name: str, entry: ChannelJson, where: str) -> Channel:
    def read_integer(key: str) -> int:
        return cast(int, _POSITIVE_WHOLE.require(entry.get(key), f'{where}: "{key}"'))

    def read_integers(key: str, maximum: int, *, nulls: bool = False) -> Ints:
        values = _NON_EMPTY_LIST.require(entry.get(key, ()), f'{where}: "{key}"')
        rule = Rule(f"a whole number from 0 to {maximum}", lambda value: type(value) is int and 0 <= value <= maximum)
        for index, value in enumerate(values):
            if not (rule.fits(value) or (nulls and value is None)):  # the place is formatted only for an error
                rule.require(value, f'{where}: "{key}"[{index}]')
        return np.array([MISSING if value is None else value for value in values], dtype=np.int64)

    unit = read_integer("unit_ns")
    delays = read_integers("delays", _MAX_DURATION_NS // unit, nulls=True)
    delays[delays != MISSING] *= unit
    gaps = read_integers("gaps", _MAX_TICKS) if "gaps" in entry else None
    if gaps is not None and (len(gaps) != len(delays) or gaps[-1] == 0 or gaps.sum() > _MAX_TICKS):
        raise TruelagError(f'{where}: "gaps" must match "delays" in length, end above 0 and total under {_MAX_TICKS}.')
    channel = Channel(name, delays, read_integer("tick_ns"), gaps)
    if {"segment_ticks", "segment_order"} & entry.keys():
        length = read_integer("segment_ticks")
        segment_count, remainder = divmod(channel.ticks, length)
        if remainder:
            raise TruelagError(f'{where}: "segment_ticks" must divide the {channel.ticks} stored ticks.')
        channel = replace(channel, segments=Segments(length, read_integers("segment_order", segment_count - 1)))
    if channel.ticks * channel.tick_ns > _MAX_DURATION_NS:
        raise TruelagError(f'{where}: it would last for years. Check "tick_ns".')
    return channel
