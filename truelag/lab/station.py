"""One host's share of a lab: its reflector, its probes and its load. Needs the standard library alone.

Whatever is timed, or busy, has a process of its own. The threads here only pass on what those say.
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
from truelag.core.units import MS, SECOND, UNITS
from truelag.core.version import __version__
from truelag.lab.protocol import FINISH, GREET, LEAVE, LISTEN, MAX_PATIENCE_NS, MEASURE, Beat, Plan
from truelag.probes import interfaces
from truelag.probes.link.recorder import record_link
from truelag.probes.link.reflector import Reflector
from truelag.probes.loop.memory import now_ns as loop_time_ns
from truelag.probes.runner import record_apart
from truelag.probes.settings import Settings
from truelag.probes.sync_watch import SyncWatch
from truelag.probes.traffic import Flow, Generator, Sink
from truelag.system.address import Address, Networks
from truelag.system.recording_messages import RemoteRecording, pack
from truelag.system.worker import Parent, Worker, end_now
from truelag.timesync.host_clock import HostClock

_LOOK_EVERY_S = 0.05
_INTERFACES_EVERY_S = 0.5
_MAX_INTERFACES = 16
_AGAIN_AFTER_S = 2
_OVERTIME_NS = 500 * MS  # probes end by themselves, unless they began late
_WITHOUT_END_NS = 3650 * UNITS["d"]
_Server = TypeVar("_Server")


def run_station(parent: Parent, plan: Plan, limit_ns: int | None = None, allow: list[str] | None = None) -> None:
    """An agent sets the last two: the longest to measure for, and where to send besides private addresses."""
    if plan["ros_domain"] is not None:
        os.environ["ROS_DOMAIN_ID"] = str(plan["ros_domain"])
    with SyncWatch() as sync:
        _Station(parent, plan, sync, limit_ns, None if allow is None else Networks(allow)).run()
    last_resort = threading.Timer(MAX_PATIENCE_NS / SECOND, end_now)  # if what is buffered can never be sent
    last_resort.daemon = True
    last_resort.start()


class _Station:
    def __init__(
        self, parent: Parent, plan: Plan, sync: SyncWatch, limit_ns: int | None, networks: Networks | None
    ) -> None:
        self._parent, self._plan, self._sync = parent, plan, sync
        self._limit_ns, self._networks = limit_ns, networks
        self._duration_ns = plan["duration_ns"] or limit_ns or _WITHOUT_END_NS
        self._clock = HostClock()
        self._tables = RemoteRecording(parent.send, None)
        self._stage = LISTEN
        self._heard_ns = self._began_ns = self._clock.now()
        self._begin, self._stop = threading.Event(), threading.Event()
        self._threads: list[threading.Thread] = []
        self._greeting = set(plan["probes"])
        self._workers: set[Worker] = set()  # those that must be told to stop
        self._reflector: Worker | None = None
        self._claimed_ns: int | None = None

    def run(self) -> None:
        about = {**this_host(), "truelag": __version__, "anchor_ns": self._clock.shared_anchor_ns}
        self._say("hello", about=about, limit_ns=self._limit_ns)
        with contextlib.ExitStack() as stack:
            self._listen(stack)
            self._say("listening")
            self._until(lambda: self._stage >= GREET)
            self._greet()
            self._until(lambda: self._stage >= FINISH or not self._greeting)
            self._say("ready")
            self._until(lambda: self._stage >= MEASURE)
            self._measure()
            self._say("done")
            self._until(lambda: self._stage >= LEAVE)

    def _listen(self, stack: contextlib.ExitStack) -> None:
        plan = self._plan
        if plan["reflect"] is not None:
            self._reflector = self._serve(stack, _reflect, listen=plan["reflect"], key=plan["key"], allow=plan["allow"])
        if plan["sink"] is not None:
            self._serve(stack, _sink, listen=plan["sink"], flows=plan["expected_flows"])

    def _serve(self, stack: contextlib.ExitStack, function: Callable[..., None], **arguments: Any) -> Worker:
        worker = stack.enter_context(Worker(function, **arguments))
        if why := next(iter(worker))["why_not"]:
            self._say("cannot_listen", why=why)
        return worker

    def _greet(self) -> None:
        if self._stage < FINISH:
            for name, fields in self._plan["probes"].items():
                self._spawn(self._probe, name, Settings(**fields, duration_ns=self._duration_ns))
            for name, flow in self._plan["flows"].items():
                self._spawn(self._load, name, flow)
            self._spawn(self._sample_interfaces)

    def _measure(self) -> None:
        self._begin.set()
        end_ns = self._began_ns + self._duration_ns + _OVERTIME_NS
        self._until(lambda: self._stage >= FINISH or self._clock.now() > end_ns)
        self._stop.set()
        for worker in self._workers.copy():
            worker.stop()
        for thread in self._threads:
            while thread.is_alive():
                self._heed()

    def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._heed()

    def _heed(self) -> None:
        """Answer the next beat, or notice that none has come for too long."""
        try:
            beat: Beat = self._parent.heard.get(timeout=_LOOK_EVERY_S)
        except queue.Empty:
            if self._stage < LEAVE and self._clock.now() - self._heard_ns > self._plan["patience_ns"]:
                self._stage = LEAVE
                if not self._stop.is_set():
                    self._say("gave_up")
            return
        readings = ((self._clock.now(), loop_time_ns(), self._clock.now()) for _ in range(3))
        now, monotonic_ns, _ = min(readings, key=lambda reading: reading[2] - reading[0])
        self._heard_ns = now
        self._say("beat", t1_ns=beat["sent_ns"], t2_ns=now, monotonic_ns=monotonic_ns)
        if beat["stage"] >= MEASURE > self._stage:
            self._began_ns = now - beat["elapsed_ns"]
        self._stage = max(self._stage, beat["stage"])
        if self._reflector is not None and self._claimed_ns != (error_ns := self._sync.error_ns):
            self._claimed_ns = error_ns
            self._reflector.tell(error_ns)

    def _probe(self, name: str, settings: Settings) -> None:
        while True:
            try:
                self._record(name, settings)
                self._say("ended", name)
            except (TruelagError, OSError) as error:
                self._say("failed", name, why=str(error))
            self._greeting.discard(name)
            if self._plan["duration_ns"] is not None or self._stop.wait(_AGAIN_AFTER_S):
                return

    def _record(self, name: str, settings: Settings) -> None:
        def before_sending() -> None:
            self._greeting.discard(name)
            self._begin.wait()

        if settings.kind.is_remote:
            settings = settings._replace(target=settings.scheme + str(self._permitted(settings.address)))
        if settings.is_link:
            output = RemoteRecording(self._parent.send, name).open
            record_link(settings, output, stop=self._stop, before_sending=before_sending, sync=self._sync)
            return
        before_sending()
        with self._stoppable(record_apart, name=name, settings=settings) as worker:
            for message in worker:
                self._parent.send(message)

    def _load(self, name: str, flow: dict[str, Any]) -> None:
        table = f"load:{name}"
        self._tables.add_table(table, LOAD_COLUMNS)
        with contextlib.suppress(TruelagError):  # the table will show that nothing was sent
            target = self._permitted(Address.parse(flow["target"], "load"))
            with self._stoppable(_generate, flow={**flow, "target": str(target)}) as worker:
                self._begin.wait()
                worker.tell(self._clock.now() - self._began_ns)
                for counts in worker:
                    self._add_row(table, (counts["sent"], counts["arrived"]))

    def _permitted(self, address: Address) -> Address:
        """Under an agent it is an IP address, so that a name cannot come to mean another once it is checked."""
        if self._networks is None:
            return address
        ip = address.preferred()[1][0]
        if ip not in self._networks:
            raise TruelagError(f"{ip} is not a private address. Start this host's agent with --allow {ip}.")
        return Address(ip, address.port)

    @contextlib.contextmanager
    def _stoppable(self, function: Callable[..., None], **arguments: Any) -> Iterator[Worker]:
        with Worker(function, **arguments) as worker:
            self._workers.add(worker)
            if self._stop.is_set():
                worker.stop()
            try:
                yield worker
            finally:
                self._workers.discard(worker)

    def _sample_interfaces(self) -> None:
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
        self._tables.append({table: struct.pack(f"<{1 + len(values)}q", self._clock.now(), *values)})

    def _spawn(self, function: Callable[..., None], *arguments: Any) -> None:
        self._threads.append(threading.Thread(target=function, args=arguments, daemon=True))
        self._threads[-1].start()

    def _say(self, verb: str, probe: str | None = None, **fields: Any) -> None:
        self._parent.send(pack(verb, probe, **fields))


def _reflect(parent: Parent, listen: str, key: str | None, allow: list[str]) -> None:
    def take_claims() -> None:
        while True:
            reflector.claim(parent.heard.get())

    reflector = _once_free(parent, lambda: Reflector(Address.parse(listen, "port"), key=key, allow=allow))
    threading.Thread(target=take_claims, daemon=True).start()
    reflector.serve(parent.stop)


def _sink(parent: Parent, listen: str, flows: list[int]) -> None:
    _once_free(parent, lambda: Sink(Address.parse(listen, "port"), flows)).serve(parent.stop)


def _once_free(parent: Parent, listen: Callable[[], _Server]) -> _Server:
    """Say how the first try went, and keep trying: the port may be held by a station that is about to end."""
    try:
        server = listen()
    except TruelagError as error:
        parent.send({"why_not": str(error).rpartition(". ")[0]})
    else:
        parent.send({"why_not": None})
        return server
    while True:
        time.sleep(_LOOK_EVERY_S)
        with contextlib.suppress(TruelagError):
            return listen()


def _generate(parent: Parent, flow: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # no route
        generator = Generator(Flow(**flow), lambda sent, arrived: parent.send({"sent": sent, "arrived": arrived}))
        elapsed_ns = parent.heard.get()
        generator.run(time.monotonic_ns() - elapsed_ns, parent.stop)
