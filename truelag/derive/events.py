"""Turn the times of events, such as loop ticks or camera frames, into a stream of the periods between them."""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Ints, Stream, make_records
from truelag.core.stream_info import EVENT_TO_EVENT, Details


def period_stream(name: str, times_ns: Ints, origin: str, details: Details) -> Stream:
    """Return the stream of the n - 1 periods between n events. Their times must come from one clock, in order.

    A missing event shows as a long period, so the stream cannot show loss.
    """
    records = make_records(seq=np.arange(len(times_ns) - 1), sent_ns=times_ns[:-1], delay_ns=np.diff(times_ns))
    details = {"covers": EVENT_TO_EVENT, **details}
    return Stream(name, records, "period", origin, 0.0, blind_to=("lost", "duplicates", "reordered"), details=details)
