"""Derive a stream from the table of sleeps, each time that the run is opened."""

from __future__ import annotations

import numpy as np
from truelag.probes.sleep.spec import SLEEPS

from truelag.core.stream import Stream, make_records
from truelag.core.stream_info import ROLE_KEY, Role
from truelag.derive.feeds import RecordedFeed


def derive(feed: RecordedFeed) -> list[Stream]:
    """Return one stream, named after the target, with the length of each sleep."""
    sleeps = feed.tables[SLEEPS.name]
    lengths_ns = sleeps["time_ns"] - sleeps["began_ns"]
    records = make_records(seq=np.arange(len(sleeps)), sent_ns=sleeps["time_ns"] - lengths_ns, delay_ns=lengths_ns)
    details = {**feed.details, ROLE_KEY: Role.REQUEST}
    return [Stream(feed.details["name"], records, "compute", feed.origin, 0.0, details=details)]
