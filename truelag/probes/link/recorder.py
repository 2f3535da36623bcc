"""Probing a link into a run folder."""

from __future__ import annotations

import contextlib
import threading
from typing import Any, Callable

from truelag.core.findings import Finding, findings_to_json
from truelag.core.recording import Output, make_opener, this_host
from truelag.core.units import SECOND
from truelag.probes.link.accounting import Ledger
from truelag.probes.link.handshake import Peer
from truelag.probes.link.sender import send_probes
from truelag.probes.settings import Settings
from truelag.probes.sync_watch import SyncWatch
from truelag.system.worker import Worker
from truelag.timesync.host_clock import HostClock

LINGER_NS = 2 * SECOND
"""How long the last probes get to come back."""


def record_link(
    settings: Settings,
    output: Output,
    *,
    force: bool = False,
    origin: str = "measured",
    stop: threading.Event | None = None,
    watch: Callable[[Ledger], None] = lambda ledger: None,
    before_sending: Callable[[], object] = lambda: None,
    sync: SyncWatch | None = None,
) -> None:
    """Probe until the duration is over or `stop` is set. `watch` sees the figures so far, ten times a second.

    Probes that run side by side share a `sync`, and wait for each other in `before_sending`.
    """
    settings.check()
    open_recording = make_opener(output, force=force)
    with contextlib.nullcontext(sync) if sync else SyncWatch() as watched, Worker(
        send_probes, settings=settings
    ) as sender:
        messages = iter(sender)
        greeting = next(messages)  # before the output is touched: an unreachable target replaces no run
        peer = Peer(*greeting["peer"])
        ledger = Ledger(settings.codec(), greeting["session"], peer)
        hosts = {"local": this_host(), "remote": {"name": settings.address.host, "address": peer.address}}
        rate_hz = greeting["rate_hz"]
        there = {
            "stamps": HostClock.DESCRIPTION if peer.is_truelag else "wall clock",
            "resolution_ns": peer.resolution_ns,
        }

        def clocks() -> dict[str, Any]:
            here = {"stamps": HostClock.DESCRIPTION, "anchor_ns": greeting["anchor_ns"], "sync": watched.spells}
            return {"local": here, "remote": {**there, "anchor_ns": ledger.anchor_there_ns}}

        with open_recording(hosts=hosts, clocks=clocks()) as run:
            details = {
                "target": settings.place,
                "rate_hz": rate_hz,
                "schedule": "poisson" if settings.poisson else "periodic",
                "dscp": settings.dscp,
                "realtime": greeting["realtime"],
            }
            wire_details = {**details, "same_messages_as": "rtt"}
            for name, columns in ledger.columns.items():
                run.add_stream(
                    name,
                    columns,
                    kind="lateness" if name == "send_lateness" else "round_trip",
                    origin="measured" if name == "send_lateness" else origin,
                    error_bound_s=0.0,
                    period_s=None if settings.poisson else 1 / rate_hz,
                    size_bytes=settings.size,
                    blind_to=["duplicates"] if settings.is_ntp else [],
                    details=wire_details if name == "rtt_wire" else details,
                )

            def keep(records: dict[str, bytes]) -> None:
                run.state(clocks=clocks())
                run.append(records)
                for name in ledger.columns if ledger.kissed else ():
                    run.describe(name, period_s=None)
                if records["rtt_wire"]:
                    run.describe("rtt_wire", details={**wire_details, "timestamps": ledger.timestamps()})

            before_sending()
            sender.tell("begin")
            all_sent = False
            for message in messages:
                if isinstance(message, dict):
                    all_sent = True
                    continue
                ledger.error_ns = watched.error_ns
                keep(ledger.read(message))
                watch(ledger)
                if all_sent and not ledger.awaits(ledger.now_ns - LINGER_NS):
                    break
                if stop is not None and stop.is_set():
                    sender.stop()
            keep(ledger.finish())
            notes = ledger.notes()
            if rate_hz < settings.rate_hz:
                text = f"The rate was lowered to {rate_hz:g} Hz, the most that is polite to this NTP server."
                notes.append(Finding("rate-lowered", "info", text))
            run.describe("rtt", notes=findings_to_json(notes))
