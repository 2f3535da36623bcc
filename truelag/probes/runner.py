"""Run the recorder of any probe, in the process that its spec asks for."""

from __future__ import annotations

import contextlib
import threading

from truelag.core.plugins import load_object
from truelag.core.recording import make_opener, this_host
from truelag.probes.base import Feed
from truelag.probes.job import Job
from truelag.probes.registry import settings_from_json
from truelag.probes.settings import SettingsJson
from truelag.probes.spec import RecorderKind
from truelag.system.recording_messages import RemoteRecording, unpack, unpack_batch
from truelag.system.worker import Parent, Worker


def record(job: Job) -> None:
    """Record until the duration is over or `job.stop` is set."""
    spec = job.settings.spec
    if spec.recorder_kind is RecorderKind.FEED:
        _record_through_worker(job)
    else:
        load_object(spec.recorder)(job)


def record_in_worker(parent: Parent, name: str | None, settings: SettingsJson, origin: str = "measured") -> None:
    """Record as a `Worker`'s function, and send the recording to the parent. `name` is the probe's name in a lab."""
    decoded, output = settings_from_json(settings), RemoteRecording(parent.send, name).open
    recorder = load_object(decoded.spec.recorder)
    if decoded.spec.recorder_kind is RecorderKind.FEED:
        with contextlib.closing(Feed(decoded, output, parent.stop, origin)) as feed:
            recorder(feed)
    else:
        recorder(Job(decoded, output, parent.stop, origin=origin))


def _record_through_worker(job: Job) -> None:
    """Start the recorder in a worker process, and write what it sends to the job's output."""

    def forward_stop() -> None:
        job.stop.wait()
        worker.stop()

    open_recording = make_opener(job.output, force=job.force)
    with contextlib.ExitStack() as stack:
        settings = job.settings.to_json()
        worker = stack.enter_context(Worker(record_in_worker, name=None, settings=settings, origin=job.origin))
        threading.Thread(target=forward_stop, daemon=True).start()
        for message in map(unpack, worker):
            fields = {**message.fields}
            if message.verb == "open":
                run = stack.enter_context(open_recording(hosts={"local": this_host()}, clocks={}))
                job.on_connected()
            elif message.verb == "append":
                run.append(unpack_batch(message))
            else:
                description = fields.pop("description", {})
                getattr(run, message.verb)(**fields, **description)
