import functools
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import BestTimestamps, Duration, Force, Json, Key, RunOutput, Timestamps, duration_ns
from truelag.core.errors import TruelagError

_TARGETS = (
    "A reflector's HOST[:PORT], icmp://HOST, ntp://HOST, zmq://HOST:PORT, vicon://HOST, vicon-udp://:PORT, "
    "natnet://HOST, ros2:/TOPIC, ros2-echo:/NAME or loop:NAME."
)


def probe(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help=_TARGETS),
    ],
    output: RunOutput,
    rate: Annotated[
        float | None,
        typer.Option(metavar="HZ", help="Probes a second: 100 by default, 10 for ICMP and ZeroMQ, 1 for NTP."),
    ] = None,
    duration: Duration = "30s",
    size: Annotated[int | None, typer.Option(metavar="B", help="Bytes of payload both ways: 256 by default.")] = None,
    reply_size: Annotated[int | None, typer.Option(metavar="B", help="Bytes that a ZeroMQ echo replies with.")] = None,
    request: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own request, for your ZeroMQ server.")
    ] = None,
    qos: Annotated[
        str | None, typer.Option("--qos", metavar="QOS", help="Of a ROS echo: reliable, or best-effort.")
    ] = None,
    dscp: Annotated[int, typer.Option(metavar="N", help="The traffic class, from 0 to 63.")] = 0,
    poisson: Annotated[bool, typer.Option("--poisson", help="Send at random times, not on a period.")] = False,
    key: Key = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    emulated: Annotated[bool, typer.Option("--emulated", help="Label the run as that of an emulated link.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Measure a link, a policy server, mocap, ROS topics or a loop."""
    from truelag.cli.terminal import print_run, probe_display, say
    from truelag.probes.runner import record_target
    from truelag.probes.settings import Settings, read_key, read_request
    from truelag.system.signals import stop_on_signals

    length_ns = duration_ns(duration)
    packets = {"size": size, "dscp": dscp, "poisson": poisson, "timestamps": timestamps.value, "key": read_key(key)}
    requests = {"reply_size": reply_size, "request": read_request(request), "qos": qos}
    settings = Settings.asked(target, rate_hz=rate, duration_ns=length_ns, **packets, **requests)
    if emulated and settings.loop is not None:
        raise TruelagError(f"{target}: a loop is never emulated. Leave out --emulated.")
    with stop_on_signals() as stop, probe_display(length_ns) if settings.is_link else nullcontext() as watch:
        origin = "emulated" if emulated else "measured"
        begun = functools.partial(say, f"Recording {settings.place} for {duration}. Ctrl-C ends it sooner.")
        record_target(settings, output, force=force, stop=stop, origin=origin, begun=begun, watch=watch)
    print_run(output, as_json)
