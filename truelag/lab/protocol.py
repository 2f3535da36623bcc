"""What a coordinator and its stations say to each other, whichever way it travels. Needs the standard library alone.

A station is what runs on each host. It gets a `Plan`, and then a `Beat` several times a second. Each beat holds all
that is wanted by then, so any may be lost or repeated. It answers with the messages of `core.dispatch`.
"""

from __future__ import annotations

from typing import Any, TypedDict

from truelag.core.units import SECOND

LISTEN, GREET, MEASURE, FINISH, LEAVE = range(5)
"""The stages. All reflectors are up before any probe greets one, and until the last probe has ended."""

BEAT_EVERY_S = 0.25
MAX_PATIENCE_NS = 600 * SECOND


class Plan(TypedDict):
    reflect: str | None  # HOST:PORT, with no host for every address
    key: str | None  # the reflector's
    allow: list[str]  # whom it answers, besides private addresses
    sink: str | None
    expected_flows: list[int]
    probes: dict[str, dict[str, Any]]  # the fields of each one's `Settings`, but for the duration
    flows: dict[str, dict[str, Any]]  # those of each `Flow`
    duration_ns: int | None  # None goes on until told, and starts a probe again that has failed
    patience_ns: int  # with no beat for so long, the station ends
    ros_domain: int | None


class Beat(TypedDict):
    sent_ns: int
    stage: int
    elapsed_ns: int  # since the stage MEASURE began
