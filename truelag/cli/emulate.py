"""Implement `truelag emulate`: relay live traffic with a profile's timing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from truelag.cli.options import Json, ProfilePath, duration_ns, select_channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.findings import Finding
from truelag.core.units import count_of, format_duration

if TYPE_CHECKING:
    from truelag.injectors.relays.common import DirectionSummary

_PROTOCOLS = {"udp": "udp", "tcp": "tcp", "zmq": "tcp"}


def emulate(
    profile: ProfilePath,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where clients send. Also tcp://HOST:PORT, or ros2:/TOPIC.")
    ],
    to: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to pass the traffic on to.")],
    channel: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The channel for traffic to the target. Needed if there are several."),
    ] = None,
    return_channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The channel for traffic from the target.")
    ] = None,
    start: Annotated[str, typer.Option(metavar="D", help="How far into the recording to begin.")] = "0s",
    duration: Annotated[
        str | None, typer.Option(metavar="D", help="Stop after this long. By default, at Ctrl-C.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Relay UDP, TCP, ZeroMQ or a ROS topic with a profile's timing."""
    from truelag.cli.terminal import print_findings, print_json, print_status, print_table
    from truelag.core.profile import Profile
    from truelag.injectors.relays.ros import TopicRelay
    from truelag.injectors.relays.tcp import TcpRelay
    from truelag.injectors.relays.udp import Relay
    from truelag.system.address import Address
    from truelag.system.signals import stop_on_signals

    channels = Profile.load(profile)
    forward = select_channel(channels, profile, channel)
    back = None if return_channel is None else select_channel(channels, profile, return_channel)
    start_ns, length_ns = duration_ns(start, "--start"), duration_ns(duration)
    listen_protocol, listen = _split_protocol(listen, "--listen")
    to_protocol, to = _split_protocol(to, "--to")
    protocols = (listen_protocol, to_protocol)
    if listen_protocol != to_protocol and (all(protocols) or "ros2" in protocols):
        raise TruelagError(
            f"--listen is {listen_protocol or 'udp'} and --to is {to_protocol or 'udp'}. "
            "The relay does not translate: give both the same."
        )
    relay: Relay | TcpRelay | TopicRelay
    if listen_protocol == "ros2":
        relay = TopicRelay(listen, to, forward, back, start_ns)
    else:
        relay_class = TcpRelay if "tcp" in protocols else Relay
        relay = relay_class(Address.parse(listen, "--listen"), Address.parse(to, "--to"), forward, back, start_ns)
    findings = []
    if back and (doubled := back.double_count_warning(forward)):
        findings.append(Finding("round-trip-twice", "warning", doubled))
        print_status(f"Warning: {doubled}")
    with stop_on_signals() as stop:
        print_status(f"Relaying from {relay.address} to {to}. Ctrl-C stops.")
        relay.serve(stop, length_ns)

    summary = relay.summary()
    directions = {"forward": summary["forward"], "back": summary["back"]}
    for (name, direction), used in zip(directions.items(), (forward, back)):
        if used and direction["rate_hz"] and (warning := used.rate_warning(direction["rate_hz"])):
            findings.append(Finding("far-rate", "warning", warning, name))
    if back is None and summary["back"]["received"] > 2 * summary["forward"]["received"]:
        text = "Most of the traffic came from the target, and met no delay. Give --return-channel for it."
        findings.append(Finding("undelayed-back", "warning", text))
    if listen_protocol == "ros2" and not summary["forward"]["received"]:
        text = f"Nothing was received on {listen}. Check its name, and ROS_DOMAIN_ID."
        findings.append(Finding("not-recorded", "warning", text))
    if summary.get("refused"):
        text = f"The relay had to turn away {count_of(summary['refused'], 'connection')}. Was {to} listening?"
        findings.append(Finding("refused-connections", "warning", text))
    if as_json:
        print_json({**summary, "findings": [finding.to_json() for finding in findings]})
    else:
        print_table({name: _cells(direction) for name, direction in directions.items()})
        print_findings(findings)


def _split_protocol(address: str, flag: str) -> tuple[str | None, str]:
    """Return an address's protocol, or None if it names none, and the rest of the address."""
    if address.startswith("ros2:"):
        return "ros2", address.removeprefix("ros2:")
    scheme, _, rest = address.rpartition("://")
    if scheme and scheme not in _PROTOCOLS:
        raise UnknownNameError(flag, "protocol", scheme, _PROTOCOLS)
    return _PROTOCOLS.get(scheme), rest.removeprefix("*")  # ZeroMQ writes * for every address of this host


def _cells(direction: DirectionSummary) -> dict[str, str]:
    """Return one direction's column of the table."""
    return {
        "channel": direction["channel"] or "none",
        "received": f"{direction['received']:,}",
        "delivered": f"{direction['delivered']:,}",
        "lost by the channel": f"{direction['lost']:,}",
        "dropped by the relay": f"{direction['dropped']:,}",
        **{f"sent late by, {key[:-2]}": format_duration(seconds) for key, seconds in direction["error"].items()},
    }
