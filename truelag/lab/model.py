"""A lab, as its file describes it, and each host's share of the work."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from truelag.analysis.gates.budget import Budget
from truelag.core.chain import Chain
from truelag.lab.agent.keys import Keys
from truelag.lab.protocol import Plan
from truelag.probes.settings import Settings
from truelag.probes.traffic import Flow
from truelag.system.address import Address, ip_of

RUNNING = ("local", "ssh", "agent")
"""The ways to reach a host that let it run probes."""
REACHES = (*RUNNING, "reflector", "none")


class Host(NamedTuple):
    name: str
    addresses: tuple[str, ...]
    reach: str
    port: int  # of its reflector. Load arrives on the next
    reflector_key: str | None
    ssh: str
    python: str
    agent_port: int
    agent_keys: Keys | None
    ros_domain: int | None

    def ips(self) -> Iterator[str]:
        """Those of its addresses that are not names."""
        for address in self.addresses:
            with contextlib.suppress(ValueError):
                yield str(ip_of(address))

    def listening_on(self, port: int) -> str:
        """Every address, unless the lab knows it by one on loopback alone."""
        own = list(self.ips())
        on_loopback = len(self.addresses) == len(own) == 1 and ip_of(own[0]).is_loopback
        return str(Address(own[0] if on_loopback else "", port))


class Probe(NamedTuple):
    host: str
    to: str | None  # None for what is on the host itself
    settings: Settings
    publisher: str | None = None  # the host whose clock stamps a topic

    @property
    def needs_reflector(self) -> bool:
        return self.to is not None and not self.settings.scheme


class Load(NamedTuple):
    host: str
    to: str
    address: Address
    bits_per_s: int
    frame_hz: float | None


class Phase(NamedTuple):
    name: str
    begin_ns: int
    end_ns: int
    loads: dict[str, Load]


class Lab(NamedTuple):
    path: str
    hosts: dict[str, Host]
    probes: dict[str, Probe]
    phases: list[Phase]
    channels: dict[str, str]
    budget: Budget | None
    patience_ns: int
    chains: dict[str, Chain]

    @property
    def duration_ns(self) -> int | None:
        return self.phases[-1].end_ns if self.phases else None

    def plans(self) -> dict[str, Plan]:
        """For each host that has something to run."""
        plans = {name: self._probing_plan(host) for name, host in self.hosts.items() if host.reach in RUNNING}
        for phase in self.phases:
            for name, load in phase.loads.items():
                number = secrets.randbits(52)
                flow = Flow(number, str(load.address), load.bits_per_s, load.frame_hz, phase.begin_ns, phase.end_ns)
                plans[load.host]["flows"][name] = flow._asdict()
                plans[load.to]["sink"] = self.hosts[load.to].listening_on(load.address.port)
                plans[load.to]["expected_flows"].append(number)
        return {
            name: one for name, one in plans.items() if one["probes"] or one["reflect"] or one["flows"] or one["sink"]
        }

    def _probing_plan(self, host: Host) -> Plan:
        probed = any(probe.to == host.name and probe.needs_reflector for probe in self.probes.values())
        return Plan(
            reflect=host.listening_on(host.port) if probed else None,
            key=host.reflector_key,
            allow=[ip for other in self.hosts.values() for ip in other.ips()],
            sink=None,
            expected_flows=[],
            probes={
                name: {field: value for field, value in probe.settings._asdict().items() if field != "duration_ns"}
                for name, probe in self.probes.items()
                if probe.host == host.name
            },
            flows={},
            duration_ns=self.duration_ns,
            patience_ns=self.patience_ns,
            ros_domain=host.ros_domain,
        )
