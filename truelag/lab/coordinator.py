"""Start the stations of a lab, keep them in step, and track which of them are still alive."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, format_duration
from truelag.lab.agent.client import AgentClient
from truelag.lab.model import Host, Lab
from truelag.lab.protocol import BEAT_EVERY_S, FINISH, GREET, LEAVE, LISTEN, MEASURE, Beat, Plan
from truelag.lab.recorder import LabRecorder
from truelag.lab.ssh import SshWorker
from truelag.lab.station import run_station
from truelag.system.address import Address
from truelag.system.recording_messages import MALFORMED, unpack
from truelag.system.worker import Worker
from truelag.timesync.host_clock import HostClock

_START_TIMEOUT_NS = 30 * SECOND
_EXIT_TIMEOUT_S = 3.0
_POLL_S = 0.1
_MIN_OUTAGE_NS = 2 * SECOND  # a station's shorter silences are not reported


class _Message(NamedTuple):
    """Hold one packed message from a station."""

    connection: _Connection
    arrived_ns: int
    data: bytes


class _Closed(NamedTuple):
    """Report that a connection has ended."""

    connection: _Connection
    error: str | None


class Coordinator:
    """Lead a lab's stations through the stages of the protocol.

    Background threads only send heartbeats and queue what arrives. `poll` passes the queued messages to the recorder,
    so all recording happens in the caller's thread.
    """

    def __init__(self, lab: Lab, recorder: LabRecorder, clock: HostClock) -> None:
        self._lab, self._recorder, self.now = lab, recorder, clock.now
        self._plans = lab.plans()
        self.inbox: queue.SimpleQueue[_Message | _Closed] = queue.SimpleQueue()
        self._connections: dict[str, _Connection] = {}
        self.stage, self.began_ns = LISTEN, 0

    def __enter__(self) -> Coordinator:
        self.start_missing_stations()
        return self

    def __exit__(self, *_: object) -> None:
        self._enter_stage(LEAVE)
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        for connection in self._connections.values():
            connection.join(deadline - time.monotonic())
        for connection in self._connections.values():
            connection.kill()
            connection.join(_EXIT_TIMEOUT_S)

    @property
    def received_until_ns(self) -> int:
        """Return the time up to which every measuring station has delivered its records."""
        measuring = (connection for connection in self._connections.values() if "ready" in connection.verbs)
        return min((connection.last_message_ns for connection in measuring), default=self.now())

    def start_missing_stations(self) -> None:
        """Start a station on each host that should have one and does not."""
        for name in self._plans.keys() - self._connections.keys():
            self._connections[name] = _Connection(self, self._lab.hosts[name], self._plans[name])

    def begin(self, stop: threading.Event) -> None:
        """Wait until each station is ready or has timed out, and then tell the ready ones to measure."""
        self._run_start_stage(LISTEN, "listening", stop)
        self._run_start_stage(GREET, "ready", stop)
        self.began_ns = self.now()
        self._enter_stage(FINISH if stop.is_set() else MEASURE)

    def finish(self, *, early: bool, on_poll: Callable[[], None] = lambda: None) -> None:
        """Wait for the records that the stations still hold, for up to the lab's `patience` if one is cut off.

        If `early` is true, first tell the stations to stop measuring.
        """
        if early:
            self._enter_stage(FINISH)
        while self._is_waiting_for("done"):
            self._drop_if(lambda connection: not connection.verbs)
            self.poll()
            self.drop_silent_stations()
            on_poll()

    def drop_silent_stations(self) -> None:
        """Give up on each unfinished station that has been silent for longer than its timeout."""

        def is_silent(connection: _Connection) -> bool:
            timeout_ns = self._lab.patience_ns if connection.verbs else _START_TIMEOUT_NS
            return self.now() - connection.last_message_ns > timeout_ns and "done" not in connection.verbs

        self._drop_if(is_silent)

    def poll(self) -> None:
        """Pass messages to the recorder for 0.1 s, and then flush it."""
        deadline = time.monotonic() + _POLL_S
        while (remaining_s := deadline - time.monotonic()) > 0:
            try:
                event = self.inbox.get(timeout=remaining_s)
            except queue.Empty:
                break
            connection = event.connection
            if self._connections.get(connection.host) is not connection:
                continue  # its station was dropped
            if isinstance(event, _Closed):
                self._remove(connection, None if "done" in connection.verbs else event.error or "Its station ended.")
            else:
                self._record(connection, event.arrived_ns, event.data)
        self._recorder.flush()

    def _run_start_stage(self, stage: int, reply: str, stop: threading.Event) -> None:
        """Enter a stage, and wait for each station's reply. Drop the stations that do not reply in time."""
        self._enter_stage(stage)
        deadline_ns = self.now() + _START_TIMEOUT_NS
        while self._is_waiting_for(reply) and not stop.is_set():
            self.poll()
            self._drop_if(lambda connection: reply not in connection.verbs and self.now() > deadline_ns)

    def _is_waiting_for(self, verb: str) -> bool:
        return any(verb not in connection.verbs for connection in self._connections.values())

    def _record(self, connection: _Connection, arrived_ns: int, data: bytes) -> None:
        """Pass one message to the recorder. Drop its station if the message is malformed."""
        if connection.verbs and (silence_ns := arrived_ns - connection.last_message_ns) > _MIN_OUTAGE_NS:
            self._recorder.record_cut_off(connection.host, connection.last_message_ns, silence_ns)
        connection.last_message_ns = arrived_ns
        try:
            message = unpack(data)
            self._recorder.take(connection.host, message, arrived_ns)
        except TruelagError:
            raise
        except MALFORMED as error:
            self._remove(connection, f"It sent a malformed message ({error!r}). Has it the same version of truelag?")
        else:
            connection.verbs.add(message.verb)

    def _drop_if(self, is_gone: Callable[[_Connection], bool]) -> None:
        """Drop the stations for which `is_gone` is true, unless queued messages may yet show them to be alive."""
        for connection in list(self._connections.values()) if self.inbox.empty() else ():
            if is_gone(connection):
                silence = format_duration((self.now() - connection.last_message_ns) / SECOND)
                self._remove(connection, f"Nothing was heard from it for {silence}.")

    def _remove(self, connection: _Connection, failure: str | None) -> None:
        """End a connection. If there is a `failure`, record the host as lost for that reason."""
        del self._connections[connection.host]
        connection.kill()
        if failure is not None:
            self._recorder.lose(connection.host, connection.last_message_ns, failure)

    def _enter_stage(self, stage: int) -> None:
        """Advance to a stage, never back, and send every station a heartbeat at once."""
        self.stage = max(self.stage, stage)
        for connection in self._connections.values():
            connection.heartbeat_due.set()


