"""Record a link probe: start its sender, and turn the sender's events into streams."""

from __future__ import annotations

import contextlib

from truelag.core.findings import Finding, findings_to_json
from truelag.core.recording import make_opener, this_host
from truelag.core.stream_info import RTT, SEND_LATENESS, Leg
from truelag.core.units import SECOND
from truelag.probes.job import Job
from truelag.probes.link.accounting import LinkAccounting
from truelag.probes.link.handshake import Peer, make_codec
from truelag.probes.link.sender import Handshake, send_probes
from truelag.probes.link.spec import NTP
from truelag.probes.options import DSCP, POISSON, RATE, SIZE
from truelag.probes.sync_watch import SyncWatch
from truelag.system.worker import Worker
from truelag.timesync.host_clock import HostClock

LINGER_NS = 2 * SECOND
"""The time that the replies to the last probes get to arrive."""

_RTT_WIRE = Leg("", RTT, is_wire=True).name


def record(job: Job) -> None:
    """Probe a link until the duration is over or `job.stop` is set."""
    settings, origin = job.settings, job.origin
    open_recording = make_opener(job.output, force=job.force)
    with contextlib.ExitStack() as stack:
        show_progress = stack.enter_context(job.show_progress())
        sync = job.sync or stack.enter_context(SyncWatch())
        sender = stack.enter_context(Worker(send_probes, scheme=settings.spec.scheme, settings=settings.to_json()))
        messages = iter(sender)
        handshake: Handshake = next(messages)  # before the output is opened, so an unreachable target replaces no run
        peer = Peer(*handshake["peer"])
        accounting = LinkAccounting(make_codec(settings), handshake["session"], peer)
        hosts = {"local": this_host(), "remote": {"name": settings.address.host, "address": peer.address}}
        rate_hz = handshake["rate_hz"]
        remote_clock = {
            "stamps": HostClock.DESCRIPTION if peer.is_truelag else "wall clock",
            "resolution_ns": peer.resolution_ns,
        }

        def clocks() -> dict[str, object]:
            local_clock = {
                "stamps": HostClock.DESCRIPTION,
                "anchor_ns": handshake["anchor_ns"],
                "sync": sync.sync_intervals,
            }
            return {"local": local_clock, "remote": {**remote_clock, "anchor_ns": accounting.anchor_there_ns}}

        with open_recording(hosts=hosts, clocks=clocks()) as run:
            details = {
                "target": settings.full_target,
                "rate_hz": rate_hz,
                "schedule": "poisson" if settings[POISSON] else "periodic",
                "dscp": settings[DSCP],
                "realtime": handshake["realtime"],
            }
            wire_details = {**details, "same_messages_as": RTT}
            for name, columns in accounting.columns.items():
                run.add_stream(
                    name,
                    columns,
                    kind="lateness" if name == SEND_LATENESS else "round_trip",
                    origin="measured" if name == SEND_LATENESS else origin,
                    error_bound_s=0.0,
                    period_s=None if settings[POISSON] else 1 / rate_hz,
                    size_bytes=settings[SIZE],
                    blind_to=["duplicates"] if settings.spec is NTP else [],
                    details=wire_details if name == _RTT_WIRE else details,
                )

            def write(records: dict[str, bytes]) -> None:
                run.state(clocks=clocks())
                run.append(records)
                for name in accounting.columns if accounting.got_kiss_of_death else ():
                    run.describe(name, period_s=None)
                if records[_RTT_WIRE]:
                    run.describe(_RTT_WIRE, details={**wire_details, "timestamps": accounting.timestamps()})

            job.before_sending()
            sender.tell("begin")
            all_sent = False
            for message in messages:
                if isinstance(message, dict):
                    all_sent = True
                    continue
                accounting.error_ns = sync.error_ns
                write(accounting.read(message))
                show_progress(accounting)
                if all_sent and not accounting.awaits(accounting.now_ns - LINGER_NS):
                    break
                if job.stop.is_set():
                    sender.stop()
            write(accounting.finish())
            notes = accounting.notes()
            if rate_hz < settings[RATE]:
                text = f"The rate was lowered to {rate_hz:g} Hz, the most that is polite to this NTP server."
                notes.append(Finding("rate-lowered", "info", text))
            run.describe(RTT, notes=findings_to_json(notes))
