"""A chain as it is asked for, and how its streams are found again in a run."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from truelag.core.stream import Stream

END_TO_END, AGE, OBSERVATION, ACTION = OWN_STREAMS = "end_to_end", "age", "observation", "action"
TRANSPORT, WAITING, COMPUTE = PARTS = "transport", "waiting", "compute"
CONSTANT = "constant"


class Chain(NamedTuple):
    """A lab's run keeps its fields in `run.json`."""

    stages: list[str]
    before_ns: dict[str, int]  # the constant parts, by name
    after_ns: dict[str, int]
    policy: str | None = None


def group_by_chain(streams: Iterable[Stream]) -> dict[str, list[Stream]]:
    """The streams of each, by its name in the lab file. One that has none is `chain`."""
    chains: dict[str, list[Stream]] = {}
    for stream in streams:
        if "chain" in stream.details:
            chains.setdefault(stream.details["chain"].rpartition("/")[0] or "chain", []).append(stream)
    return chains


def with_role(streams: Iterable[Stream], role: str) -> list[Stream]:
    """One of `OWN_STREAMS`; "stage", for the way to one; or "part", where such a way has several."""
    return [stream for stream in streams if stream.details["role"] == role]
