"""The stations of a lab: starting them, keeping them in step, and knowing which are still there."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable

from truelag.core.errors import TruelagError
from truelag.core.units import SECOND, format_duration
from truelag.lab.agent.client import AgentClient
from truelag.lab.model import Host, Lab
from truelag.lab.protocol import BEAT_EVERY_S, FINISH, GREET, LEAVE, LISTEN, MEASURE, Beat, Plan
from truelag.lab.recorder import Gatherer
from truelag.lab.ssh import SshWorker
from truelag.lab.station import run_station
from truelag.system.address import Address
from truelag.system.recording_messages import MALFORMED, unpack
from truelag.system.worker import Worker
from truelag.timesync.host_clock import HostClock

_STARTING_NS = 30 * SECOND
_LEAVING_NS = 3 * SECOND
_TURN_S = 0.1
_NOTICEABLE_NS = 2 * SECOND


class Crew:
    """Nothing happens between calls but the beats, and that messages pile up. `turn` hands those to the gatherer."""

    def __init__(self, lab: Lab, gatherer: Gatherer, clock: HostClock) -> None:
        self._lab, self._gatherer, self.now = lab, gatherer, clock.now
        self._plans = lab.plans()
        self.inbox: queue.SimpleQueue[tuple[_Member, int, bytes | str | None]] = queue.SimpleQueue()
        self._members: dict[str, _Member] = {}
        self.stage, self.began_ns = LISTEN, 0

    def __enter__(self) -> Crew:
        self.call_missing()
        return self

    def __exit__(self, *_: object) -> None:
        self._enter(LEAVE)
        deadline = time.monotonic() + _LEAVING_NS / SECOND
        for member in self._members.values():
            member.join(deadline - time.monotonic())
        for member in self._members.values():
            member.dismiss()
            member.join(_LEAVING_NS / SECOND)

    @property
    def heard_until_ns(self) -> int:
        """Up to when every station that is measuring has told all."""
        return min((one.heard_ns for one in self._members.values() if "ready" in one.said), default=self.now())

    def call_missing(self) -> None:
        for name in self._plans.keys() - self._members.keys():
            self._members[name] = _Member(self, self._lab.hosts[name], self._plans[name])

    def begin(self, stop: threading.Event) -> None:
        """Returns when all that can measure do."""
        for stage, answer in ((LISTEN, "listening"), (GREET, "ready")):
            self._enter(stage)
            deadline = self.now() + _STARTING_NS
            while self.awaits(answer) and not stop.is_set():
                self.turn()
                self._drop(lambda member: answer not in member.said and self.now() > deadline)  # noqa: B023
        self.began_ns = self.now()
        self._enter(FINISH if stop.is_set() else MEASURE)

    def finish(self, *, early: bool, then: Callable[[], None] = lambda: None) -> None:
        """Wait for what the stations still hold. One that is cut off gets its patience, and `then` is called often."""
        if early:
            self._enter(FINISH)
        while self.awaits("done"):
            self._drop(lambda member: not member.said)
            self.turn()
            self.drop_silent()
            then()

    def awaits(self, answer: str) -> bool:
        return any(answer not in member.said for member in self._members.values())

    def drop_silent(self) -> None:
        def is_silent(member: _Member) -> bool:
            patience_ns = self._lab.patience_ns if member.said else _STARTING_NS
            return self.now() - member.heard_ns > patience_ns and "done" not in member.said

        self._drop(is_silent)

    def turn(self) -> None:
        end = time.monotonic() + _TURN_S
        while (left := end - time.monotonic()) > 0:
            try:
                member, arrived_ns, message = self.inbox.get(timeout=left)
            except queue.Empty:
                break
            if self._members.get(member.name) is member:
                self._take(member, arrived_ns, message)
        self._gatherer.flush()

    def _take(self, member: _Member, arrived_ns: int, data: bytes | str | None) -> None:
        if not isinstance(data, bytes):
            self._part_with(member, None if "done" in member.said else data or "Its station ended.")
            return
        if member.said and (silence_ns := arrived_ns - member.heard_ns) > _NOTICEABLE_NS:
            self._gatherer.was_cut_off(member.name, member.heard_ns, silence_ns)
        member.heard_ns = arrived_ns
        try:
            message = unpack(data)
            self._gatherer.take(member.name, message, arrived_ns)
        except TruelagError:
            raise
        except MALFORMED as error:
            self._part_with(member, f"It sent a malformed message ({error!r}). Has it the same version of truelag?")
        else:
            member.said.add(message.verb)

    def _drop(self, is_gone: Callable[[_Member], bool]) -> None:
        for member in list(self._members.values()) if self.inbox.empty() else ():
            if is_gone(member):
                silence = format_duration((self.now() - member.heard_ns) / SECOND)
                self._part_with(member, f"Nothing was heard from it for {silence}.")

    def _part_with(self, member: _Member, why: str | None) -> None:
        del self._members[member.name]
        member.dismiss()
        if why is not None:
            self._gatherer.lose(member.name, member.heard_ns, why)

    def _enter(self, stage: int) -> None:
        self.stage = max(self.stage, stage)
        for member in self._members.values():
            member.beat_now.set()


class _Member:
    """A station, with a thread that listens to it and one that sends it beats. Neither can hold up another's."""

    def __init__(self, crew: Crew, host: Host, plan: Plan) -> None:
        self.name, self._crew = host.name, crew
        self.said: set[str] = set()
        self.heard_ns = crew.now()
        self.beat_now = threading.Event()
        self._station: Worker | AgentClient | None = None
        self._dismissed = False
        self._listener = threading.Thread(target=self._listen, args=(host, plan), daemon=True)
        self._listener.start()

    def dismiss(self) -> None:
        self._dismissed = True
        if self._station is not None:
            self._station.kill()

    def join(self, timeout_s: float) -> None:
        self._listener.join(max(timeout_s, 0))

    def _listen(self, host: Host, plan: Plan) -> None:
        crew, why = self._crew, None
        try:
            self._station = station = _start(host, plan)
            try:
                for count, message in enumerate(() if self._dismissed else station):
                    crew.inbox.put((self, crew.now(), message))
                    if not count:
                        threading.Thread(target=self._beat, args=(station,), daemon=True).start()
            finally:
                self._dismissed = True
                station.close()
        except (ValueError, TypeError, LookupError, OSError) as error:
            why = str(error)
        crew.inbox.put((self, crew.now(), why))

    def _beat(self, station: Worker | AgentClient) -> None:
        crew = self._crew
        while not self._dismissed:
            self.beat_now.clear()
            stage, now = crew.stage, crew.now()
            station.tell(Beat(sent_ns=now, stage=stage, elapsed_ns=now - crew.began_ns if stage >= MEASURE else 0))
            self.beat_now.wait(BEAT_EVERY_S)


def _start(host: Host, plan: Plan) -> Worker | AgentClient:
    if host.reach == "agent":
        return AgentClient(Address(host.addresses[0], host.agent_port), host.agent_keys, plan)
    if host.reach == "ssh":
        return SshWorker(host.ssh, host.python, run_station, plan=plan)
    return Worker(run_station, plan=plan)
