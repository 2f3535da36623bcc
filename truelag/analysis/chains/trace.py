"""Write a chain in the Trace Event format, which Perfetto opens, with a track for each part of each stage."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import numpy as np

from truelag.analysis.chains.attribution import break_down, chain_info
from truelag.core.chain import END_TO_END, with_role
from truelag.core.stream import Ints, Stream

TRACE_SIGNATURE = '"truelag-trace"'
MAX_MESSAGES = 20_000


def as_trace(streams: Sequence[Stream]) -> str:
    """Return a chain's trace as JSON text.

    A trace holds at most `MAX_MESSAGES`. In a longer chain's, half are the first messages and half the slowest.
    """
    head = json.dumps({"format": TRACE_SIGNATURE.strip('"'), "displayTimeUnit": "ms"})[:-1]
    return f'{head}, "traceEvents": [\n' + ",\n".join(map(json.dumps, _events(streams))) + "\n]}\n"


def _events(streams: Sequence[Stream]) -> Iterator[dict[str, object]]:
    """Yield the trace's events. Their times are microseconds from the first message."""
    end_to_end, rows, components = break_down(streams)
    sent, ids, half = end_to_end.column("sent_ns"), end_to_end.column("id"), MAX_MESSAGES // 2
    zero_ns = int(sent.min(initial=2**62))
    shown = np.union1d(np.arange(len(rows))[:half], half + np.argsort(end_to_end.delay_ns[rows][half:])[-half:])
    yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "chain"}}

    def slices(track: str, begin_ns: Ints, length_ns: Ints) -> Iterator[dict[str, object]]:
        """Yield one track's slices, which are asynchronous because several messages can be in one stage.

        Perfetto sorts tracks by name.
        """
        for row, begin, length in zip(rows[shown].tolist(), begin_ns.tolist(), length_ns.tolist()):
            common = {"cat": track, "name": track, "pid": 1, "tid": 0, "id2": {"local": hex(row)}}
            yield {"ph": "b", "ts": begin / 1000, **common, "args": {"id": str(ids[row])}}
            yield {"ph": "e", "ts": (begin + max(length, 0)) / 1000, **common}

    begin_ns = sent[rows[shown]] - zero_ns
    yield from slices(f"00 {END_TO_END}", begin_ns, end_to_end.delay_ns[rows[shown]])
    for at, (stage, part, delays) in enumerate(components, 1):
        yield from slices(f"{at:02} {stage}: {part}", np.maximum(begin_ns, 0), delays[shown])
        begin_ns = begin_ns + delays[shown]
    for stream in with_role(streams, "stage"):
        name = f"lost before {chain_info(stream).stage}"
        for time_ns in (stream.column("sent_ns")[stream.lost][:MAX_MESSAGES] - zero_ns).tolist():
            yield {"ph": "i", "s": "p", "name": name, "pid": 1, "tid": 0, "ts": max(time_ns, 0) / 1000}
