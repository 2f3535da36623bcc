"""Implement `truelag reflect`: run the responder of the probe whose scheme begins --listen."""

from typing import Annotated

import typer

from truelag.cli.options import Allow, BestTimestamps, Json, Key, Timestamps
from truelag.core.errors import TruelagError


def reflect(
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to listen: every address if HOST is empty. Also zmq://:PORT or ros2-echo:/NAME.",
        ),
    ] = ":8620",
    key: Key = None,
    allow: Allow = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    as_json: Json = False,
) -> None:
    """Answer probes until Ctrl-C.

    It answers link probes (STAMP, RFC 8762), or echoes ZeroMQ or ROS messages.
    """
    from truelag.cli.terminal import print_json, print_status
    from truelag.core.plugins import load_object
    from truelag.core.units import count_of
    from truelag.probes.job import ResponderSettings
    from truelag.probes.options import KEY
    from truelag.probes.registry import SPECS
    from truelag.system.signals import stop_on_signals

    candidates = (spec for spec in SPECS if spec.responder and listen.startswith(spec.scheme))
    spec = max(candidates, key=lambda spec: len(spec.scheme))
    if key and not spec.find_option(KEY.name):
        raise TruelagError(f"--listen {listen}: only link probes are signed. Leave out --key.")
    settings = ResponderSettings(listen, key, allow or (), timestamps.value, print_status)
    with stop_on_signals() as stop, load_object(str(spec.responder))(settings) as reflector:
        print_status(f"Reflecting on {reflector.address}. Ctrl-C stops.")
        reflector.serve(stop)
    if as_json:
        print_json({"answered": reflector.answered, "refused": reflector.refused})
    else:
        print(f"Answered {count_of(reflector.answered, 'packet')}, and ignored {reflector.refused:,}.")
