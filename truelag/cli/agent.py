"""Implement `truelag agent`: run a host's stations for a coordinator."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import Allow, Json, duration_ns
from truelag.core.errors import TruelagError


def agent(
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="By default port 8622: on every address with --key, else on loopback."),
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="The agent.key that `truelag keys` made.")] = None,
    allow: Allow = None,
    max_rate: Annotated[
        float, typer.Option(metavar="HZ", min=0, help="The limit on the sum of all probe rates.")
    ] = 2000,
    max_load: Annotated[
        str, typer.Option(metavar="RATE", help="The limit on the traffic of probes and load.")
    ] = "100Mbit/s",
    max_duration: Annotated[str, typer.Option(metavar="D", help="The longest measurement to accept.")] = "1d",
    as_json: Json = False,
) -> None:
    """Run this host's probes for `measure` and `watch` on another."""
    from truelag.cli.terminal import print_json, print_status
    from truelag.core.units import count_of, parse_amount
    from truelag.lab.agent.keys import AGENT, read_keys
    from truelag.lab.agent.limits import Limits
    from truelag.lab.agent.server import Agent
    from truelag.lab.agent.wire import PORT
    from truelag.system.address import Address
    from truelag.system.signals import stop_on_signals

    address = Address.parse(listen or ("" if key else "127.0.0.1"), "--listen", PORT)
    bits_per_s = parse_amount(max_load, "bit/s", "--max-load")
    max_duration_ns = duration_ns(max_duration, "--max-duration")
    if not max_duration_ns:
        raise TruelagError("--max-duration must be longer than zero.")
    server = Agent(
        address,
        read_keys(key, AGENT) if key else None,
        Limits(max_rate, bits_per_s, max_duration_ns, allow or []),
        print_status,
    )
    with stop_on_signals() as stop:
        server.serve(stop)
    if as_json:
        print_json({"measurements": server.sessions, "refused": server.refused})
    else:
        print(f"Ran {count_of(server.sessions, 'measurement')}, and refused {count_of(server.refused, 'request')}.")
