"""Parse a coordinator's request. A plan holds numbers, addresses and names, and never a command or a path.

A key that is absent gets its default. A probe or an option that this truelag lacks gets an error that says so.
"""

from __future__ import annotations

from typing import Any

from voluptuous import Invalid, MultipleInvalid

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import printable
from truelag.core.limits import parse_json
from truelag.core.version import __version__
from truelag.lab import schema
from truelag.lab.agent.wire import UPGRADE, Request
from truelag.lab.protocol import DEFAULT_PATIENCE_NS, LEAVE, MAX_PATIENCE_NS, SCHEME_KEY, plan_key
from truelag.lab.schema import Validator, list_of, named_tables, nullable, number, table, text
from truelag.probes import traffic
from truelag.probes.options import Option
from truelag.probes.registry import OPTIONS, find_spec

_MAX_PROBES, _MAX_FLOWS = 64, 64
_MAX_SHOWN = 60  # characters of a name from the peer
_OPTIONS_BY_KEY = {plan_key(option): option for option in OPTIONS.values()}


class _Unsupported(Invalid):
    """Report a probe or an option that this truelag lacks. The message names it."""


def read_request(body: bytes) -> Request:
    """Return the checked request in a message's JSON frame, or raise a TruelagError."""
    try:
        document = parse_json(body)
    except ValueError:
        raise TruelagError("A malformed request: not JSON.") from None
    try:
        request: Request = _REQUEST(document)
    except Invalid as mistake:
        if isinstance(mistake, MultipleInvalid) and isinstance(mistake.errors[0], _Unsupported):
            lacked = printable(mistake.msg[:_MAX_SHOWN])
            raise TruelagError(f"This agent's truelag {__version__} lacks {lacked}. {UPGRADE}") from None
        raise TruelagError(f"A malformed request, at {'.'.join(map(str, mistake.path))!r}: {mistake.msg}") from None
    return request


def _option_value(option: Option[Any]) -> Validator:
    """Return the validator of an option's value in a plan. Null means that the option is not set."""

    def refuse(_: object) -> None:
        raise Invalid(str(option.agent_refusal))

    return nullable(refuse if option.agent_refusal else schema.option_value(option))


def _probe(entry: Any) -> Any:
    """Check a `ProbePlan`, and first that this truelag has its probe and all the options that it sets."""
    if isinstance(entry, dict) and isinstance(target := entry.get("target"), str):
        try:
            spec = find_spec(target)
        except UnknownNameError:
            raise _Unsupported(f"the probe {entry.get(SCHEME_KEY, target)}") from None
        if entry.get(SCHEME_KEY, spec.scheme) != spec.scheme:
            raise _Unsupported(f"the probe {entry[SCHEME_KEY]}")
        for key, value in entry.items():
            option = _OPTIONS_BY_KEY.get(key)
            is_supported = option and (spec.find_option(option.name) or value in (None, option.default))
            if not is_supported and key not in ("target", SCHEME_KEY):
                raise _Unsupported(f"the option {key}")
    return _PROBE(entry)


def _flow(entry: Any) -> Any:
    return {"frame_hz": None, **_FLOW(entry)}


def _plan(entry: Any) -> Any:
    unset = dict.fromkeys(("reflect", "key", "sink", "duration_ns", "ros_domain"))
    empty = {"allow": [], "expected_flows": [], "probes": {}, "flows": {}, "patience_ns": DEFAULT_PATIENCE_NS}
    return {**unset, **empty, **_PLAN(entry)}


_COUNT = number(0, 2**62, whole=True)
_FLOW = table(
    {
        "number": _COUNT,
        "target": text,
        "bits_per_s": number(1, traffic.MAX_BITS_PER_S),
        "begin_ns": _COUNT,
        "end_ns": _COUNT,
    },
    {"frame_hz": nullable(number(1, traffic.MAX_FRAME_HZ))},
)
_PROBE = table(
    {"target": text}, {SCHEME_KEY: text, **{key: _option_value(option) for key, option in _OPTIONS_BY_KEY.items()}}
)
_PLAN = table(
    {},
    {
        "reflect": nullable(text),
        "key": nullable(text),
        "allow": list_of(text, 4096, "a list"),
        "sink": nullable(text),
        "expected_flows": list_of(_COUNT, 512, "a list"),
        "probes": named_tables(_probe, _MAX_PROBES),
        "flows": named_tables(_flow, _MAX_FLOWS),
        "duration_ns": nullable(number(1, 2**62, whole=True)),
        "patience_ns": number(1, MAX_PATIENCE_NS, whole=True),
        "ros_domain": nullable(number(0, 232, whole=True)),
    },
)
_BEAT = table({"sent_ns": _COUNT, "stage": number(0, LEAVE, whole=True), "elapsed_ns": _COUNT})
_REQUEST = table({"session": schema.name, "have": _COUNT}, {"plan": _plan, "beat": nullable(_BEAT)})