class _Connection:
    """Talk to one station, with a receiving thread and a heartbeat thread, so that it cannot block any other."""

    def __init__(self, coordinator: Coordinator, host: Host, plan: Plan) -> None:
        self.host, self._coordinator = host.name, coordinator
        self.verbs: set[str] = set()  # the kinds of message that the station has sent
        self.last_message_ns = coordinator.now()
        self.heartbeat_due = threading.Event()
        self._station: Worker | AgentClient | None = None
        self._is_closed = False
        self._receiver = threading.Thread(target=self._receive, args=(host, plan), daemon=True)
        self._receiver.start()

    def kill(self) -> None:
        self._is_closed = True
        if self._station is not None:
            self._station.kill()

    def join(self, timeout_s: float) -> None:
        self._receiver.join(max(timeout_s, 0))

    def _receive(self, host: Host, plan: Plan) -> None:
        """Start the station, and queue its messages and then its end. Heartbeats begin at its first message."""
        coordinator, failure = self._coordinator, None
        try:
            self._station = station = _start_station(host, plan)
            try:
                for count, data in enumerate(() if self._is_closed else station):
                    coordinator.inbox.put(_Message(self, coordinator.now(), data))
                    if not count:
                        threading.Thread(target=self._send_heartbeats, args=(station,), daemon=True).start()
            finally:
                self._is_closed = True
                station.close()
        except (ValueError, TypeError, LookupError, OSError) as error:
            failure = str(error)
        coordinator.inbox.put(_Closed(self, failure))

    def _send_heartbeats(self, station: Worker | AgentClient) -> None:
        coordinator = self._coordinator
        while not self._is_closed:
            self.heartbeat_due.clear()
            stage, now_ns = coordinator.stage, coordinator.now()
            elapsed_ns = now_ns - coordinator.began_ns if stage >= MEASURE else 0
            station.tell(Beat(sent_ns=now_ns, stage=stage, elapsed_ns=elapsed_ns))
            self.heartbeat_due.wait(BEAT_EVERY_S)


def _start_station(host: Host, plan: Plan) -> Worker | AgentClient:
    """Start a station through the host's agent, over ssh, or as a local process."""
    if host.reach == "agent":
        return AgentClient(Address(host.addresses[0], host.agent_port), host.agent_keys, plan)
    if host.reach == "ssh":
        return SshWorker(host.ssh, host.python, run_station, plan=plan)
    return Worker(run_station, plan=plan)
