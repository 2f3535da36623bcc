"""Declare the probe that captures DDS traffic, and the kind of feed that a capture file of it also gives."""

from __future__ import annotations

from dataclasses import replace

from truelag.core.table_schemas import DDS_TABLES
from truelag.core.validation import BOOLEAN, Choice
from truelag.probes.options import TIMESTAMPS, Option
from truelag.probes.spec import NamePattern, ProbeSpec

JOINTS: Option[bool] = Option(
    "joints",
    BOOLEAN,
    False,
    "For dds://: keep the joint angles in Unitree's messages, for `truelag response`.",
    agent_refusal="an agent captures only the timing of messages. Leave out joints, or reach the host by ssh.",
)
_KERNEL_TIMESTAMPS = replace(TIMESTAMPS, limit=Choice(("hardware", "kernel"), "kind of timestamps for a capture"))

DDS = ProbeSpec(
    scheme="dds://",
    usage="dds://INTERFACE[/TOPIC,...]",
    noun="a DDS capture",
    # An empty interface is let through, so that the recorder can list those of its host.
    target=NamePattern(r"[^/\s]*(/([^,\s]+(,[^,\s]+)*)?)?", "eth0 or dds://eth0/rt/lowstate,rt/lowcmd"),
    recorder="truelag.probes.dds.capture:record",
    options=(JOINTS, _KERNEL_TIMESTAMPS),
    tables=DDS_TABLES,
    feed_kind="dds",
    derivation="truelag.derive.dds.streams:derive_dds",
    takes_publisher=True,
)
SPECS = (DDS,)
