"""A channel as it stands in a profile's file."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Iterator

import numpy as np

from truelag.core.channel import Channel, Segments
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.limits import MAX_STREAMS
from truelag.core.mix import Mix, mix
from truelag.core.stream import KINDS, ORIGINS, Ints
from truelag.core.synthetic import schedule, synthesize
from truelag.core.units import MISSING

_MAX_TICKS = 2**27
_MAX_DRAWN = 50_000_000
_LONGEST_NS = 2**58


def _positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < _LONGEST_NS


_LABELS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "kind": ("one of " + ", ".join(KINDS), lambda value: value in KINDS),
    "origin": ("one of " + ", ".join(ORIGINS), lambda value: value in ORIGINS),
    "source": ("text", lambda value: isinstance(value, str)),
    "rate_hz": ("a positive number", _positive),
    "size_bytes": ("a positive number", _positive),
    "error_bound_s": ("a positive number", _positive),
    "assumed": ("text", lambda value: isinstance(value, str)),
}
_SAMPLE_KEYS = ("tick_ns", "unit_ns", "delays", "gaps", "segment_ticks", "segment_order")


def labels_of(channel: Channel) -> dict[str, Any]:
    return {key: getattr(channel, key) for key in _LABELS}


def encode(channel: Channel) -> dict[str, Any]:
    if isinstance(channel, Mix):
        return {"mix": [{"weight": weight, **encode(part)} for weight, part in channel.parts]}
    entry = labels_of(channel)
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


def decode_all(entries: dict[str, Any], path: str) -> list[Channel]:
    """A few bytes of parameters stand for millions of samples, so all are counted before any is drawn."""
    places = {name: f"{path}, channel {name!r}" for name in entries}
    recordings = [one for name, entry in entries.items() for one in _recordings(entry, places[name])]
    if len(recordings) > MAX_STREAMS:
        raise TruelagError(f"{path}: has {len(recordings):,} channels and parts of mixes. Keep it to {MAX_STREAMS:,}.")
    drawn = sum(schedule(entry["parameters"], where)[1] for entry, where in recordings if "parameters" in entry)
    if drawn > _MAX_DRAWN:
        raise TruelagError(
            f"{path}: its parameters ask for {drawn:,} samples in all, and the limit is {_MAX_DRAWN:,}. "
            "Shorten duration_s, or lengthen period_s."
        )
    return [_decode(name, entry, places[name]) for name, entry in entries.items()]


def _recordings(entry: Any, where: str) -> Iterator[tuple[dict[str, Any], str]]:
    if isinstance(entry, dict) and isinstance(entry.get("mix"), list):
        for place, part in enumerate(entry["mix"]):
            yield from _recordings(part, f'{where}, "mix"[{place}]')
    elif isinstance(entry, dict):
        yield entry, where


def _decode(name: str, entry: Any, where: str) -> Channel:
    if isinstance(entry, dict) and "mix" in entry:
        return _decode_mix(name, entry, where)
    if not isinstance(entry, dict) or not {"parameters", "delays"} & entry.keys():
        raise TruelagError(f'{where}: needs "delays", or parameters like {{"parameters": {{"base_s": 0.005}}}}.')
    known = [*_LABELS, *(("parameters",) if "parameters" in entry else _SAMPLE_KEYS)]
    for key in entry:
        if key not in known:
            raise UnknownNameError(where, "key", key, known)
    written = "parameters" in entry
    channel = synthesize(name, entry["parameters"], where) if written else _decode_samples(name, entry, where)
    return labelled(channel, entry, where)


def labelled(channel: Channel, entry: dict[str, Any], where: str) -> Channel:
    """The channel with the kind, origin and other labels that `entry` gives."""
    labels = {key: entry[key] for key in _LABELS if entry.get(key) is not None}
    for key, value in labels.items():
        wanted, fits = _LABELS[key]
        if not fits(value):
            raise TruelagError(f"{where}: {key} must be {wanted}, not {value!r}.")
    return replace(channel, **labels)


def _decode_mix(name: str, entry: dict[str, Any], where: str) -> Channel:
    parts = entry["mix"]
    if len(entry) > 1 or not (isinstance(parts, list) and parts and all(isinstance(part, dict) for part in parts)):
        raise TruelagError(f'{where}: "mix" must stand alone, and be a list of channels, each with a "weight".')
    entries = ({key: value for key, value in part.items() if key != "weight"} for part in parts)
    channels = [_decode(name, one, f'{where}, "mix"[{place}]') for place, one in enumerate(entries)]
    return mix(name, channels, [part.get("weight", 1) for part in parts], where)


def _decode_samples(name: str, entry: dict[str, Any], where: str) -> Channel:
    def whole(key: str) -> int:
        value = entry.get(key)
        if type(value) is not int or not _positive(value):
            raise TruelagError(f'{where}: "{key}" must be a positive whole number, not {value!r}.')
        return value

    def wholes(key: str, most: int, *, nulls: bool = False) -> Ints:
        values = entry.get(key)
        if not isinstance(values, list) or not values:
            raise TruelagError(f'{where}: "{key}" must be a list of whole numbers, and not empty.')
        for place, value in enumerate(values):
            if not ((type(value) is int and 0 <= value <= most) or (nulls and value is None)):
                raise TruelagError(f'{where}: "{key}"[{place}] must be a whole number from 0 to {most}, not {value!r}.')
        return np.array([MISSING if value is None else value for value in values], dtype=np.int64)

    unit = whole("unit_ns")
    delays = wholes("delays", _LONGEST_NS // unit, nulls=True)
    delays[delays != MISSING] *= unit
    gaps = wholes("gaps", _MAX_TICKS) if "gaps" in entry else None
    if gaps is not None and (len(gaps) != len(delays) or gaps[-1] == 0 or gaps.sum() > _MAX_TICKS):
        raise TruelagError(f'{where}: "gaps" must match "delays" in length, end above 0 and total under {_MAX_TICKS}.')
    channel = Channel(name, delays, whole("tick_ns"), gaps)
    if {"segment_ticks", "segment_order"} & entry.keys():
        length = whole("segment_ticks")
        pieces, rest = divmod(channel.ticks, length)
        if rest:
            raise TruelagError(f'{where}: "segment_ticks" must divide the {channel.ticks} stored ticks.')
        channel = replace(channel, segments=Segments(length, wholes("segment_order", pieces - 1)))
    if channel.ticks * channel.tick_ns > _LONGEST_NS:
        raise TruelagError(f'{where}: it would last for years. Check "tick_ns".')
    return channel
