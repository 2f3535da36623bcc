"""Recording any TARGET."""

from __future__ import annotations

import contextlib
import importlib
import threading
from typing import Any, Callable

from truelag.core.recording import Opener, Output, make_opener, this_host
from truelag.probes.base import Feed
from truelag.probes.link.recorder import record_link
from truelag.probes.settings import Settings
from truelag.system.recording_messages import RemoteRecording, unpack, unpack_batch
from truelag.system.worker import Parent, Worker


def record_target(
    settings: Settings,
    output: Output,
    *,
    force: bool,
    stop: threading.Event,
    origin: str = "measured",
    begun: Callable[[], None] = lambda: None,
    **of_links: Any,
) -> None:
    """`begun` is called when a feed has answered. `of_links` is for `record_link`, and means nothing to the others."""
    if settings.is_link:
        record_link(settings, output, force=force, stop=stop, origin=origin, **of_links)
    elif settings.loop is not None:
        from truelag.probes.loop.sources import record_running

        record_running(settings.loop, output, force=force, duration_ns=settings.duration_ns, stop=stop)
    else:
        _write_down(settings, make_opener(output, force=force), stop, origin, begun)


def record_apart(parent: Parent, name: str | None, settings: list[Any], origin: str = "measured") -> None:
    """For a `Worker`, which then dispatches the recording. Not for a link, whose sender has a process of its own."""
    asked, output = Settings(*settings), RemoteRecording(parent.send, name).open
    if asked.kind.recorder is None:
        record_target(asked, output, force=False, stop=parent.stop)
        return
    with contextlib.closing(Feed(asked, output, parent.stop, origin)) as feed:
        importlib.import_module(f"truelag.probes.{asked.kind.recorder}").record(feed)


def _write_down(
    settings: Settings, output: Opener, stop: threading.Event, origin: str, begun: Callable[[], None]
) -> None:
    def pass_on_stop() -> None:
        stop.wait()
        worker.stop()

    with contextlib.ExitStack() as stack:
        worker = stack.enter_context(Worker(record_apart, name=None, settings=settings, origin=origin))
        threading.Thread(target=pass_on_stop, daemon=True).start()
        for message in map(unpack, worker):
            fields = {**message.fields}
            if message.verb == "open":
                run = stack.enter_context(output(hosts={"local": this_host()}, clocks={}))
                begun()
            elif message.verb == "append":
                run.append(unpack_batch(message))
            else:
                description = fields.pop("description", {})
                getattr(run, message.verb)(**fields, **description)
