"""Say what a capture of DDS traffic cannot see, and what to do about it. Needs the standard library alone.

`details` is always the description of a DDS feed: its `writers`, the `topics` that were asked for, and its counts.
"""

from __future__ import annotations

from typing import Any, Iterable, Mapping

from truelag.core.dds_names import is_housekeeping, is_selected
from truelag.core.units import count_of

_MAX_LISTED = 4

SHARED_MEMORY = (
    "Between programs on one host, Fast DDS uses shared memory, which no capture sees: start them with "
    "FASTDDS_BUILTIN_TRANSPORTS=UDPv4, and capture on lo."
)
OTHER_PORT = (
    "A switch sends each host only its own traffic, and a writer sends only to its subscribers: capture on the "
    "subscriber's host, while the subscriber runs."
)
FRAGMENTS = "The samples lack IP fragments, which a filter by port drops: filter the capture by `udp`, or by host."
CUT_SHORT = "Capture whole packets: `tcpdump -s 0`."
ENCRYPTED = "Encrypted samples cannot be read: turn DDS Security off for the measurement, or probe with ros2:TOPIC."
NUMBERS = "In ROS 2, `truelag probe dds://INTERFACE` on the subscriber's host reads them from the wire."
NAMES = "DDS announces names only when two programs meet: start the capture first, and then the subscriber."


def is_wanted(topic: str, details: Mapping[str, Any]) -> bool:
    """Return whether a topic was asked for or, if none was, whether it carries more than housekeeping."""
    return is_selected(topic, details["topics"]) if details.get("topics") else not is_housekeeping(topic)


def announced_topics(details: Mapping[str, Any]) -> list[str]:
    """Return the names of the wanted topics for which a writer was announced, in order."""
    names = {writer.get("topic") for writer in details.get("writers", {}).values()}
    return sorted(name for name in names if name and is_wanted(name, details))


def listed(names: Iterable[str]) -> str:
    """Return the first few of these names for a message, and how many more there are."""
    every = list(names)
    more = f" and {len(every) - _MAX_LISTED:,} more" if len(every) > _MAX_LISTED else ""
    return ", ".join(every[:_MAX_LISTED]) + more


def why_no_samples(details: Mapping[str, Any], topics: Iterable[str]) -> str:
    """Return the sentences that say how to capture these topics, which were announced and sent no sample."""
    names = set(topics)
    writers = [one for one in details.get("writers", {}).values() if not names or one.get("topic") in names]
    if any(one.get("partial") for one in writers):
        return FRAGMENTS
    vendors = {str(one.get("vendor")) for one in writers}
    may_share_memory = not vendors or any("fast" in vendor.lower() for vendor in vendors)
    return f"{OTHER_PORT} {SHARED_MEMORY}" if may_share_memory else OTHER_PORT


def nothing_seen(details: Mapping[str, Any]) -> str:
    """Return why a capture holds no sample of a wanted topic, and what to do. It follows the source's name and ": "."""
    writers, wanted = list(details.get("writers", {}).values()), details.get("topics")
    if details.get("encrypted"):
        return f"its DDS traffic is encrypted. {ENCRYPTED}"
    if details.get("cut_hiding"):
        return f"its packets are cut too short to read. {CUT_SHORT}"
    if (malformed := details.get("malformed")) and not any(writer.get("samples") for writer in writers):
        return f"{count_of(malformed, 'RTPS packet')} could not be read, and no other has a sample. Try ros2:TOPIC."
    if announced := announced_topics(details):
        return f"{listed(announced)} had a writer, but no sample was captured. {why_no_samples(details, announced)}"
    if wanted and writers:
        others = announced_topics({**details, "topics": ()})
        unnamed = sum(not writer.get("topic") for writer in writers)
        seen = f" Its topics are {listed(others)}." if others else ""
        remedy = f" It has {count_of(unnamed, 'writer')} with no name. {NAMES}" if unnamed else f" {OTHER_PORT}"
        return f"no sample of {listed(wanted)} was captured.{seen}{remedy}"
    return f"no DDS sample was captured. Check the interface. {why_no_samples(details, ())}"
