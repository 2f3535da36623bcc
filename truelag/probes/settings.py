"""Hold what one probe is asked to do."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import TypedDict, cast

from truelag.core.errors import TruelagError
from truelag.core.files import hide_passwords
from truelag.core.units import SECOND
from truelag.probes.options import Option, OptionValues, T
from truelag.probes.spec import Endpoint, NamePattern, ProbeSpec
from truelag.system.address import Address

DEFAULT_DURATION_NS = 30 * SECOND
ENDLESS_NS = 2**59
"""The duration of a probe of `watch`, which keeps only its last windows. It is longer than any that can be given."""


class SettingsJson(TypedDict):
    """Describe `Settings` on their way to a worker process. `registry.settings_from_json` reads them."""

    target: str
    duration_ns: int
    values: OptionValues


@dataclass(frozen=True)
class Settings:
    """Hold a probe's target, duration and options. `registry.make_settings` builds and checks them."""

    spec: ProbeSpec
    target: str
    duration_ns: int = DEFAULT_DURATION_NS
    values: OptionValues = field(default_factory=dict)  # only those that are set: see `make_settings`

    def __getitem__(self, option: Option[T]) -> T:
        """Return the option's value, or else this probe's default, or else the option's general default."""
        return cast(T, self.values.get(option.name, (self.spec.find_option(option.name) or option).default))

    def to_json(self) -> SettingsJson:
        return {"target": self.target, "duration_ns": self.duration_ns, "values": dict(self.values)}

    @property
    def name(self) -> str:
        """Return the part of the target that follows the scheme."""
        return self.target[len(self.spec.scheme) :]

    @property
    def is_remote(self) -> bool:
        """Return whether the probe sends to the target's address."""
        return isinstance(self.spec.target, Endpoint) and not self.spec.target.is_listening

    @property
    def is_listening(self) -> bool:
        """Return whether the probe binds the target's address on its own host."""
        return isinstance(self.spec.target, Endpoint) and self.spec.target.is_listening

    @property
    def address(self) -> Address:
        """Return the host and port of a target that is an `Endpoint`."""
        default_port = self.spec.target.default_port if isinstance(self.spec.target, Endpoint) else None
        return Address.parse(self.name.rstrip("/") if self.spec.scheme else self.name, "TARGET", default_port)

    @property
    def full_target(self) -> str:
        """Return the target as runs and messages give it, with its default port written out and no password."""
        if isinstance(self.spec.target, NamePattern):
            return hide_passwords(self.target)
        return self.spec.scheme + (str(self.address) if self.spec.target.has_port else self.address.host)

    @property
    def message_bytes(self) -> int:
        """Return the size of the probe's request or of its reply, whichever is larger, or 0 if it has neither."""
        return max((self[option] or 0 for option in self.spec.options if option.is_message_size), default=0)

    def with_address(self, address: Address) -> Settings:
        """Return the same settings for another address."""
        return replace(self, target=self.spec.scheme + str(address))

    def check_target(self) -> None:
        """Raise a TruelagError if the target does not have the form that the probe declares."""
        form = self.spec.target
        if isinstance(form, NamePattern):
            if not re.fullmatch(form.regex, self.name, re.ASCII):
                raise TruelagError(f"TARGET should be like {self.spec.scheme}{form.example}, not {self.target!r}.")
            return
        host, port = self.address
        if port and not form.has_port:
            raise TruelagError(f"{self.target}: {self.spec.noun} has no port. Leave it out.")
        if (self.is_remote and not host) or (form.has_port and not port):
            raise TruelagError(f"TARGET needs a host and a port above 0, not {self.target!r}.")
