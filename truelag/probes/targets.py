"""Recording any TARGET."""

from __future__ import annotations

import threading
from typing import Any

from truelag.core.recording import Output
from truelag.probes.link.recorder import record_link
from truelag.probes.link.settings import Settings


def record_target(settings: Settings, output: Output, *, force: bool, stop: threading.Event, **of_links: Any) -> None:
    """`of_links` is for `record_link`, and means nothing to a loop."""
    if settings.loop is None:
        record_link(settings, output, force=force, stop=stop, **of_links)
    else:
        from truelag.probes.loop.sources import record_running

        record_running(settings.loop, output, force=force, duration_ns=settings.duration_ns, stop=stop)
