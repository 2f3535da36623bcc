"""Define the keys of a lab file, and check each value by itself. `lab_file` checks how they relate."""

from __future__ import annotations

import re
from typing import Any, TypedDict

from voluptuous import Invalid

from truelag.analysis.chains.stage_spec import MAX_STAGES
from truelag.core.units import SECOND, UNITS, parse_amount, parse_duration
from truelag.lab import schema
from truelag.lab.model import REACHES
from truelag.lab.protocol import MAX_PATIENCE_NS
from truelag.lab.schema import list_of, named_tables, number, one_of, quantity, table, text
from truelag.probes import traffic
from truelag.probes.options import KEY
from truelag.probes.registry import OPTIONS

LAB_FORMAT = 1

PROBE_OPTIONS = sorted((one for one in OPTIONS.values() if one is not KEY), key=lambda one: one.read_file is not None)
"""The options that a probe's table may set. Those that name a file come last."""


class HostTable(TypedDict, total=False):
    """Describe a checked `[hosts.NAME]`. Only `reach` is required."""

    reach: str
    address: tuple[str, ...]
    port: int
    reflector_key: str
    ssh: str
    python: str
    agent_key: str
    agent_port: int
    ros_domain: int


class ChainTable(TypedDict, total=False):
    """Describe a checked `[chains.NAME]`. Only `stages` is required."""

    stages: list[str]
    policy: str


ProbeTable = TypedDict("ProbeTable", {"from": str, "target": str, "publisher": str}, total=False)
"""A checked `[probes.NAME]`, which may also hold any of `PROBE_OPTIONS`. `from` and `target` are required."""
LoadTable = TypedDict("LoadTable", {"from": str, "to": str, "rate": int, "frames": float}, total=False)
"""A checked member of a phase's `load`, with `rate` in bit/s. Only `frames` is optional."""


class PhaseTable(TypedDict, total=False):
    """Describe a checked `[[phases]]`. Only `load` is optional."""

    name: str
    duration: int  # in ns
    load: list[LoadTable]


class LabDocument(TypedDict, total=False):
    """Describe a checked lab file. Only `hosts` and `probes` are required."""

    hosts: dict[str, HostTable]
    probes: dict[str, ProbeTable]
    patience: int  # in ns
    phases: list[PhaseTable]
    chains: dict[str, ChainTable]
    channels: dict[str, str]
    budgets: object  # not checked yet


def check_document(document: object) -> LabDocument:
    """Return a parsed lab file with its durations and rates as numbers, or raise `voluptuous.Invalid`."""
    checked: LabDocument = _LAB(document)
    return checked


def _addresses(value: Any) -> tuple[str, ...]:
    """Accept one address or a list of them, and return them as a tuple."""
    addresses = list_of(text, 16, "a list of addresses")(value) if isinstance(value, list) else [text(value)]
    for address in addresses:
        if not re.fullmatch(r"\w[\w.-]*|[\da-fA-F.]*:[\da-fA-F.]*:[\da-fA-F.:]*(%[\w.-]+)?", address):
            raise Invalid(f"{address!r} should be an IP address or a host's name, with no user and no port.")
    return tuple(addresses)


_HOST = table(
    {"reach": one_of(REACHES, "way to reach a host")},
    {
        "address": _addresses,
        "port": number(1024, 65534, whole=True),
        "reflector_key": text,
        "ssh": text,
        "python": text,
        "agent_key": text,
        "agent_port": number(1, 65535, whole=True),
        "ros_domain": number(0, 232, whole=True),
    },
)
_PROBE = table(
    {"from": text, "target": text},
    {**{option.name: schema.option_value(option) for option in PROBE_OPTIONS}, "publisher": text},
)
_LOAD = table(
    {
        "from": text,
        "to": text,
        "rate": quantity(
            lambda rate, what: parse_amount(rate, "bit/s", what),
            10_000,
            traffic.MAX_BITS_PER_S,
            'a rate in quotes, from "10kbit/s" to "500Mbit/s"',
        ),
    },
    {"frames": number(1, traffic.MAX_FRAME_HZ)},
)
_PHASE = table(
    {"name": schema.name, "duration": quantity(parse_duration, SECOND, 30 * UNITS["d"], 'like "30s", from 1s to 30d')},
    {"load": list_of(_LOAD, 16, 'a list, like [{ from = "robot", to = "workstation", rate = "40Mbit/s" }]')},
)
_CHAIN = table({"stages": list_of(text, MAX_STAGES, 'a list, like ["sensed", "policy", "applied"]')}, {"policy": text})
_LAB = table(
    {"hosts": named_tables(_HOST, 256), "probes": named_tables(_PROBE, 256)},
    {
        "format_version": number(1, LAB_FORMAT, whole=True),
        "patience": quantity(parse_duration, SECOND, MAX_PATIENCE_NS, 'like "30s", from 1s to 10min'),
        "phases": list_of(_PHASE, 32, "a list of tables, each under [[phases]]"),
        "chains": named_tables(_CHAIN, 16),
        "channels": named_tables(text, 256),
        "budgets": lambda value: value,
    },
)
