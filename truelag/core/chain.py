"""Describe a chain of stages from sensor to actuator, and find its streams in a run."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from truelag.core.stream import Stream

END_TO_END, AGE, OBSERVATION, ACTION = OWN_STREAMS = "end_to_end", "age", "observation", "action"
TRANSPORT, WAITING, COMPUTE = PARTS = "transport", "waiting", "compute"
CONSTANT = "constant"
COLUMN_PREFIX = "column:"
"""The prefix of the tables in which a run holds the stages of an imported table."""
ONE_CLOCK_KEY = "columns_share_a_clock"
"""The key of such a run's `info` that says whether the user vouched for its clocks."""


class Chain(NamedTuple):
    """Describe a chain as the user asked for it: its stages in order, and the constant delays before and after them."""

    stages: list[str]
    before_ns: dict[str, int]  # the constant parts, by name
    after_ns: dict[str, int]
    policy: str | None = None


def group_by_chain(streams: Iterable[Stream]) -> dict[str, list[Stream]]:
    """Return each chain's streams, by its name in the lab file. A chain with no name is called `chain`."""
    chains: dict[str, list[Stream]] = {}
    for stream in streams:
        if stream.info.chain:
            chains.setdefault(stream.info.chain.name, []).append(stream)
    return chains


def with_role(streams: Iterable[Stream], role: str) -> list[Stream]:
    """Return the chain's streams that have this role. See `ChainInfo.role`."""
    return [stream for stream in streams if stream.info.chain and stream.info.chain.role == role]
