from typing import Annotated, Any

import typer

from truelag.cli.options import Json, ProfilePath, channel_of, duration_ns
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.findings import Finding
from truelag.core.units import count_of, format_duration

_PROTOCOLS = {"udp": "udp", "tcp": "tcp", "zmq": "tcp"}


def emulate(
    profile: ProfilePath,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where clients send. Also tcp://HOST:PORT, or ros2:/TOPIC.")
    ],
    to: Annotated[str, typer.Option(metavar="HOST:PORT", help="The target.")],
    channel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Applied on the way to the target. Needed if there are several.")
    ] = None,
    return_channel: Annotated[str | None, typer.Option(metavar="NAME", help="Applied on the way back.")] = None,
    start: Annotated[str, typer.Option(metavar="D", help="How far into the recording to begin.")] = "0s",
    duration: Annotated[str | None, typer.Option(metavar="D", help="Stop after this long, not at Ctrl-C.")] = None,
    as_json: Json = False,
) -> None:
    """Relay UDP, TCP, ZeroMQ or a ROS topic with a profile's timing."""
    from truelag.cli.terminal import print_findings, print_json, print_table, say
    from truelag.core.profile import Profile
    from truelag.injectors.relays.ros import TopicRelay
    from truelag.injectors.relays.tcp import TcpRelay
    from truelag.injectors.relays.udp import Relay
    from truelag.system.address import Address
    from truelag.system.signals import stop_on_signals

    channels = Profile.load(profile)
    forward = channel_of(channels, profile, channel)
    back = None if return_channel is None else channel_of(channels, profile, return_channel)
    start_ns, length_ns = duration_ns(start, "--start"), duration_ns(duration)
    (own, listen), (far, to) = _protocol(listen, "--listen"), _protocol(to, "--to")
    if own != far and ((own and far) or "ros2" in (own, far)):
        raise TruelagError(
            f"--listen is {own or 'udp'} and --to is {far or 'udp'}. The relay does not translate: give both the same."
        )
    relay: Relay | TcpRelay | TopicRelay
    if own == "ros2":
        relay = TopicRelay(listen, to, forward, back, start_ns)
    else:
        make = TcpRelay if "tcp" in (own, far) else Relay
        relay = make(Address.parse(listen, "--listen"), Address.parse(to, "--to"), forward, back, start_ns)
    findings = []
    if back and (doubled := back.double_count_warning(forward)):
        findings.append(Finding("round-trip-twice", "warning", doubled))
        say(f"Warning: {doubled}")
    with stop_on_signals() as stop:
        say(f"Relaying from {relay.address} to {to}. Ctrl-C stops.")
        relay.serve(stop, length_ns)

    summary = relay.summary()
    for way, used in (("forward", forward), ("back", back)):
        if used and summary[way]["rate_hz"] and (warning := used.rate_warning(summary[way]["rate_hz"])):
            findings.append(Finding("far-rate", "warning", warning, way))
    if back is None and summary["back"]["received"] > 2 * summary["forward"]["received"]:
        text = "Most of the traffic came from the target, and met no delay. Give --return-channel for it."
        findings.append(Finding("undelayed-back", "warning", text))
    if own == "ros2" and not summary["forward"]["received"]:
        text = f"Nothing came on {listen}. Check its name, and ROS_DOMAIN_ID."
        findings.append(Finding("not-recorded", "warning", text))
    if summary.get("refused"):
        text = f"The relay had to turn away {count_of(summary['refused'], 'connection')}. Was {to} listening?"
        findings.append(Finding("refused-connections", "warning", text))
    if as_json:
        print_json({**summary, "findings": [finding._asdict() for finding in findings]})
    else:
        print_table({way: _figures(summary[way]) for way in ("forward", "back")})
        print_findings(findings)


def _protocol(address: str, flag: str) -> tuple[str | None, str]:
    if address.startswith("ros2:"):
        return "ros2", address.removeprefix("ros2:")
    scheme, _, rest = address.rpartition("://")
    if scheme and scheme not in _PROTOCOLS:
        raise UnknownNameError(flag, "protocol", scheme, _PROTOCOLS)
    return _PROTOCOLS.get(scheme), rest.removeprefix("*")  # as ZeroMQ writes every address of this host


def _figures(way: dict[str, Any]) -> dict[str, str]:
    counts = {
        "received": "received",
        "delivered": "delivered",
        "lost": "lost by the channel",
        "dropped": "dropped by the relay",
    }
    return {
        "channel": way["channel"] or "none",
        **{label: f"{way[key]:,}" for key, label in counts.items()},
        **{f"sent late by, {key[:-2]}": format_duration(seconds) for key, seconds in way["error"].items()},
    }
