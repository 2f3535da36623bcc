"""Lab files. Every mistake that can be seen in one is reported, with its line, before anything starts."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from voluptuous import Invalid

from truelag.analysis.chains.stage_spec import MAX_STAGES, parse_stages, with_policy
from truelag.analysis.gates.budget import Budget, parse_section
from truelag.core.chain import OWN_STREAMS, PARTS, Chain
from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.files import PathLike
from truelag.core.toml import Keys, TomlFile
from truelag.core.units import SECOND, UNITS, parse_amount, parse_duration
from truelag.lab import schema
from truelag.lab.agent import wire
from truelag.lab.agent.keys import COORDINATOR, read_keys
from truelag.lab.model import REACHES, RUNNING, Host, Lab, Load, Phase, Probe
from truelag.lab.protocol import MAX_PATIENCE_NS
from truelag.lab.schema import measure, named, number, one_of, several, table, text
from truelag.probes import traffic
from truelag.probes.settings import TOPICS, Settings, read_key, read_request
from truelag.system.address import Address, ip_of
from truelag.wire import stamp

LAB_FORMAT = 1
STARTER = Path(__file__).with_name("starter.toml")

_ONLY_FOR = {"ssh": "ssh", "python": "ssh", "agent_key": "agent", "agent_port": "agent"}
_OPTIONS = {"rate": "rate_hz", **{key: key for key in ("size", "reply_size", "qos", "dscp", "poisson", "timestamps")}}
_ROUND_TRIP = ("rtt", "rtt_wire", "send_lateness")
_ONE_WAY = ("forward", "back", "forward_wire", "back_wire")


def _addresses(value: Any) -> tuple[str, ...]:
    addresses = several(text, 16, "a list of addresses")(value) if isinstance(value, list) else [text(value)]
    for address in addresses:
        if not re.fullmatch(r"\w[\w.-]*|[\da-fA-F.]*:[\da-fA-F.]*:[\da-fA-F.:]*(%[\w.-]+)?", address):
            raise Invalid(f"{address!r} should be an IP address or a host's name, with no user and no port.")
    return tuple(addresses)


_HOST = table(
    {"reach": one_of(REACHES, "way to reach a host")},
    {
        "address": _addresses,
        "port": number(1024, 65534, whole=True),
        "reflector_key": text,
        "ssh": text,
        "python": text,
        "agent_key": text,
        "agent_port": number(1, 65535, whole=True),
        "ros_domain": number(0, 232, whole=True),
    },
)
_PROBE = table(
    {"from": text, "target": text},
    {**{key: schema.SETTINGS[field] for key, field in _OPTIONS.items()}, "request": text, "publisher": text},
)
_LOAD = table(
    {
        "from": text,
        "to": text,
        "rate": measure(
            lambda rate, what: parse_amount(rate, "bit/s", what),
            10_000,
            traffic.MAX_BITS_PER_S,
            'a rate in quotes, from "10kbit/s" to "500Mbit/s"',
        ),
    },
    {"frames": number(1, traffic.MAX_FRAME_HZ)},
)
_PHASE = table(
    {"name": schema.name, "duration": measure(parse_duration, SECOND, 30 * UNITS["d"], 'like "30s", from 1s to 30d')},
    {"load": several(_LOAD, 16, 'a list, like [{ from = "robot", to = "workstation", rate = "40Mbit/s" }]')},
)
_CHAIN = table({"stages": several(text, MAX_STAGES, 'a list, like ["sensed", "policy", "applied"]')}, {"policy": text})
_LAB = table(
    {"hosts": named(_HOST, 256), "probes": named(_PROBE, 256)},
    {
        "format_version": number(1, LAB_FORMAT, whole=True),
        "patience": measure(parse_duration, SECOND, MAX_PATIENCE_NS, 'like "30s", from 1s to 10min'),
        "phases": several(_PHASE, 32, "a list of tables, each under [[phases]]"),
        "chains": named(_CHAIN, 16),
        "channels": named(text, 256),
        "budgets": lambda value: value,
    },
)


def load_lab(path: PathLike) -> Lab:
    file = TomlFile(path, 'Put names, addresses and durations in plain quotes, like duration = "30s".')
    version = file.document.get("format_version")
    if type(version) is int and version > LAB_FORMAT:
        raise TruelagError(
            f"{path}: lab format version {version} is newer than this truelag, which reads up to version "
            f"{LAB_FORMAT}. Upgrade truelag."
        )
    try:
        return _Reader(file).lab(_LAB(file.document))
    except Invalid as mistake:
        keys: list[Any] = mistake.path
        raise TruelagError(f"{file.place(keys)}: {mistake.msg}") from None


@contextlib.contextmanager
def _at(*keys: str | int) -> Iterator[None]:
    """Put an error down to this key. A flag that it names has a key of the same name."""
    try:
        yield
    except TruelagError as error:
        raise Invalid(re.sub(r"(?<![\w-])--(?=[a-z])", "", str(error)), list(keys)) from None


class _Reader:
    """What one key says of another."""

    def __init__(self, file: TomlFile) -> None:
        self._file = file
        self._hosts: dict[str, Host] = {}
        self._probes: dict[str, Probe] = {}
        self._chains: dict[str, Chain] = {}

    def lab(self, entries: dict[str, Any]) -> Lab:
        for name, entry in entries["hosts"].items():
            self._hosts[name] = self._host(name, entry)
        self._probes = {name: self._probe(("probes", name), entry) for name, entry in entries["probes"].items()}
        if not self._probes:
            raise Invalid("is empty. Add a table like [probes.wifi], with the keys from and target.", ["probes"])
        phases = list(self._phases(entries.get("phases") or [{"name": "idle", "duration": 30 * SECOND}]))
        self._chains = {name: self._chain(name, entry) for name, entry in entries.get("chains", {}).items()}
        channels = entries.get("channels", {})
        for channel, stream in channels.items():
            self._check_stream(("channels", channel), stream, is_pattern=False)
        budget = self._budget(entries["budgets"]) if "budgets" in entries else None
        patience_ns = entries.get("patience", 30 * SECOND)
        return Lab(str(self._file.path), self._hosts, self._probes, phases, channels, budget, patience_ns, self._chains)

    def _host(self, name: str, entry: dict[str, Any]) -> Host:
        here, reach, addresses = ("hosts", name), entry["reach"], entry.get("address", ())
        if not addresses and reach != "local":
            raise Invalid('needs an address, like address = "192.168.1.20".', list(here))
        for key, needed in _ONLY_FOR.items():
            if key in entry and reach != needed:
                raise Invalid(f'is only for a host with reach = "{needed}". Remove it, or change reach.', [*here, key])
        for other in self._hosts.values():
            if shared := set(addresses) & set(other.addresses):
                raise Invalid(f"{other.name} has the address {min(shared)} too. Give each its own.", [*here, "address"])
        if reach == "agent" and "agent_key" not in entry and not _is_loopback(addresses[0]):
            raise Invalid('needs agent_key = "keys/coordinator.key". Make the keys with `truelag keys`.', list(here))
        files = {key: self._beside(entry[key]) for key in entry if "_key" in key}
        with _at(*here, "reflector_key"):
            reflector_key = read_key(files.get("reflector_key"))
        with _at(*here, "agent_key"):
            agent_keys = read_keys(files["agent_key"], COORDINATOR) if "agent_key" in files else None
        return Host(
            name=name,
            addresses=addresses,
            reach=reach,
            port=entry.get("port", stamp.PORT),
            reflector_key=reflector_key,
            ssh=entry.get("ssh", addresses[0] if addresses else ""),
            python=entry.get("python", "python3"),
            agent_port=entry.get("agent_port", wire.PORT),
            agent_keys=agent_keys,
            ros_domain=entry.get("ros_domain"),
        )

    def _probe(self, here: Keys, entry: dict[str, Any]) -> Probe:
        host = self._runner((*here, "from"), entry["from"])
        asked, to, key = Settings(entry["target"]), None, None
        with _at(*here, "target"):
            if asked.kind.is_remote:
                to, address = self._named(asked.address.host)
                port = asked.address.port
                if not asked.scheme:
                    port, key = (
                        _reflector_port(to, Address.parse(asked.target, "target", to.port).port),
                        to.reflector_key,
                    )
                asked = Settings(asked.scheme + str(Address(address, port)))
        with _at(*here, "request"):
            request = read_request(self._beside(entry["request"]) if "request" in entry else None)
        with _at(*here, "publisher"):
            if (publisher := entry.get("publisher")) and asked.scheme != TOPICS:
                raise TruelagError(f"is only for a target like {TOPICS}/TOPIC. Remove it.")
            if publisher and publisher not in self._hosts:
                raise TruelagError(unknown_name_message("host", publisher, self._hosts))
        with _at(*here):
            options = {field: entry.get(option) for option, field in _OPTIONS.items()}
            settings = Settings.asked(asked.target, key=key, request=request, **options)
        return Probe(host.name, to and to.name, settings, publisher)

    def _chain(self, name: str, entry: dict[str, Any]) -> Chain:
        if name in self._probes:
            raise Invalid("a probe has this name too. Give each its own.", ["chains", name])
        if all(probe.settings.is_link for probe in self._probes.values()):
            message = 'no probe records its stages. Add one for each loop, with target = "loop:NAME".'
            raise Invalid(message, ["chains", name])
        with _at("chains", name, "stages"):
            chain = parse_stages(entry["stages"], Path(self._file.path).parent)
        with _at("chains", name, "policy"):
            return with_policy(chain, entry.get("policy"))

    def _beside(self, path: str) -> Path:
        return Path(self._file.path).parent / os.path.expanduser(path)

    def _phases(self, entries: list[dict[str, Any]]) -> Iterator[Phase]:
        end_ns = 0
        for at, entry in enumerate(entries):
            if any(entry["name"] == earlier["name"] for earlier in entries[:at]):
                raise Invalid("an earlier phase has this name. Give each its own.", ["phases", at, "name"])
            begin_ns, end_ns = end_ns, end_ns + entry["duration"]
            loads = [self._load(("phases", at, "load", k), load) for k, load in enumerate(entry.get("load", ()))]
            yield Phase(entry["name"], begin_ns, end_ns, {f"{at + 1}-{k + 1}": load for k, load in enumerate(loads)})

    def _load(self, here: Keys, entry: dict[str, Any]) -> Load:
        host = self._runner((*here, "from"), entry["from"])
        with _at(*here, "to"):
            to, address = self._named(entry["to"])
        self._runner((*here, "to"), to.name)
        return Load(host.name, to.name, Address(address, to.port + 1), entry["rate"], entry.get("frames"))

    def _runner(self, here: Keys, name: str) -> Host:
        if name not in self._hosts:
            raise Invalid(unknown_name_message("host", name, self._hosts), list(here))
        if (reach := self._hosts[name].reach) not in RUNNING:
            raise Invalid(f'{name} has reach = "{reach}", so it runs nothing. Reach it by ssh or an agent.', list(here))
        return self._hosts[name]

    def _named(self, word: str) -> tuple[Host, str]:
        """The host of this name or address, and the address to use."""
        for host in self._hosts.values():
            if word in host.addresses:
                return host, word
        if word not in self._hosts:
            known = [*self._hosts, *(address for host in self._hosts.values() for address in host.addresses)]
            raise TruelagError(unknown_name_message("host", word, known))
        if not self._hosts[word].addresses:
            raise TruelagError(f"{word} has no address. Give it one under [hosts.{word}].")
        return self._hosts[word], self._hosts[word].addresses[0]

    def _budget(self, tables: Any) -> Budget:
        if not isinstance(tables, dict) or not tables:
            raise Invalid('should be tables like [budgets."wifi/rtt"], with p99 = "20ms" under it.', ["budgets"])
        sections = []
        for pattern, limits in tables.items():
            self._check_stream(("budgets", pattern), pattern, is_pattern=True)
            try:
                sections.append(parse_section(pattern, limits, ""))
            except TruelagError as error:
                message = str(error).lstrip(",: ").replace('streams."balance/lateness"', 'budgets."wifi/rtt"')
                named_keys = (
                    [key for key in limits if key in message.split(". ")[0]] if isinstance(limits, dict) else []
                )
                raise Invalid(message, ["budgets", pattern, *sorted(named_keys, key=len)[-1:]]) from None
        return Budget(str(self._file.path), sections)

    def _check_stream(self, here: Keys, wanted: str, *, is_pattern: bool) -> None:
        """A loop's spans and a feed's streams are not known until they are recorded, so any name will do for those."""
        known, spans = [], []
        for name, probe in self._probes.items():
            if loop := probe.settings.loop:
                known += [f"{name}/{loop}/{part}" for part in ("period", "lateness")]
                spans.append(f"{name}/{loop}/{wanted.rpartition('/')[2]}")
            elif not probe.settings.is_link:
                spans.append(f"{name}/{wanted.partition('/')[2]}")
            else:
                known += [f"{name}/{part}" for part in (*_ROUND_TRIP, *(() if probe.settings.is_icmp else _ONE_WAY))]
        for name, chain in self._chains.items():
            known += [f"{name}/{part.lstrip('/')}" for part in (*OWN_STREAMS, *chain.stages[1:])]
            spans += [f"{name}/{stage.lstrip('/')}:{part}" for stage in chain.stages[1:] for part in PARTS]
        if wanted not in (*known, *spans) and not (is_pattern and fnmatch.filter([*known, *spans], wanted)):
            raise Invalid(unknown_name_message("stream", wanted, known), list(here))


def _reflector_port(host: Host, port: int) -> int:
    if host.reach == "none":
        raise TruelagError(f'{host.name} has reach = "none", so it has no reflector. Probe "icmp://{host.name}".')
    if host.reach in RUNNING and port != host.port:
        raise TruelagError(f"the reflector of {host.name} will be on port {host.port}. Set port under its own table.")
    return port


def _is_loopback(address: str) -> bool:
    with contextlib.suppress(ValueError):
        return ip_of(address).is_loopback
    return address == "localhost"
