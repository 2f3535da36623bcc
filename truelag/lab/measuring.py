"""`measure`: a lab's phases, once, into one run."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike
from truelag.core.recording import Recording, make_opener
from truelag.core.units import SECOND
from truelag.lab.coordinator import Crew
from truelag.lab.model import Lab
from truelag.lab.recorder import Gatherer
from truelag.timesync.host_clock import HostClock


def measure_lab(
    lab: Lab,
    output: PathLike,
    *,
    force: bool,
    stop: threading.Event,
    show: Callable[[float, str], None],
    outdated: Sequence[Path] = (),
) -> None:
    """`show` is told the share that is done, and what is going on. If no probe can measure, no run is touched.

    The `outdated` files were made from the run that is replaced, and go with it.
    """
    open_run, duration_ns = make_opener(output, force=force), lab.phases[-1].end_ns

    def report() -> None:
        elapsed_ns = min(crew.now() - crew.began_ns, duration_ns)
        phase = next((phase.name for phase in lab.phases if elapsed_ns < phase.end_ns), "gathering")
        absent = "".join(f", {name} {host['state']}" for name, host in gatherer.hosts.items() if host.get("why"))
        show(elapsed_ns / duration_ns, f"{elapsed_ns / SECOND:.0f}/{duration_ns / SECOND:.0f} s  {phase}{absent}")

    def begin_run() -> Recording:
        run = stack.enter_context(open_run(hosts={}, clocks={}))
        for path in outdated:
            path.unlink(missing_ok=True)
        return run

    with contextlib.ExitStack() as stack:
        gatherer = Gatherer(lab, begin_run)
        with Crew(lab, gatherer, HostClock()) as crew:
            crew.begin(stop)
            gatherer.began(crew.began_ns)
            end_ns = crew.began_ns + duration_ns
            while gatherer.has_work and not stop.is_set() and crew.now() < end_ns:
                crew.turn()
                report()
            if early := crew.now() < end_ns:
                gatherer.began(crew.began_ns, until_ns=crew.now())
            crew.finish(early=early, then=report)
            gatherer.flush()
    if gatherer.run is None:
        troubles = " ".join(trouble.message for trouble in gatherer.troubles()) or "It was ended before it began."
        raise TruelagError(f"{lab.path}: nothing could be measured. {troubles}")
