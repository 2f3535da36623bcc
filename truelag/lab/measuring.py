"""Run a lab's phases once, and record them into one run, for `truelag measure`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike
from truelag.core.recording import Recording, make_opener
from truelag.core.units import SECOND
from truelag.lab.coordinator import Coordinator
from truelag.lab.model import Lab
from truelag.lab.recorder import LabRecorder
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
    """Measure a lab into the folder `output`. If no probe can measure, raise an error and leave the folder as it is.

    `show` is called with the share that is done, and a line of status. The `outdated` files were made from the run
    that is replaced, and are deleted with it.
    """
    open_run, duration_ns = make_opener(output, force=force), lab.phases[-1].end_ns

    def show_progress() -> None:
        elapsed_ns = min(coordinator.now() - coordinator.began_ns, duration_ns)
        phase = next((phase.name for phase in lab.phases if elapsed_ns < phase.end_ns), "gathering")
        absent = "".join(f", {name} {host['state']}" for name, host in recorder.hosts.items() if host.get("why"))
        show(elapsed_ns / duration_ns, f"{elapsed_ns / SECOND:.0f}/{duration_ns / SECOND:.0f} s  {phase}{absent}")

    def begin_run() -> Recording:
        run = stack.enter_context(open_run(hosts={}, clocks={}))
        for path in outdated:
            path.unlink(missing_ok=True)
        return run

    with contextlib.ExitStack() as stack:
        recorder = LabRecorder(lab, begin_run)
        with Coordinator(lab, recorder, HostClock()) as coordinator:
            coordinator.begin(stop)
            recorder.began(coordinator.began_ns)
            end_ns = coordinator.began_ns + duration_ns
            while recorder.has_work and not stop.is_set() and coordinator.now() < end_ns:
                coordinator.poll()
                show_progress()
            if early := coordinator.now() < end_ns:
                recorder.began(coordinator.began_ns, until_ns=coordinator.now())
            coordinator.finish(early=early, on_poll=show_progress)
            recorder.flush()
    if recorder.run is None:
        reasons = (
            " ".join(finding.message for finding in recorder.failure_findings()) or "It was ended before it began."
        )
        raise TruelagError(f"{lab.path}: nothing could be measured. {reasons}")
