"""Check a chain as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from truelag.analysis.chains.attribution import total_s
from truelag.analysis.findings.delivery import check_long_periods
from truelag.analysis.stats.schema import ChainStats, StreamStats
from truelag.core.assumptions import format_missing
from truelag.core.chain import COMPUTE, TRANSPORT, WAITING
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import count_of, format_duration, format_share
from truelag.derive.dds.unitree_info import RobotInfo

_LONG_TAIL_RATIO = 2  # of the slowest messages' delay to the typical one
_PART_PHRASES = {TRANSPORT: "in transport to", WAITING: "waiting for", COMPUTE: "computing for"}
_REMEDIES = {
    TRANSPORT: "Probe the link that leads to {stage}, and look for queues at both of its ends.",
    WAITING: "The loop that marks {stage} sometimes ticks late. Look at its worst cycles.",
    COMPUTE: "Profile the code that runs before the mark {stage}. Look for garbage collection, logging and locks.",
}


def check_tail(chain: ChainStats, end_to_end: Sequence[Finding]) -> Iterator[Finding]:
    """Report the stage that adds the most to the slowest 1% of messages, given the end-to-end stream's findings."""
    if (tail := chain["tail"]) and "robot" not in chain:  # a robot's topics and its period have findings of their own
        typical_s, slowest_s = total_s(chain, "typical_s"), total_s(chain, "slowest_s")
        message = (
            f"The slowest 1% of messages take {format_duration(slowest_s - typical_s)} longer than typical ones. "
            f"{format_duration(tail['excess_s'])} of that is spent {_PART_PHRASES[tail['part']]} {tail['stage']!r}, "
            f"which adds the most in {tail['count']:,} of those {tail['of']:,}."
        )
        severity = "warning" if slowest_s > _LONG_TAIL_RATIO * typical_s > 0 else "info"
        title = f"the stage {tail['stage']!r} sometimes takes {format_duration(tail['excess_s'])} longer"
        finding = Finding("chain-tail", severity, message, tail["stream"], title=title)
        finding = finding.with_remedy(_REMEDIES[tail["part"]].format(stage=repr(tail["stage"])))
        # It says where the chain's stalls arise, so it matters as much as they do.
        stalls = [one.impact_s for one in end_to_end if one.code in ("stalls", "periodic-stall")]
        yield finding.with_impact(max([finding.with_impact(tail["excess_s"], 0.01).impact_s, *stalls]))


def check_stage_loss(chain: ChainStats, end_to_end: Sequence[Finding]) -> Iterator[Finding]:
    """Report each stage that messages failed to reach."""
    for stage in () if "robot" in chain else chain["stages"]:
        if lost := stage["lost"]:
            share = lost / (lost + stage["count"] + stage["skipped"])
            message = (
                f"{count_of(lost, 'message')} ({format_share(share)}) never reached {stage['stage']!r}, and no newer "
                "one took their place."
            )
            finding = Finding("chain-loss", "warning" if share > 0.01 else "info", message, stage["stream"])
            remedy = "Probe the link that leads there, and check the depth of the receiver's queue."
            yield finding.with_remedy(remedy).with_impact(total_s(chain, "typical_s"), share)


def check_policy_period(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report the gaps between the steps of a robot's policy."""
    remedy = "Look in its loop for garbage collection, logging, a wait for state, and other users of its CPU or GPU."
    for finding in check_long_periods(stream, stats):
        yield finding._replace(title="the policy sometimes steps late").with_remedy(remedy)


def check_lower_bound(chain: ChainStats, end_to_end: Sequence[Finding]) -> Iterator[Finding]:
    """Report what the ages of a robot's chain lack."""
    if "robot" in chain and chain["robot"]["missing"]:
        finding = lower_bound_finding(chain["robot"])._replace(stream=chain["age"])
        yield finding.with_remedy("`truelag profile` says how to add them.")


def lower_bound_finding(robot: RobotInfo) -> Finding:
    """Return the note that lists the parts of a robot's delay which its recording does not show."""
    return Finding("lower-bound", "info", f"The age is a lower bound. It lacks {format_missing(robot['missing'])}.")
