"""Show a sweep's progress and its results in the terminal."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping

from truelag.analysis.evaluation.sweep import wording
from truelag.analysis.evaluation.sweep.margin import Curve
from truelag.analysis.evaluation.sweep.results import DELAY, FELL, SCALE
from truelag.cli.progress import status_progress
from truelag.cli.terminal import print_status, print_table
from truelag.core.files import printable
from truelag.core.units import format_duration, format_share

_ESTIMATE_AFTER_S, _LONG_S = 5, 60


def print_curves(
    curves: Mapping[str, Mapping[str, Curve]], channel: str, threshold: float, cautions: list[str]
) -> None:
    """Print the tables, and then the margins. Several policies get a table for each metric, with the falls last."""
    every = [curve for own in curves.values() for curve in own.values()]
    names = sorted(dict.fromkeys(name for curve in every for name in curve.metrics), key=lambda name: name == FELL)
    corners = {DELAY: f"{channel} delayed by", SCALE: "the profile at"}
    if len(curves) == 1 < len(names):
        for curve in every:
            print_table({name: _cells(curve, name) for name in curve.metrics}, corners[curve.axis])
    else:
        for name, axis in itertools.product(names, corners):
            columns = {policy: _cells(own[axis], name) for policy, own in curves.items() if name in own[axis].metrics}
            print_table(columns, f"{'falls' if name == FELL else name}, {corners[axis]}")
    lines = [f"A level fails if {format_share(threshold)} of its episodes or more fall."] if FELL in names else []
    lines += [wording.verdict(policy, own) for policy, own in curves.items()]
    print(*map(printable, (*lines, *cautions)), sep="\n", flush=True)


def _cells(curve: Curve, name: str) -> dict[str, str]:
    """Return a metric's column of a table, by level."""
    return {
        wording.format_level(curve.axis, one.level): wording.format_point(curve, one) for one in curve.metrics[name]
    }


@contextlib.contextmanager
def sweep_progress(trials_per_seed: int) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of how many trials are done and how many there are. It says early on if a sweep will be long."""
    first_done_at, has_warned = 0.0, False

    def update(done: int, total: int) -> None:
        nonlocal first_done_at, has_warned
        first_done_at = first_done_at or time.monotonic()  # the first trial also waits for imports
        elapsed_s, text = time.monotonic() - first_done_at, f"{done:,} of {total:,} trials"
        if elapsed_s >= _ESTIMATE_AFTER_S and done > 1:
            left_s = elapsed_s / (done - 1) * (total - done)
            left = f"{left_s / 60:,.0f} min" if left_s > _LONG_S else format_duration(math.ceil(left_s))
            text += f", about {left} left"
            if left_s > _LONG_S and done >= trials_per_seed and not has_warned:
                has_warned = True
                print_status(
                    f"This sweep needs about {left} more. Fewer --seeds, --delays or --scales take less. "
                    "Ctrl-C keeps what is done."
                )
        show(done / total, text)

    with status_progress("starting") as show:
        yield update
