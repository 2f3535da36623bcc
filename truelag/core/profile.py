"""Define a profile: named channels, in one JSON file that is fit for git."""

from __future__ import annotations

import os
import warnings
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from truelag.core import channel_json
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, TruelagWarning, UnknownNameError
from truelag.core.files import PathLike, format_document, parse_document, read_text, replace_file
from truelag.core.limits import MAX_TEXT_BYTES, MB
from truelag.core.mix import mix
from truelag.core.stream import Ints
from truelag.core.synthetic import synthesize
from truelag.core.units import MISSING, SECOND, to_ns

PROFILE_FORMAT = 1
MAX_BYTES = 2_000_000
_FROM_A_RECORDING = " `truelag profile` makes one from a recording."
_ONE_CLOCK = "one_clock"  # a key of the file's provenance


class Profile(Mapping[str, Channel]):
    """Map names to channels. `provenance` says how they were made."""

    def __init__(self, channels: Iterable[Channel], provenance: Mapping[str, Any] | None = None) -> None:
        self.provenance = dict(provenance or {})
        self._channels = _as_siblings(channels)
        if not self._channels:
            raise TruelagError("A profile needs at least one channel.")

    @classmethod
    def load(cls, path: PathLike) -> Profile:
        """Read a profile from its JSON file."""
        if os.path.isdir(path):
            raise TruelagError(f"{path}: is a folder, and a profile is a JSON file.{_FROM_A_RECORDING}")
        profile = from_json(read_text(path), str(path))
        return cls(profile.values(), profile.provenance)

    @classmethod
    def from_delays(
        cls, delays: Mapping[str, ArrayLike], period: float, *, kind: str | None = None, origin: str = "synthetic"
    ) -> Profile:
        """Make a profile from delays in seconds, NaN where lost, of messages sent every `period` seconds.

        Nothing is reduced. For delays that were really measured, say `origin="imported"`: the channels then know their
        rate.
        """
        if not hasattr(delays, "items"):
            raise TruelagError('from_delays takes delays by channel, like {"action": delays_s}.')
        period_ns = to_ns(period, "period")
        labels = {"kind": kind, "origin": origin, "rate_hz": None if origin == "synthetic" else SECOND / period_ns}
        channels = (Channel(name, _delays_ns(name, values), period_ns) for name, values in delays.items())
        return cls(channel_json.with_labels(channel, labels, "from_delays") for channel in channels)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Mapping[str, float]]) -> Profile:
        """Make synthetic channels, from a mapping like `{"action": {"base_s": 0.005, "jitter_s": 0.001}}`."""
        return cls(synthesize(name, values, f"Channel {name!r}") for name, values in parameters.items())

    def scaled(self, factor: float, *, stalls: bool = False) -> Profile:
        """Return a copy with every delay multiplied, and with `stalls` the length of every stall too."""
        return Profile((channel.scaled(factor, stalls=stalls) for channel in self.values()), self.provenance)

    def mix(self, *others: Profile, weights: Sequence[float] | None = None) -> Profile:
        """Return a profile in which each episode meets one of the given ones, by weight, the same on all channels."""
        profiles = (self, *others)
        for other in others:
            if not isinstance(other, Profile) or set(other) != set(self):
                raise TruelagError(f"mix takes profiles with the same channels, like a.mix(b), not {self} and {other}.")
        weights = [1.0] * len(profiles) if weights is None else list(weights)
        channels = (mix(name, [profile[name] for profile in profiles], weights) for name in self)
        return Profile(channels, {"mix": [profile.provenance for profile in profiles]})

    def save(self, path: PathLike) -> None:
        """Write the profile as JSON, replacing the file atomically."""
        text = to_json(self)
        if len(text) > MAX_TEXT_BYTES:
            raise TruelagError(
                f"{path}: would take {len(text) // MB} MB, and one of over {MAX_TEXT_BYTES // MB} MB does not open. "
                "Give fewer delays, or reduce them with `truelag profile`."
            )
        replace_file(path, text)
        if len(text) > MAX_BYTES:
            message = f"{path} takes {len(text) / 1e6:.1f} MB. `truelag profile` reduces a recording to 2 MB at most."
            warnings.warn(message, TruelagWarning, stacklevel=2)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _channels=_as_siblings(attributes["_channels"].values()))  # 0.1.0 stored none

    def __getitem__(self, name: str) -> Channel:
        if name not in self._channels:
            raise UnknownNameError("Profile", "channel", name, self._channels)
        return self._channels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._channels)

    def __len__(self) -> int:
        return len(self._channels)

    def __repr__(self) -> str:
        return f"<Profile: {', '.join(self)}>"


def from_json(text: str, path: str) -> Profile:
    """Return the profile in the text of a file. `path` names it in errors."""
    document = parse_document(text, path, "profile", PROFILE_FORMAT, _FROM_A_RECORDING)
    known = ("format", "format_version", "summary", "provenance", "channels")
    for key in document:
        if key not in known:
            raise UnknownNameError(path, "key", key, known)
    entries, provenance = document.get("channels"), document.get("provenance", {})
    if not isinstance(entries, dict) or not entries:
        raise TruelagError(f'{path}: "channels" must be an object that names at least one channel.')
    if not isinstance(provenance, dict):
        raise TruelagError(f'{path}: "provenance" must be an object.')
    if not isinstance(one_clock := provenance.pop(_ONE_CLOCK, {}), dict):
        raise TruelagError(f'{path}: "{_ONE_CLOCK}" must be an object.')
    channels = channel_json.decode_all(entries, path)
    return Profile((channel_json.with_one_clock(one, one_clock.get(one.name)) for one in channels), provenance)


def to_json(profile: Profile) -> str:
    """Return the text of a profile's file."""
    one_clock = channel_json.one_clock_parts(profile.values())
    body = {
        "summary": {name: channel.summary() for name, channel in profile.items()},
        "provenance": {**profile.provenance, **({_ONE_CLOCK: one_clock} if one_clock else {})},
        "channels": {name: channel_json.encode(channel) for name, channel in profile.items()},
    }
    return format_document("profile", PROFILE_FORMAT, body)


def _as_siblings(channels: Iterable[Channel]) -> dict[str, Channel]:
    """Return the channels by name, each knowing all the others."""
    given = {channel.name: channel for channel in channels}
    contents = [(one.name, id(one.delays_ns)) for one in given.values()]
    if all([(other.name, id(other.delays_ns)) for other in one.siblings] == contents for one in given.values()):
        return given  # the channels of one profile keep their identity, so that a copy of it is equal
    alone = {name: channel.with_siblings(()) for name, channel in given.items()}
    siblings = tuple(alone.values()) if len(alone) > 1 else ()
    return {name: channel.with_siblings(siblings) for name, channel in alone.items()}


def _delays_ns(name: str, values: ArrayLike) -> Ints:
    """Convert a caller's delays in seconds, NaN where lost, to nanoseconds, MISSING where lost."""
    try:
        seconds = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TruelagError(f"Channel {name!r}: delays must be numbers of seconds ({error}).") from error
    if seconds.ndim != 1 or not seconds.size:
        raise TruelagError(f"Channel {name!r}: delays must be one row, and not empty; their shape is {seconds.shape}.")
    lost = np.isnan(seconds)
    wrong = np.flatnonzero((seconds < 0) | (seconds > 1e8))
    if wrong.size:
        raise TruelagError(
            f"Channel {name!r}: delay {wrong[0]} is {seconds[wrong[0]]}. Give seconds, zero or more, and NaN for lost."
        )
    return np.where(lost, MISSING, np.rint(np.where(lost, 0, seconds) * SECOND).astype(np.int64))
