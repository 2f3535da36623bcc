"""Record the target `loop:NAME`."""

from __future__ import annotations

from truelag.probes.job import Job
from truelag.probes.loop.sources import record_running


def record(job: Job) -> None:
    """Record every running loop that has the target's name."""
    settings = job.settings
    record_running(settings.name, job.output, force=job.force, duration_ns=settings.duration_ns, stop=job.stop)
