"""What an agent agrees to. A plan holds numbers, addresses and names: never a command, or a path."""

from __future__ import annotations

from typing import Any, NamedTuple

from voluptuous import Invalid

from truelag.core.errors import TruelagError
from truelag.core.limits import parse_json
from truelag.core.units import SECOND, format_amount, format_duration
from truelag.lab import schema
from truelag.lab.protocol import LEAVE, MAX_PATIENCE_NS, Plan
from truelag.lab.schema import named, nothing_or, number, several, table, text
from truelag.probes import traffic
from truelag.probes.settings import Settings
from truelag.system.address import Address


def _own_request(request: Any) -> None:
    if request is not None:
        raise Invalid("an agent sends only requests of its own making. Probe from a host that is local or on ssh.")


_MAX_PROBES, _MAX_FLOWS = 64, 64
_COUNT = number(0, 2**62, whole=True)
_FLOW = table(
    {
        "number": _COUNT,
        "target": text,
        "bits_per_s": number(1, traffic.MAX_BITS_PER_S),
        "frame_hz": nothing_or(number(1, traffic.MAX_FRAME_HZ)),
        "begin_ns": _COUNT,
        "end_ns": _COUNT,
    }
)
_PROBE = table({"target": text, "key": nothing_or(text), "request": _own_request, **schema.SETTINGS})
_PLAN = table(
    {
        "reflect": nothing_or(text),
        "key": nothing_or(text),
        "allow": several(text, 4096, "a list"),
        "sink": nothing_or(text),
        "expected_flows": several(_COUNT, 512, "a list"),
        "probes": named(_PROBE, _MAX_PROBES),
        "flows": named(_FLOW, _MAX_FLOWS),
        "duration_ns": nothing_or(number(1, 2**62, whole=True)),
        "patience_ns": number(1, MAX_PATIENCE_NS, whole=True),
        "ros_domain": nothing_or(number(0, 232, whole=True)),
    }
)
_BEAT = table({"sent_ns": _COUNT, "stage": number(0, LEAVE, whole=True), "elapsed_ns": _COUNT})
_REQUEST = table({"session": schema.name, "have": _COUNT}, {"plan": _PLAN, "beat": nothing_or(_BEAT)})


def read_request(body: bytes) -> dict[str, Any]:
    try:
        request = parse_json(body)
    except ValueError:
        raise TruelagError("A malformed request: not JSON.") from None
    try:
        return dict(_REQUEST(request))
    except Invalid as mistake:
        raise TruelagError(f"A malformed request, at {'.'.join(map(str, mistake.path))!r}: {mistake.msg}") from None


class Limits(NamedTuple):
    rate_hz: float  # of all probes together
    bits_per_s: int  # of probes and load together
    duration_ns: int
    allow: list[str]

    def admit(self, plan: Plan) -> Plan:
        """The plan, with its reflector answering only those whom the agent allows."""
        probes = [Settings(**fields) for fields in plan["probes"].values()]
        for settings in probes:
            settings.check()
        listening = [Address.parse(place, "A plan's port") for place in (plan["reflect"], plan["sink"]) if place]
        listening += [one.address for one in probes if one.kind.port and not one.kind.is_remote]
        if any(address.port < 1024 for address in listening):
            raise TruelagError("The agent listens on no port below 1024.")
        links = [settings for settings in probes if "rate_hz" in settings.kind.options]
        if (rate_hz := sum(link.rate_hz for link in links)) > self.rate_hz:
            raise _too_much(f"{rate_hz:g} probes a second", "--max-rate", f"{self.rate_hz:g}")
        flows = [traffic.Flow(**fields) for fields in plan["flows"].values()]
        at_once = (sum(b.bits_per_s for b in flows if b.begin_ns <= a.begin_ns < b.end_ns) for a in flows)
        if (
            bits := max(at_once, default=0)
            + sum(8 * max(link.size, link.reply_size or 0) * link.rate_hz for link in links)
        ) > self.bits_per_s:
            raise _too_much(format_amount(bits, "bit/s"), "--max-load", format_amount(self.bits_per_s, "bit/s"))
        if (plan["duration_ns"] or 0) > self.duration_ns:
            asked, most = (format_duration((ns or 0) / SECOND) for ns in (plan["duration_ns"], self.duration_ns))
            raise _too_much(asked, "--max-duration", most)
        return {**plan, "allow": self.allow}


def _too_much(asked: str, flag: str, most: str) -> TruelagError:
    return TruelagError(f"The lab asks for {asked}, and the agent's {flag} is {most}. Lower one, or raise the other.")
