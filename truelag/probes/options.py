"""Define a probe's option, and the options that probes of several packages share."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any, Callable, Generic, Mapping, NamedTuple, TypeVar

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, read_bytes
from truelag.core.limits import MB
from truelag.core.validation import BOOLEAN, TEXT, Choice, Number, Rule, in_range

MAX_PAYLOAD = 64 << 20
MIN_RATE_HZ, MAX_RATE_HZ = 0.001, 10_000
SEPARATOR = ","
_MIN_REQUEST_BYTES = 16

T = TypeVar("T")
OptionValues = Mapping[str, Any]
"""The values of the options that were set, by `Option.name`. Each can be written as JSON."""


class Conflict(NamedTuple):
    """Name the options that cannot be set together with another, and say why."""

    others: tuple[Option[Any], ...]
    reason: str  # follows the option's flag in the message


@dataclass(frozen=True)
class Option(Generic[T]):
    """Describe one option, for the command line, the bundle, lab files and agents alike.

    Probes that share an option hold the same object, or a copy from `dataclasses.replace` with their own `default`,
    `limit`, `is_fixed` or `read_file`.
    """

    name: str
    """The key in a lab file. With hyphens for underscores, it is also the flag. A switch defaults to False."""
    accepts: Rule
    """The type, and the values that any probe could take: a `Number`, a `Choice`, `BOOLEAN` or `TEXT`."""
    default: T
    help: str
    metavar: str | None = None
    """The value's placeholder in help. Without one, a `Choice` lists its words."""
    limit: Rule | Callable[[OptionValues], Rule] | None = None
    """The values that this probe takes, if they are fewer. A function computes the rule from the other options."""
    conflict: Conflict | None = None
    read_file: Callable[[PathLike], str] | None = None
    """If set, the user gives a path, and the option's value is what this function reads from that file."""
    is_fixed: bool = False
    """Whether this probe has the value, but the user cannot change it."""
    is_message_size: bool = False
    """Whether the value is the size of a message in bytes, which counts towards an agent's --max-load."""
    agent_refusal: str | None = None
    """If set, an agent refuses a plan that sets the option, with this message."""
    plan_key: str | None = None
    """The key in a station's plan, if it is not `name`."""
    help_shows_default: bool = False
    bundle_help: str | None = None
    """The text in the bundle's help, if it is not `help`."""
    is_adaptive: bool = False
    """Whether the probe may depart from the default. A value that the user gives is then set, even if it is equal."""
    is_repeatable: bool = False
    """Whether the user may give several paths. The value is then what `read_file` returns, joined by `SEPARATOR`."""

    def flag(self, dashes: str = "--") -> str:
        """Return the option's flag, such as `--reply-size`, or with no dashes its key in a lab file."""
        return dashes + self.name.replace("_", "-") if dashes else self.name

    @property
    def value_type(self) -> type:
        """Return the type of the option's values."""
        if isinstance(self.accepts, Number):
            return int if self.accepts.is_whole else float
        return bool if self.accepts is BOOLEAN else str

    def load(self, argument: Any) -> Any:
        """Return the option's value, given what the user wrote: the content of its files, if it takes paths."""
        if self.read_file is None or argument is None:
            return argument
        paths = argument if isinstance(argument, (list, tuple)) else [argument]
        return SEPARATOR.join(map(self.read_file, paths)) if paths else None

    def check(self, values: OptionValues, dashes: str) -> None:
        """Raise a TruelagError if `values` sets this option to a bad value, or beside one that it conflicts with."""
        if self.name not in values:
            return
        limit = self.limit(values) if callable(self.limit) else self.limit
        (limit or self.accepts).require(values[self.name], self.flag(dashes))
        if self.conflict and any(other.name in values for other in self.conflict.others):
            others = " and ".join(other.flag(dashes) for other in self.conflict.others)
            raise TruelagError(f"{self.flag(dashes)} {self.conflict.reason}. Leave out {others}.")


def read_key(path: PathLike) -> str:
    """Return the text of a key file. Its encoding and outer white space are ignored, so any editor can save it.

    Both ends must derive the same key, whatever their versions, so this rule for a file of raw bytes never changes.
    """
    data = read_bytes(path, MB)
    try:
        key = data.decode(json.detect_encoding(data)).strip()
    except UnicodeDecodeError:
        key = data.decode("cp1252", "replace").strip()
    if not key:
        raise TruelagError(f"{path}: the key file is empty. Make one with `openssl rand -hex 32 > {path}`.")
    return key


def _rate_limit(min_hz: float) -> Rule:
    return in_range(min_hz, MAX_RATE_HZ, "Hz", show="{:g}".format)


RATE: Option[float] = Option(
    "rate",
    Number(MIN_RATE_HZ, MAX_RATE_HZ),
    100.0,
    "Probes a second: 100 by default, 10 for ICMP and ZeroMQ, up to 5 for openpi and GR00T, 1 for NTP.",
    "HZ",
    limit=_rate_limit(MIN_RATE_HZ),
    plan_key="rate_hz",
    bundle_help="Probes a second.",
)
SIZE: Option[int] = Option(
    "size",
    Number(1, MAX_PAYLOAD, whole=True),
    256,
    "Bytes of payload in each direction: 256 by default.",
    "B",
    limit=in_range(_MIN_REQUEST_BYTES, MAX_PAYLOAD, "bytes"),
    is_message_size=True,
    bundle_help="Bytes of payload.",
)
DSCP: Option[int] = Option(
    "dscp",
    Number(0, 63, whole=True),
    0,
    "The traffic class, from 0 to 63.",
    "N",
    limit=in_range(0, 63),
    help_shows_default=True,
)
POISSON: Option[bool] = Option("poisson", BOOLEAN, False, "Send at random times, not on a period.")
KEY: Option[str | None] = Option(
    "key", TEXT, None, "A text file with the key that both ends share.", "FILE", read_file=read_key
)
"""The reflector's key. A lab file gives it under the probed host, and not under the probe."""
TIMESTAMPS: Option[str] = Option(
    "timestamps",
    Choice(("hardware", "kernel", "user"), "kind of timestamps"),
    "hardware",
    "The best timestamps to use, where the host has them.",
    help_shows_default=True,
    bundle_help="",
)
"""The one option that every probe takes without listing it."""


def rate_option(default_hz: float, min_hz: float = MIN_RATE_HZ) -> Option[float]:
    """Return `RATE` with one probe's own default and lower limit."""
    return replace(RATE, default=default_hz, limit=_rate_limit(min_hz))
