"""Run one host's share of a lab: its reflector, its probes and its load. Needs the standard library alone.

Whatever is timed or busy has a process of its own. The threads here only forward the messages of those processes.
"""

from __future__ import annotations

import contextlib
import os
import queue
import struct
import threading
import time
from typing import Any, Callable, Iterator, Sequence, TypeVar

from truelag.core.errors import TruelagError
from truelag.core.recording import this_host
from truelag.core.table_schemas import INTERFACE_COLUMNS, LOAD_COLUMNS
from truelag.core.units import MS, SECOND
from truelag.core.version import __version__
from truelag.lab.protocol import (
    FINISH,
    GREET,
    LEAVE,
    LISTEN,
    MAX_PATIENCE_NS,
    MEASURE,
    Beat,
    FlowPlan,
    Plan,
    decode_probe,
)
from truelag.probes import interfaces
from truelag.probes.job import Job
from truelag.probes.link.reflector import Reflector
from truelag.probes.runner import record, record_in_worker
from truelag.probes.settings import ENDLESS_NS, Settings
from truelag.probes.spec import RecorderKind
from truelag.probes.sync_watch import SyncWatch
from truelag.probes.traffic import Flow, Generator, Sink
from truelag.system.address import Address, Networks
from truelag.system.clocks import now_ns
from truelag.system.recording_messages import RemoteRecording, pack
from truelag.system.worker import Parent, Worker, exit_now
from truelag.timesync.host_clock import HostClock

_POLL_EVERY_S = 0.05
_INTERFACES_EVERY_S = 0.5
_MAX_INTERFACES = 16
_RETRY_AFTER_S = 2
_OVERTIME_NS = 500 * MS  # probes end by themselves, unless they began late
_Server = TypeVar("_Server")


def run_station(parent: Parent, plan: Plan, limit_ns: int | None = None, allow: list[str] | None = None) -> None:
    """Carry out a plan, as a `Worker`'s function.

    Only an agent sets `limit_ns`, the longest time to measure for, and `allow`, the networks to send to besides private
    addresses.
    """
    if plan["ros_domain"] is not None:
        os.environ["ROS_DOMAIN_ID"] = str(plan["ros_domain"])
    with SyncWatch() as sync:
        _Station(parent, plan, sync, limit_ns, None if allow is None else Networks(allow)).run()
    watchdog = threading.Timer(MAX_PATIENCE_NS / SECOND, exit_now)  # in case its buffered messages can never be sent
    watchdog.daemon = True
    watchdog.start()


