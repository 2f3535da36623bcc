from typing import Annotated

import typer

from truelag.cli.options import BestTimestamps, Duration, Force, Json, Key, RunOutput, Timestamps, duration_ns
from truelag.core.errors import TruelagError

_SIZE = 256


def probe(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="HOST[:PORT], where `truelag reflect` runs; ntp://HOST; or loop:NAME."),
    ],
    output: RunOutput,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Probes a second: 100 by default, and 1 for NTP.")
    ] = None,
    duration: Duration = "30s",
    size: Annotated[int, typer.Option(metavar="B", help="Bytes of UDP payload, the same both ways.")] = _SIZE,
    dscp: Annotated[int, typer.Option(metavar="N", help="The traffic class, from 0 to 63.")] = 0,
    poisson: Annotated[bool, typer.Option("--poisson", help="Send at random times, not on a period.")] = False,
    key: Key = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    emulated: Annotated[bool, typer.Option("--emulated", help="Label the run as that of an emulated link.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Measure the link to a reflector or an NTP server, or a running loop."""
    from truelag.cli.terminal import print_run, probe_display, stoppable
    from truelag.probes.link.recorder import record_link
    from truelag.probes.link.settings import RATE_HZ, Settings, read_key

    length_ns = duration_ns(duration)
    if target.startswith("loop:"):
        from truelag.probes.loop.sources import record_running

        if (rate, size, dscp, poisson, key, emulated) != (None, _SIZE, 0, False, None, False):
            raise TruelagError(f"{target}: a loop is only watched, at its own rate. Of the options, give --duration.")
        with stoppable() as stop:
            record_running(target.partition(":")[2], output, force=force, duration_ns=length_ns, stop=stop)
        print_run(output, as_json)
        return
    rate_hz = RATE_HZ if rate is None else rate
    settings = Settings(target, rate_hz, length_ns, size, dscp, poisson, timestamps.value, read_key(key))
    settings = settings.fitted(rate_given=rate is not None)
    with stoppable() as stop, probe_display(length_ns) as watch:
        record_link(
            settings, output, force=force, origin="emulated" if emulated else "measured", stop=stop, watch=watch
        )

    print_run(output, as_json)
