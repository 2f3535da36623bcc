"""Check a chain as a whole."""

from __future__ import annotations

from collections.abc import Iterator

from truelag.analysis.chains.attribution import total_s
from truelag.analysis.stats.schema import ChainStats
from truelag.core.chain import COMPUTE, TRANSPORT, WAITING
from truelag.core.findings import Finding
from truelag.core.units import count_of, format_duration, format_share

_LONG_TAIL_RATIO = 2  # of the slowest messages' delay to the typical one
_PART_PHRASES = {TRANSPORT: "on the way to", WAITING: "waiting for", COMPUTE: "computing for"}


def check_tail(chain: ChainStats) -> Iterator[Finding]:
    """Report the stage that adds the most to the slowest 1% of messages."""
    if tail := chain["tail"]:
        typical_s, slowest_s = total_s(chain, "typical_s"), total_s(chain, "slowest_s")
        message = (
            f"The slowest 1% of messages take {format_duration(slowest_s - typical_s)} longer than typical ones. "
            f"{format_duration(tail['excess_s'])} of that is spent {_PART_PHRASES[tail['part']]} {tail['stage']!r}, "
            f"which adds the most in {tail['count']:,} of those {tail['of']:,}."
        )
        severity = "warning" if slowest_s > _LONG_TAIL_RATIO * typical_s > 0 else "info"
        yield Finding("chain-tail", severity, message, tail["stream"])


def check_stage_loss(chain: ChainStats) -> Iterator[Finding]:
    """Report each stage that messages failed to reach."""
    for stage in chain["stages"]:
        if lost := stage["lost"]:
            share = lost / (lost + stage["count"] + stage["skipped"])
            message = (
                f"{count_of(lost, 'message')} ({format_share(share)}) never got to {stage['stage']!r}, and no newer "
                "one was there in their place."
            )
            yield Finding("chain-loss", "warning" if share > 0.01 else "info", message, stage["stream"])
