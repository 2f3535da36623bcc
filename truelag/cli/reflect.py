import contextlib
from typing import Annotated

import typer

from truelag.cli.options import Allow, BestTimestamps, Json, Key, Timestamps
from truelag.core.errors import TruelagError


def reflect(
    listen: Annotated[
        str,
        typer.Option(metavar="HOST:PORT", help="With no host, every address. Also zmq://:PORT, or ros2-echo:/NAME."),
    ] = ":8620",
    key: Key = None,
    allow: Allow = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    as_json: Json = False,
) -> None:
    """Answer probes until Ctrl-C.

    Link probes (STAMP, RFC 8762), or those of ZeroMQ or ROS.
    """
    from truelag.cli.terminal import print_json, say
    from truelag.core.units import count_of
    from truelag.probes.link.reflector import Reflector
    from truelag.probes.policy.echo import ZmqEcho
    from truelag.probes.ros.echo import EchoNode
    from truelag.probes.settings import ECHO, POLICY, Settings, read_key
    from truelag.probes.sync_watch import claims_to
    from truelag.system.address import Address
    from truelag.system.signals import stop_on_signals
    from truelag.wire.stamp import PORT

    if key and listen.startswith((POLICY, ECHO)):
        raise TruelagError(f"--listen {listen}: only link probes are signed. Leave out --key.")
    reflector: Reflector | ZmqEcho | EchoNode
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        if listen.startswith(POLICY):
            reflector = ZmqEcho(Address.parse(listen.removeprefix(POLICY).removeprefix("*"), "--listen"), allow or ())
        elif listen.startswith(ECHO):
            reflector = EchoNode(Settings.asked(listen).name)
        else:
            address = Address.parse(listen, "--listen", PORT)
            reflector = Reflector(
                address, key=read_key(key), allow=allow or (), timestamps=timestamps.value, complain=say
            )
            stack.enter_context(claims_to(reflector.claim))
        say(f"Reflecting on {reflector.address}. Ctrl-C stops.")
        reflector.serve(stop)
    if as_json:
        print_json({"answered": reflector.answered, "refused": reflector.refused})
    else:
        print(f"Answered {count_of(reflector.answered, 'packet')}, and ignored {reflector.refused:,}.")