class _Station:
    """Follow the coordinator's beats through the stages of a measurement, and report the end of each."""

    def __init__(
        self, parent: Parent, plan: Plan, sync: SyncWatch, limit_ns: int | None, networks: Networks | None
    ) -> None:
        self._parent, self._plan, self._sync = parent, plan, sync
        self._limit_ns, self._networks = limit_ns, networks
        self._duration_ns = plan["duration_ns"] or limit_ns or ENDLESS_NS
        self._clock = HostClock()
        self._tables = RemoteRecording(parent.send, None)
        self._stage = LISTEN
        self._last_beat_ns = self._began_ns = self._clock.now()
        self._begin, self._stop = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self._connecting = set(plan["probes"])
        self._workers: set[Worker] = set()  # the workers that must be told to stop
        self._reflector: Worker | None = None
        self._claimed_ns: int | None = None

    def run(self) -> None:
        about = {**this_host(), "truelag": __version__, "anchor_ns": self._clock.shared_anchor_ns}
        self._send("hello", about=about, limit_ns=self._limit_ns)
        with contextlib.ExitStack() as stack:
            self._start_servers(stack)
            self._send("listening")
            self._wait_until(lambda: self._stage >= GREET)
            self._start_tasks()
            self._wait_until(lambda: self._stage >= FINISH or not self._connecting)
            self._send("ready")
            self._wait_until(lambda: self._stage >= MEASURE)
            self._measure()
            self._send("done")
            self._wait_until(lambda: self._stage >= LEAVE)

    def _start_servers(self, stack: contextlib.ExitStack) -> None:
        """Start the reflector and the sink for load, if the plan has them."""
        plan = self._plan
        if plan["reflect"] is not None:
            self._reflector = self._start_server(
                stack, _reflect, listen=plan["reflect"], key=plan["key"], allow=plan["allow"]
            )
        if plan["sink"] is not None:
            self._start_server(stack, _sink, listen=plan["sink"], flows=plan["expected_flows"])

    def _start_server(self, stack: contextlib.ExitStack, function: Callable[..., None], **arguments: Any) -> Worker:
        """Start a server's worker, and tell the coordinator if its port is taken."""
        worker = stack.enter_context(Worker(function, **arguments))
        if why := next(iter(worker))["why_not"]:
            self._send("cannot_listen", why=why)
        return worker

    def _start_tasks(self) -> None:
        """Start a thread for each probe, for each flow of load, and for the interfaces' counters."""
        if self._stage < FINISH:
            for name, probe in self._plan["probes"].items():
                self._spawn(self._run_probe, name, decode_probe(probe, self._duration_ns))
            for name, flow in self._plan["flows"].items():
                self._spawn(self._run_load, name, flow)
            self._spawn(self._sample_interfaces)

    def _measure(self) -> None:
        """Release the waiting threads, and stop them when the duration is over or the coordinator says so."""
        self._begin.set()
        end_ns = self._began_ns + self._duration_ns + _OVERTIME_NS
        self._wait_until(lambda: self._stage >= FINISH or self._clock.now() > end_ns)
        self._stop.set()
        for worker in self._workers.copy():
            worker.stop()
        for thread in self._threads:
            while thread.is_alive():
                self._handle_beat()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Answer beats until the condition is true."""
        while not condition():
            self._handle_beat()

    def _handle_beat(self) -> None:
        """Answer the next beat, or give up if none has arrived for the plan's patience."""
        try:
            beat: Beat = self._parent.heard.get(timeout=_POLL_EVERY_S)
        except queue.Empty:
            if self._stage < LEAVE and self._clock.now() - self._last_beat_ns > self._plan["patience_ns"]:
                self._stage = LEAVE
                if not self._stop.is_set():
                    self._send("gave_up")
            return
        readings = ((self._clock.now(), now_ns(), self._clock.now()) for _ in range(3))
        now, monotonic_ns, _ = min(readings, key=lambda reading: reading[2] - reading[0])
        self._last_beat_ns = now
        self._send("beat", t1_ns=beat["sent_ns"], t2_ns=now, monotonic_ns=monotonic_ns)
        if beat["stage"] >= MEASURE > self._stage:
            self._began_ns = now - beat["elapsed_ns"]
        self._stage = max(self._stage, beat["stage"])
        if self._reflector is not None and self._claimed_ns != (error_ns := self._sync.error_ns):
            self._claimed_ns = error_ns
            self._reflector.tell(error_ns)

    def _run_probe(self, name: str, settings: Settings) -> None:
        """Record a probe and report how it ended. If the plan has no duration, restart it each time."""
        while True:
            try:
                self._record(name, settings)
                self._send("ended", name)
            except (TruelagError, OSError) as error:
                self._send("failed", name, why=str(error))
            self._connecting.discard(name)
            if self._plan["duration_ns"] is not None or self._stop.wait(_RETRY_AFTER_S):
                return

    def _record(self, name: str, settings: Settings) -> None:
        """Record a probe once, and forward its recording to the coordinator."""

        def before_sending() -> None:
            self._connecting.discard(name)
            self._begin.wait()

        if settings.is_remote:
            settings = settings.with_address(self._check_destination(settings.address))
        if settings.spec.recorder_kind is RecorderKind.SENDER:
            output = RemoteRecording(self._parent.send, name).open
            record(Job(settings, output, self._stop, before_sending=before_sending, sync=self._sync))
            return
        before_sending()
        with self._stoppable_worker(record_in_worker, name=name, settings=settings.to_json()) as worker:
            for message in worker:
                self._parent.send(message)

    def _run_load(self, name: str, flow: FlowPlan) -> None:
        """Send one flow of load, and record how much of it was sent and how much arrived."""
        table = f"load:{name}"
        self._tables.add_table(table, LOAD_COLUMNS)
        with contextlib.suppress(TruelagError):  # the table will show that nothing was sent
            target = self._check_destination(Address.parse(flow["target"], "load"))
            with self._stoppable_worker(_generate_load, flow={**flow, "target": str(target)}) as worker:
                self._begin.wait()
                worker.tell(self._clock.now() - self._began_ns)
                for counts in worker:
                    self._add_row(table, (counts["sent"], counts["arrived"]))

    def _check_destination(self, address: Address) -> Address:
        """Return the address to send to, or raise a TruelagError if the agent does not allow it.

        Under an agent the result is an IP address, so that a name cannot resolve to another one after the check.
        """
        if self._networks is None:
            return address
        ip = address.preferred()[1][0]
        if ip not in self._networks:
            raise TruelagError(f"{ip} is not a private address. Start this host's agent with --allow {ip}.")
        return Address(ip, address.port)

    @contextlib.contextmanager
    def _stoppable_worker(self, function: Callable[..., None], **arguments: Any) -> Iterator[Worker]:
        """Start a worker that is told to stop when the measurement ends."""
        with Worker(function, **arguments) as worker:
            self._workers.add(worker)
            if self._stop.is_set():
                worker.stop()
            try:
                yield worker
            finally:
                self._workers.discard(worker)

    def _sample_interfaces(self) -> None:
        """Record the counters of each network interface, twice a second."""
        self._begin.wait()
        known: set[str] = set()
        while not self._stop.is_set():
            for name, values in interfaces.read_interfaces().items():
                if name not in known and len(known) < _MAX_INTERFACES:
                    known.add(name)
                    self._tables.add_table(f"interface:{name}", INTERFACE_COLUMNS)
                if name in known:
                    self._add_row(f"interface:{name}", values)
            self._stop.wait(_INTERFACES_EVERY_S)

    def _add_row(self, table: str, values: Sequence[int]) -> None:
        """Append the current time and the values to one of the host's tables."""
        self._tables.append({table: struct.pack(f"<{1 + len(values)}q", self._clock.now(), *values)})

    def _spawn(self, function: Callable[..., None], *arguments: Any) -> None:
        self._threads.append(threading.Thread(target=function, args=arguments, daemon=True))
        self._threads[-1].start()

    def _send(self, verb: str, probe: str | None = None, **fields: Any) -> None:
        self._parent.send(pack(verb, probe, **fields))


