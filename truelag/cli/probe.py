from contextlib import nullcontext
from typing import Annotated

import typer

from truelag.cli.options import BestTimestamps, Duration, Force, Json, Key, RunOutput, Timestamps, duration_ns
from truelag.core.errors import TruelagError


def probe(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="A reflector's HOST[:PORT], icmp://HOST, ntp://HOST or loop:NAME."),
    ],
    output: RunOutput,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Probes a second: 100 by default, 10 for ICMP and 1 for NTP.")
    ] = None,
    duration: Duration = "30s",
    size: Annotated[int, typer.Option(metavar="B", help="Bytes of UDP payload, the same both ways.")] = 256,
    dscp: Annotated[int, typer.Option(metavar="N", help="The traffic class, from 0 to 63.")] = 0,
    poisson: Annotated[bool, typer.Option("--poisson", help="Send at random times, not on a period.")] = False,
    key: Key = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    emulated: Annotated[bool, typer.Option("--emulated", help="Label the run as that of an emulated link.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Measure the link to a reflector, an NTP server or any device, or a running loop."""
    from truelag.cli.terminal import print_run, probe_display
    from truelag.core.programs import stoppable
    from truelag.probes.link.settings import Settings, read_key
    from truelag.probes.targets import record_target

    length_ns = duration_ns(duration)
    packets = {"size": size, "dscp": dscp, "poisson": poisson, "timestamps": timestamps.value, "key": read_key(key)}
    settings = Settings.asked(target, rate_hz=rate, duration_ns=length_ns, **packets)
    if emulated and settings.loop is not None:
        raise TruelagError(f"{target}: a loop is never emulated. Leave out --emulated.")
    with stoppable() as stop, probe_display(length_ns) if settings.loop is None else nullcontext() as watch:
        origin = "emulated" if emulated else "measured"
        record_target(settings, output, force=force, stop=stop, origin=origin, watch=watch)
    print_run(output, as_json)
