"""List every finding's code, with its meaning, and its effect on gates and profiles.

The order ranks findings of equal impact, and `make docs` writes docs/finding-codes.md in it. A test holds the list
to the codes that the source uses. Codes are public, so none is ever renamed or removed.
"""

from __future__ import annotations

import enum
from typing import NamedTuple


class Effect(enum.Enum):
    """Name what a finding does to gates and profiles. Each value is the manual's text for it."""

    NONE = ""
    INVALID = "invalid"
    """No gate judges a stream for which a validity check gives this warning. See `findings.registry.VALIDITY`."""
    INCOMPLETE = "incomplete"
    """A recording with this note, from its reader or recorder, may lack its worst moments. It cannot pass a gate."""
    REPLAYED = "replayed"
    """A profile reproduces this, so `profile` does not report it."""


class Entry(NamedTuple):
    """Describe one code."""

    code: str
    meaning: str
    page: str = ""  # the page of the manual that has the thresholds and the method, if any
    effect: Effect = Effect.NONE


_LINK_FAULTS, _LOOP_FAULTS = "Faults of a link or a source", "Control loops and chains"
_CLOCKS = "Clock synchronisation"

SECTIONS: dict[str, tuple[Entry, ...]] = {
    "The measurement cannot be trusted": (
        Entry(
            "sim-time",
            "one end uses wall time, and the other simulated time or its uptime",
            "one-way.md#findings",
            Effect.INVALID,
        ),
        Entry(
            "tai-utc",
            "two clocks are 37 s apart: one keeps TAI, and the other UTC",
            "one-way.md#findings",
            Effect.INVALID,
        ),
        Entry("clock-offset", "two clocks disagree", "one-way.md#findings", Effect.INVALID),
        Entry("clock-step", "a clock jumped", "one-way.md#findings", Effect.INVALID),
        Entry("clock-drift", "two clocks run at different rates", "one-way.md#findings", Effect.INVALID),
        Entry(
            "planned-clock",
            "a loop's planned times are on another clock, in another unit, or a cycle ahead",
            "loops.md#findings",
            Effect.INVALID,
        ),
        Entry(
            "bad-stamps",
            "some timestamps jump, freeze or are stale. Those messages count as received, and have no delay",
            "reading.md#bad-timestamps",
        ),
        Entry("unreliable", "a dead time or a motion capture offset is too uncertain to use", "actuators.md"),
    ),
    "The recording is incomplete": (
        Entry(
            "partial-run",
            "a lab's host, probe, phase or chain is missing, or ended early",
            "lab.md#when-a-host-fails",
            Effect.INCOMPLETE,
        ),
        Entry("incomplete-run", "the recording was cut short, or is still going on", effect=Effect.INCOMPLETE),
        Entry("truncated-file", "a file of a run or a bag is cut off, damaged or missing", effect=Effect.INCOMPLETE),
        Entry("program-failed", "the recorded program crashed or failed", "loops.md#findings", Effect.INCOMPLETE),
        Entry("loop-stopped", "a loop fell silent and was not closed", "loops.md#findings", Effect.INCOMPLETE),
        Entry("loop-missed", "a loop could not be read", "loops.md#findings", Effect.INCOMPLETE),
        Entry(
            "dropped-records",
            "some records were not kept. They are a loop's, candump's frames, or packets that a DDS capture dropped",
            "loops.md#findings",
            Effect.INCOMPLETE,
        ),
        Entry(
            "stage-late",
            "nothing reached a chain's stage at the start of its recording",
            "chains.md#blame",
            Effect.INCOMPLETE,
        ),
        Entry("stage-stopped", "the recording of a chain's stage ends early", "chains.md#blame", Effect.INCOMPLETE),
        Entry(
            "error-replies",
            "a policy server answered some requests with an error",
            "policy-server.md#errors",
            Effect.INCOMPLETE,
        ),
        Entry("no-cycles", "a loop marked nothing, and did not tick twice", "loops.md#findings"),
        Entry(
            "uncertain-cycles",
            "a watched thread is so uneven that it is unclear where its cycles begin",
            "processes.md#findings",
            Effect.INCOMPLETE,
        ),
        Entry("no-period", "a watched thread has no steady period, or never sleeps", "processes.md#findings"),
        Entry("not-recorded", "a topic or other data that was asked for is not in the recording", "ros.md#bags"),
    ),
    _LINK_FAULTS: (
        Entry(
            "host-overloaded",
            "a loop or a probe waits for a core, so the delay is the host's",
            "findings.md#an-overloaded-host",
        ),
        Entry("no-replies", "nothing arrived", "findings.md"),
        Entry("periodic-stall", "stalls, spikes or outages recur on a period", "findings.md", Effect.REPLAYED),
        Entry(
            "possible-scan",
            "trains of spikes look like Wi-Fi scans, but are too few or too uneven to have a period",
            "findings.md#wi-fi-scans",
            Effect.REPLAYED,
        ),
        Entry(
            "batching",
            "messages wait for the timer of a USB serial adapter, of TCP or of a reliable DDS publisher",
            "findings.md#known-timers",
            Effect.REPLAYED,
        ),
        Entry("shared-stall", "the stalls of several links begin together", "findings.md"),
        Entry("queueing", "messages queue under load, or in a host's own interface", "findings.md"),
        Entry("stalls", "messages were held up in stalls", "statistics.md#methods", Effect.REPLAYED),
        Entry("long-delays", "delays are long or vary widely", "findings.md#the-verdict", Effect.REPLAYED),
        Entry("loss-burst", "messages were lost in bursts", "findings.md", Effect.REPLAYED),
        Entry("loss", "messages were lost", "findings.md", Effect.REPLAYED),
        Entry("regime-change", "the usual delay changes, and stays changed", "findings.md"),
        Entry("asymmetry", "one direction is worse than the other", "findings.md", Effect.REPLAYED),
        Entry("withheld", "a reliable topic's messages waited behind a lost one", "ros.md#reliable-topics"),
        Entry("silence", "a steady source stopped for a time", "ros.md#loss-silence-and-bad-timestamps"),
        Entry("server-stall", "no motion capture frame arrived for over 0.5 s", "mocap.md"),
        Entry(
            "server-restart",
            "a server restarted, or the connection to it broke",
            "mocap.md",
        ),
        Entry("repeated-frames", "a video repeats pictures", "video.md#repeated-dropped-and-unreadable-frames"),
        Entry("occluded", "a subject was missing from frames", "mocap.md"),
        Entry(
            "gaps",
            "a steady source has gaps. They are not counted as loss",
            "ros.md#loss-silence-and-bad-timestamps",
        ),
        Entry("junk", "some packets could not be read", "mocap.md"),
        Entry("weak-signal", "a Wi-Fi signal is weak", "lab.md"),
        Entry("interface-errors", "a network interface counted errors", "lab.md"),
        Entry("interface-down", "the interface of a live capture went down, or lost its link", "dds.md#live-capture"),
        Entry("reordering", "messages arrived after newer ones", effect=Effect.REPLAYED),
        Entry("duplicates", "messages arrived more than once", effect=Effect.REPLAYED),
    ),
    _LOOP_FAULTS: (
        Entry("overruns", "a cycle's work ended after the next cycle was due", "loops.md#overruns"),
        Entry("missed-deadlines", "a loop missed deadlines", "loops.md#findings"),
        Entry("hidden-cycles", "late cycles of a watched thread left no record", "processes.md#late-cycles"),
        Entry("off-rate", "a loop does not run at its planned rate", "loops.md#findings"),
        Entry("long-last-cycle", "a loop stayed open long after its last tick", "loops.md#findings"),
        Entry("spike-cause", "a loop's worst cycles coincided with something on the host", "loops.md#findings"),
        Entry("ever-later", "a stage's delay grows or shrinks steadily", "chains.md#blame"),
        Entry("chain-loss", "messages were lost on the path to a stage", "chains.md#blame"),
        Entry("chain-tail", "one stage accounts for most of the slowest messages' extra delay", "chains.md#blame"),
    ),
    _CLOCKS: (
        Entry(
            "not-synchronised",
            "a clock is not synchronised. It has no daemon, lock or master, or is farther off than its daemon claims",
            "clocks.md#findings",
        ),
        Entry("competing-daemons", "several programs steer one clock", "clocks.md#findings"),
        Entry("falseticker", "chrony rejects a source that disagrees with the others", "clocks.md#findings"),
        Entry("negative-path", "a daemon measures a path delay below zero", "clocks.md#findings"),
        Entry("paths-disagree", "two paths between the same hosts show different clocks", "lab.md"),
        Entry("message-gaps", "PTP messages are missing from a capture", "clocks.md#findings"),
        Entry("unbounded", "the delays span two clocks whose offset is unknown", "one-way.md#from-a-table"),
        Entry("above-floor", "the delays count from those of the fastest messages, which are unknown", "ros.md#bags"),
        Entry(
            "sync-coarse",
            "two clocks are as close as their daemons claim, which is coarser than the link's bound",
            "one-way.md#findings",
        ),
        Entry("long-path", "the path to the reference clock is long enough to hide an error", "clocks.md#findings"),
        Entry("reference-changed", "a clock changed its master", "clocks.md#findings"),
        Entry("reference-clock", "the clock is the reference", "clocks.md#findings"),
        Entry(
            "daemon-unreadable", "a daemon could not be asked, so the kernel's status is shown", "clocks.md#findings"
        ),
        Entry("clock-corrected", "`--clock-offset` or `--floor` changed the delays", "one-way.md#from-a-table"),
        Entry("phase-data", "the unit or the period of phase data was assumed", "clocks.md#findings"),
    ),
    "Limits of the measurement": (
        Entry(
            "short-recording",
            "the recording is too short for an upper limit on p99, or has fewer than 15 stalls. It is a warning if "
            "those stalls are harmful, or if no stream has 100 samples",
        ),
        Entry(
            "closed-loop",
            "the sender seems to have waited for each reply, which hides the tail",
            "reading.md#closed-loop-logs",
        ),
        Entry("unanswered-at-end", "the last messages had not arrived when the recording ended, and may only be late"),
        Entry("video-interval", "what a camera's delay covers, and how exact it is", "video.md#what-the-delay-covers"),
        Entry(
            "unreadable-frames",
            "the time codes in some frames could not be read",
            "video.md#repeated-dropped-and-unreadable-frames",
        ),
        Entry("pauses", "the recording has pauses", "statistics.md#methods"),
        Entry("unsent", "the probe was held up, and skipped messages"),
        Entry("late-sends", "the probe sent late, because its host is busy"),
        Entry("send-errors", "the probe's own host refused to send some packets"),
        Entry("load-short", "less load arrived than the lab file asks for", "lab.md"),
        Entry("kiss-of-death", "an NTP server asked for a lower rate, or for no more requests", "probing.md"),
        Entry("reflector-stamps", "the reflector's timestamps are implausible", "probing.md#timestamps"),
        Entry("unstamped", "a topic's messages have no timestamp that gives a delay", "ros.md#bags"),
        Entry("host-cut-off", "a host's records were delayed, and arrived later", "lab.md#when-a-host-fails"),
        Entry("port-taken", "another program already listens on a station's port, and answers instead", "lab.md"),
        Entry("rate-lowered", "the rate was lowered to what an NTP server allows, or a policy server can answer"),
        Entry(
            "made-up-observation", "a policy server was sent random values of the shape it takes", "policy-server.md"
        ),
        Entry("first-reply", "the size and the beginning of a ZeroMQ server's first reply", "policy-server.md#errors"),
        Entry("user-timestamps", "some timestamps are the program's, and not the kernel's", "probing.md#timestamps"),
        Entry(
            "missing-timestamps",
            "a kernel timestamp was missing for some messages",
            "probing.md#timestamps",
            Effect.REPLAYED,
        ),
        Entry(
            "undirected-loss", "the direction of some losses is unknown, so they count in both", "one-way.md#findings"
        ),
        Entry(
            "unmatched",
            "messages appear at a stage, or in a joined table, with no record of their sending",
            "chains.md#blame",
        ),
        Entry("in-step", "two rates keep one phase, so some waiting may count as transport", "chains.md#blame"),
        Entry(
            "shared-ids",
            "the policy is faster than its sensor, so only the first action for each id is traced",
            "chains.md#blame",
        ),
        Entry("lower-bound", "a capture or a profile does not show all of a robot's delay", "unitree.md"),
        Entry("no-policy", "a Unitree's states have no commands of a policy to go with them", "unitree.md"),
        Entry("no-actuator", "the chain ends at the policy", "chains.md#blame"),
        Entry("no-host-samples", "psutil is missing, so spikes cannot be attributed to the host", "loops.md#findings"),
        Entry("other-period", "a watched thread also has work on another period", "processes.md#findings"),
        Entry("process-ended", "the watched process ended before the duration was over", "processes.md#findings"),
        Entry("not-measured", "the stream is emulated or synthetic"),
        Entry("incident", "`watch` kept this run because of an alert", "watch.md"),
    ),
    "Reading files": (
        Entry("skipped-lines", "some lines or packets could not be read", "reading.md"),
        Entry("columns-disagree", "a table's delay column differs from received minus sent", "reading.md"),
        Entry("unit-ignored", "`--unit` was not applied to a column that states its own", "reading.md"),
        Entry("unused-option", "the source does not take an option that was given", "reading.md"),
        Entry(
            "decimal-mark",
            "numbers like `12,308` were read as fractions, and could be thousands",
            "reading.md#other-tools-output",
        ),
        Entry("coarse-stamps", "the timestamps are no finer than the delays", "reading.md#other-tools-output"),
        Entry("empty-cells", "some rows have no delay, and count as lost", "reading.md"),
        Entry("upper-bounds", "some of ping's times are only upper bounds, such as under 1 ms", "reading.md"),
        Entry(
            "capture-point", "where or how a capture was taken limits what it shows", "reading.md#other-tools-output"
        ),
        Entry("no-percentiles", "the file lacks some percentiles, or all", "reading.md#other-tools-output"),
        Entry("pooled-runs", "the file holds several runs or hosts, which were pooled", "reading.md"),
        Entry("counter-restart", "a table's counter, or a DDS topic's writer, restarted", "reading.md"),
        Entry("guessed-column", "a column's or a field's meaning was guessed", "reading.md"),
        Entry(
            "guessed-unit", "whole numbers were taken as dates, and could be an uptime", "reading.md#other-tools-output"
        ),
        Entry("unused-column", "a column or a series in the file was not used", "reading.md"),
        Entry("no-send-times", "the file has no send times, so age and stalls are unknown", "reading.md"),
        Entry("no-order", "the file is a histogram", "reading.md#other-tools-output"),
        Entry(
            "no-far-stamps",
            "the far end's timestamps are unusable, so there is only `rtt`",
            "reading.md#other-tools-output",
        ),
        Entry(
            "whole-round-trips",
            "the delays are whole round trips, twice sockperf's own values",
            "reading.md#other-tools-output",
        ),
        Entry(
            "restored",
            "`--closed-loop` added the messages that stalls kept from being sent",
            "reading.md#closed-loop-logs",
        ),
    ),
    "Profiles, emulation and gates": (
        Entry("held-out-mismatch", "the first half of the recording predicts the second badly", "replay.md"),
        Entry(
            "round-trip-twice", "one round trip is used for both directions, which counts its delay twice", "replay.md"
        ),
        Entry(
            "far-rate",
            "traffic is replayed at a rate far from the one at which its channel was measured",
            "export.md#what-to-train-with",
        ),
        Entry("undelayed-back", "most data flowed in the direction that has no channel", "replay.md#truelag-emulate"),
        Entry("refused-connections", "the relay could not pass some connections on", "replay.md#truelag-emulate"),
        Entry("odd-run", "a new run has a spike far above any in the base", "gates.md"),
        Entry("unlike-runs", "the two sides differ in period, deadline or rate", "gates.md"),
        Entry("same-runs", "a run is on both sides of a comparison", "gates.md"),
        Entry("new-streams", "only the new runs have these streams, so they are not judged", "gates.md"),
        Entry("estimates-only", "one-way delays are compared as estimated, without their bounds", "gates.md"),
        Entry("loss-unknown", "the source cannot show loss, or its evidence conflicts", "reading.md#loss"),
        Entry("assumed", "some delays were assumed, and not measured", "replay.md"),
        Entry("reduced", "only part of a long recording was kept or analysed", "replay.md"),
    ),
    "Checkpoints": (
        Entry("untrained-command", "`--command` is outside a policy's trained ranges", "evaluate.md#episodes"),
        Entry("wrong-setup", "a policy fails even with no delay", "evaluate.md#the-verdict"),
        Entry(
            "worse-tracking",
            "a policy stands under replay, but follows its command less well",
            "evaluate.md#the-verdict",
        ),
        Entry("falls-undelayed", "a few episodes fall with no delay, which blurs the margins", "evaluate.md#margins"),
        Entry(
            "long-delay", "a control loop is always too slow for a robot that balances", "export.md#what-to-train-with"
        ),
        Entry("slower-loop", "actions were recorded at a lower rate than the policy's own", "evaluate.md#timing"),
        Entry("unused-channels", "some of a profile's channels were not replayed", "evaluate.md#timing"),
        Entry("added-twice", "a flag adds inference or dead time that the profile holds already", "evaluate.md#timing"),
        Entry("partial-delay", "the profile is not known to hold inference or dead time", "evaluate.md#timing"),
    ),
}

REMEDIES = {
    "error-replies": "Find the cause in the server's log, and record again.",
    "junk": "Check that nothing else sends to that port, and that truelag supports the sender's protocol version.",
    "silence": "Read the source's log at that time, and check its cable and its link.",
    "gaps": "Check the source's load, and that the receiver's queue is deep enough to miss nothing.",
    "server-stall": "Check the load of the motion capture PC, and the link to it.",
    "server-restart": "Read the server's log at that time, and record again.",
    "occluded": "Add markers or cameras, or keep the subject inside the tracked volume.",
    "ever-later": "Pass the same id from stage to stage, and have each stage take only the newest message.",
}
"""What the verdict advises, for codes whose messages have no remedy. Runs store some of those messages."""

CATALOGUE = {entry.code: entry for entries in SECTIONS.values() for entry in entries}
FAULT_CODES = frozenset(entry.code for entry in (*SECTIONS[_LINK_FAULTS], *SECTIONS[_LOOP_FAULTS]))
CLOCK_CODES = frozenset(entry.code for entry in SECTIONS[_CLOCKS])
