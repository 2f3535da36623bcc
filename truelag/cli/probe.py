import os
from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import BestTimestamps, Force, Json, Key, Timestamps


def probe(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="HOST[:PORT], where `truelag reflect` runs, or ntp://HOST.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="RUN", help="The run folder to make.")],
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Probes a second: 100 by default, and 1 for NTP.")
    ] = None,
    duration: Annotated[str, typer.Option(metavar="D", help="Like 30s or 10min. Ctrl-C ends it sooner.")] = "30s",
    size: Annotated[int, typer.Option(metavar="B", help="Bytes of UDP payload, the same both ways.")] = 256,
    dscp: Annotated[int, typer.Option(metavar="N", help="The traffic class, from 0 to 63.")] = 0,
    poisson: Annotated[bool, typer.Option("--poisson", help="Send at random times, not on a period.")] = False,
    key: Key = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    emulated: Annotated[bool, typer.Option("--emulated", help="Label the run as that of an emulated link.")] = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Measure the link to a reflector or an NTP server."""
    from truelag.cli.terminal import print_analysis, probe_display, say, stoppable
    from truelag.core.units import parse_duration
    from truelag.probes.link.recorder import record_link
    from truelag.probes.link.settings import RATE_HZ, Settings, read_key

    duration_ns = parse_duration(duration, "--duration", bare_unit="s")
    rate_hz = RATE_HZ if rate is None else rate
    settings = Settings(target, rate_hz, duration_ns, size, dscp, poisson, timestamps.value, read_key(key))
    settings = settings.fitted(rate_given=rate is not None)
    with stoppable() as stop, probe_display(duration_ns) as watch:
        record_link(
            settings, output, force=force, origin="emulated" if emulated else "measured", stop=stop, watch=watch
        )

    # numpy's idle BLAS threads spin for a moment on every core, and this host may be a robot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from truelag.analysis.findings import analyse
    from truelag.core.run import open_run
    from truelag.timesync.one_way import with_one_way

    print_analysis(analyse(with_one_way(open_run(output))), as_json)
    say(f"Wrote {output}")
