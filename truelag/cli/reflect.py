from typing import Annotated

import typer

from truelag.cli.options import Allow, BestTimestamps, Json, Key, Timestamps


def reflect(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="With no host, every address.")] = ":8620",
    key: Key = None,
    allow: Allow = None,
    timestamps: BestTimestamps = Timestamps.hardware,
    as_json: Json = False,
) -> None:
    """Answer link probes (STAMP, RFC 8762) until Ctrl-C."""
    from truelag.cli.terminal import print_json, say
    from truelag.core.programs import stoppable
    from truelag.core.units import count_of
    from truelag.probes.address import Address
    from truelag.probes.link.reflector import Reflector
    from truelag.probes.link.settings import read_key
    from truelag.probes.sync_watch import claims_to
    from truelag.wire.stamp import PORT

    address = Address.parse(listen, "--listen", PORT)
    reflector = Reflector(address, key=read_key(key), allow=allow or (), timestamps=timestamps.value, complain=say)
    with stoppable() as stop, claims_to(reflector.claim):
        say(f"Reflecting on {reflector.address}. Ctrl-C stops.")
        reflector.serve(stop)
    if as_json:
        print_json({"answered": reflector.answered, "refused": reflector.refused})
    else:
        print(f"Answered {count_of(reflector.answered, 'packet')}, and ignored {reflector.refused:,}.")
