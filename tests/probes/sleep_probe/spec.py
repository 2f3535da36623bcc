"""Declare the probe `sleep:NAME`, which has its own option and its own table."""

from __future__ import annotations

from truelag.core.table_schemas import TableSchema
from truelag.core.validation import Number
from truelag.probes.options import Option
from truelag.probes.spec import NamePattern, ProbeSpec

PAUSE_MS: Option[int] = Option("pause_ms", Number(1, 1000, whole=True), 1, "Milliseconds to sleep for.", "MS")
SLEEPS = TableSchema("sleeps", ("began_ns", "time_ns"))

SPECS = (
    ProbeSpec(
        scheme="sleep:",
        usage="sleep:NAME",
        noun="a sleep",
        target=NamePattern(r"\w+", "nap"),
        recorder="truelag.probes.sleep.recorder:record",
        options=(PAUSE_MS,),
        tables=(SLEEPS,),
        feed_kind="sleep",
        derivation="truelag.probes.sleep.streams:derive",
    ),
)
