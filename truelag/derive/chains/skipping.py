"""Tell skipped from lost where no schedule of polls explains a missing message.

That is so within one loop, where no network can drop it, and at a stage that takes each message unless it is busy.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.stream import Bools, Ints
from truelag.derive.chains.matching import UNMATCHED
from truelag.derive.chains.stages import Stage
from truelag.derive.chains.ticks import cycle_of, iqr, is_synchronous, median_period_ns

_MAX_OVERLAP_SHARE = 0.01


class Taken(NamedTuple):
    """Hold the messages that a stage received, in the order that they left the stage before. Times are the stage's."""

    departed_ns: Ints
    received_ns: Ints
    done_ns: Ints  # when the stage's loop last marked each of them


def skipped_while_busy(taken: Taken, departed_ns: Ints, input_ns: Ints, *, in_one_loop: bool) -> Bools:
    """Return which missing messages arrived while the stage was busy with an earlier one.

    `input_ns` holds every message's departure, sorted. A stage that works on several messages at once, or that works
    through a queue, skips none.
    """
    if len(taken.received_ns) < 2 or np.mean(taken.received_ns[1:] < taken.done_ns[:-1]) > _MAX_OVERLAP_SHARE:
        return np.zeros(len(departed_ns), dtype=bool)
    transit_ns = 0 if in_one_loop else int(np.quantile(taken.received_ns - taken.departed_ns, 0.01))
    following = np.append(input_ns, np.iinfo(np.int64).max - abs(transit_ns))

    def arrives_while_busy(sent_ns: Ints, after_ns: Ints) -> Bools:
        previous = np.searchsorted(taken.departed_ns, after_ns) - 1
        is_busy: Bools = (previous >= 0) & (sent_ns + transit_ns < taken.done_ns[previous])
        return is_busy

    def had_newer(sent_ns: Ints) -> Bools:
        return arrives_while_busy(following[np.searchsorted(input_ns, sent_ns, side="right")], sent_ns)

    if np.count_nonzero(had_newer(taken.departed_ns)) > np.count_nonzero(had_newer(departed_ns)):
        return np.zeros(len(departed_ns), dtype=bool)
    return arrives_while_busy(departed_ns, departed_ns)


def replaced_before_its_turn(taken: Taken, departed_ns: Ints, input_ns: Ints) -> Bools:
    """Return which missing messages had a newer one behind them sooner than a loop with no ticks ever takes to act.

    A stage whose steady delay spans several messages works on them all at once, and replaces none.
    """
    delays, period_ns = taken.received_ns - taken.departed_ns, median_period_ns(input_ns)
    following = input_ns[np.minimum(np.searchsorted(input_ns, departed_ns, side="right"), len(input_ns) - 1)]
    is_pipelined = np.median(delays) > period_ns > 4 * iqr(delays)
    is_replaced: Bools = (following > departed_ns) & (following - departed_ns < 1.1 * np.quantile(delays, 0.995))
    return is_replaced & (not is_pipelined)


def skipped_in_one_loop(
    stage: Stage, messages: Ints, ticks_ns: Ints, taken: Taken, missing: Ints, departed_ns: Ints, input_ns: Ints
) -> Bools:
    """Return which missing messages a newer one replaced. Any other was the newest in a cycle that took nothing.

    `messages` is the message index of each of the stage's events, and `missing` those of the missing ones.
    """
    newest = np.full(len(ticks_ns), UNMATCHED)
    np.maximum.at(newest, cycle_of(ticks_ns, stage.own_ns), messages)
    replaced = np.searchsorted(np.maximum.accumulate(newest), missing, side="right")
    last = np.maximum(replaced - 1, 0)  # the last cycle without it
    took_nothing = (replaced > 0) & (newest[last] == UNMATCHED)
    # One thread that marks both stages gives the message its turn in its own cycle. Any other must precede the tick.
    in_own_cycle = np.mean(cycle_of(ticks_ns, taken.departed_ns) == cycle_of(ticks_ns, taken.received_ns)) > 0.5
    turns = np.append(ticks_ns[1:], stage.end_ns) if in_own_cycle and is_synchronous(input_ns, ticks_ns) else ticks_ns
    is_skipped: Bools = ~(took_nothing & (departed_ns < turns[last]))
    return is_skipped