def _reflect(parent: Parent, listen: str, key: str | None, allow: list[str]) -> None:
    """Run the reflector, as a `Worker`'s function. The parent sends it the clock error to state in its replies."""

    def take_claims() -> None:
        while True:
            reflector.claim(parent.heard.get())

    reflector = _bind_when_free(parent, listen, lambda address: Reflector(address, key=key, allow=allow))
    threading.Thread(target=take_claims, daemon=True).start()
    reflector.serve(parent.stop)


def _sink(parent: Parent, listen: str, flows: list[int]) -> None:
    """Receive the expected flows of load, as a `Worker`'s function."""
    _bind_when_free(parent, listen, lambda address: Sink(address, flows)).serve(parent.stop)


def _bind_when_free(parent: Parent, listen: str, bind: Callable[[Address], _Server]) -> _Server:
    """Return a server that is bound to `listen`, and tell the parent how the first attempt went.

    It keeps trying, since the port may be held by a station that is about to end.
    """
    address = Address.parse(listen, "port")
    try:
        server = bind(address)
    except TruelagError as error:
        # The error's own remedy names a flag of `reflect`, which a lab does not have.
        cause = error.__cause__
        reason = cause.strerror if isinstance(cause, OSError) else error
        parent.send({"why_not": f"Cannot listen on {address}: {reason}"})
    else:
        parent.send({"why_not": None})
        return server
    while True:
        time.sleep(_POLL_EVERY_S)
        with contextlib.suppress(TruelagError):
            return bind(address)


def _generate_load(parent: Parent, flow: FlowPlan) -> None:
    """Send one flow of load, as a `Worker`'s function, once the parent has said how far the measurement is."""
    with contextlib.suppress(OSError):  # no route
        decoded = Flow(
            flow["number"], flow["target"], flow["bits_per_s"], flow["frame_hz"], flow["begin_ns"], flow["end_ns"]
        )
        generator = Generator(decoded, lambda sent, arrived: parent.send({"sent": sent, "arrived": arrived}))
        elapsed_ns = parent.heard.get()
        generator.run(now_ns() - elapsed_ns, parent.stop)
