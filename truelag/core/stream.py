"""A stream: the fate of each message on one path."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from truelag.core.errors import Finding
from truelag.core.tally import Tally
from truelag.core.units import MISSING, SECOND

if TYPE_CHECKING:
    import pandas

    Ints = NDArray[np.int64]
    Bools = NDArray[np.bool_]
    Floats = NDArray[np.float64]
else:
    Ints = Bools = Floats = np.ndarray  # subscripting an array type needs Python 3.9

KINDS = ("one_way", "round_trip", "compute")
NO_DELAYS = ("period", "lateness", "age")
ORIGINS = ("measured", "imported", "emulated", "synthetic")


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """One path's messages. `to_pandas()` gives a row for each, in the order they were sent.

    `records` is the log as it was written: a row for each arrival, in order of arrival, and a row with no delay for
    each message that was given up on. A `seq` may therefore repeat. Its first arrival counts, and a message with no
    arrival is lost.
    """

    name: str
    records: NDArray[np.void]
    kind: str | None
    origin: str
    error_bound_s: float | None = None
    period_s: float | None = None  # only where messages are known to be sent on this period
    size_bytes: int | None = None
    blind_to: tuple[str, ...] = ()  # those of "lost", "duplicates" and "reordered" that the source cannot show
    details: dict[str, Any] = field(default_factory=dict)
    notes: tuple[Finding, ...] = ()
    tally: Tally | None = None  # where a file held no more, and `records` only stand for it

    @cached_property
    def _rows(self) -> Ints | slice:
        """For each message in send order, the record that counts."""
        seq = self.records["seq"]
        if np.all(seq[1:] > seq[:-1]):
            return slice(None)
        order = np.lexsort((self.records["delay_ns"] == MISSING, seq))
        rows: Ints = order[np.diff(seq[order], prepend=seq.min() - 1) != 0]
        return rows

    def column(self, name: str) -> Ints:
        """One int64 value for each message, in send order."""
        values: Ints = np.ascontiguousarray(self.records[name][self._rows])
        return values

    @property
    def loop(self) -> str | None:
        """The name of the control loop that it is of, if any."""
        return self.details.get("loop")

    @property
    def is_delay(self) -> bool:
        """False for how long a loop's cycles were, how late a loop or a sender was, and how old a chain's data."""
        return self.kind not in NO_DELAYS

    def has(self, column: str) -> bool:
        return column in (self.records.dtype.names or ())

    @cached_property
    def delay_ns(self) -> Ints:
        return self.column("delay_ns")

    @cached_property
    def sent_ns(self) -> Ints | None:
        """None where the source does not say when its messages were sent."""
        return self.column("sent_ns") if self.has("sent_ns") else None

    @cached_property
    def lost(self) -> Bools:
        lost: Bools = self.delay_ns == MISSING
        return lost

    @property
    def duplicates(self) -> int:
        return int(np.count_nonzero(self.records["delay_ns"] != MISSING) - np.count_nonzero(~self.lost))

    @property
    def reordered(self) -> int:
        """Messages that arrived after one that was sent later."""
        if isinstance(self._rows, slice):
            return 0
        by_arrival = self.records["seq"][np.sort(self._rows[~self.lost])]
        return int(np.count_nonzero(by_arrival < np.maximum.accumulate(by_arrival)))

    def to_pandas(self) -> pandas.DataFrame:
        """Columns `seq`, `sent_ns`, `delay_s` (NaN where lost) and the raw stamps. Unknown integers are <NA>.

        A stream between two clocks with a bound also has `low_s` and `high_s`, between which the true delay lies.
        """
        import pandas

        def integers(name: str) -> Any:
            values = self.column(name) if self.has(name) else np.full(len(self), MISSING)
            missing = values == MISSING
            return pandas.arrays.IntegerArray(values.copy(), missing) if missing.any() else values

        spans = {f"{name}_ns": f"{name}_s" for name in ("delay", "low", "high")}
        names = dict.fromkeys(("seq", "sent_ns", "delay_ns", *(self.records.dtype.names or ())))
        return pandas.DataFrame(
            {
                spans.get(name, name): to_seconds(self.column(name)) if name in spans else integers(name)
                for name in names
            }
        )

    def __len__(self) -> int:
        return len(self.delay_ns)

    def __repr__(self) -> str:
        return f"<Stream {self.name!r}: {len(self):,} messages, {self.origin}>"


def make_records(**columns: Ints | None) -> NDArray[np.void]:
    """Records for a stream or a table, from those of the equally long columns that are not None."""
    given = {name: values for name, values in columns.items() if values is not None}
    records = np.empty(len(next(iter(given.values()))), dtype=[(name, "<i8") for name in given])
    for name, values in given.items():
        records[name] = values
    return records


def to_seconds(delay_ns: Ints) -> Floats:
    """NaN where lost."""
    return np.where(delay_ns == MISSING, np.nan, delay_ns / SECOND)


def runs(flags: Bools) -> tuple[Ints, Ints]:
    """Where each run of True begins, and one past its end."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def never_back(sent_ns: Ints) -> Ints:
    """Where the sender's clock was stepped back, the later times are moved up to follow on."""
    gaps = np.diff(sent_ns)
    return sent_ns if np.all(gaps >= 0) else sent_ns[0] + np.concatenate(([0], np.cumsum(np.maximum(gaps, 0))))
