"""The bundle's command line: `reflect`, `probe` and `record`, with the standard library alone."""

from __future__ import annotations

import argparse
import sys
from typing import Callable

from truelag.core.errors import TruelagError
from truelag.core.files import printable
from truelag.core.units import count_of, format_duration, parse_duration
from truelag.core.version import __version__
from truelag.probes.link.accounting import Ledger
from truelag.probes.link.reflector import Reflector
from truelag.probes.runner import record_target
from truelag.probes.settings import Settings, read_key
from truelag.probes.sync_watch import claims_to
from truelag.system.address import Address
from truelag.system.signals import Stop, stop_on_signals
from truelag.wire.stamp import PORT


def main() -> None:
    given = _parser().parse_args()
    try:
        with stop_on_signals() as stop:
            status = given.run(given, stop)
    except TruelagError as error:
        _say(f"Error: {error}")
        status = 2
    sys.exit(status)


def _reflect(given: argparse.Namespace, stop: Stop) -> int:
    address = Address.parse(given.listen, "--listen", PORT)
    options = {"key": read_key(given.key), "allow": given.allow, "timestamps": given.timestamps}
    reflector = Reflector(address, complain=_say, **options)
    with claims_to(reflector.claim):
        _say(f"Reflecting on {reflector.address}. Ctrl-C stops.")
        reflector.serve(stop)
    _say(f"Answered {count_of(reflector.answered, 'packet')}, and ignored {reflector.refused:,}.")
    return 0


def _probe(given: argparse.Namespace, stop: Stop) -> int:
    packets = {name: getattr(given, name) for name in ("size", "dscp", "poisson", "timestamps")}
    length_ns = _duration_ns(given.duration)
    settings = Settings.asked(
        given.target, rate_hz=given.rate, duration_ns=length_ns, key=read_key(given.key), **packets
    )
    ledgers: set[Ledger] = set()
    _say(f"Probing {given.target} for {given.duration}. Ctrl-C ends it sooner.")
    record_target(settings, given.output, force=given.force, stop=stop, watch=ledgers.add)
    for ledger in ledgers:
        figures = ", ".join(f"{key[:-2]} {format_duration(s)}" for key, s in ledger.rtt.summary().items())
        _say(f"Sent {ledger.sent:,}, lost {ledger.lost:,}. Round trip: {figures}.")
    return _wrote(given.output, 0)


def _record(given: argparse.Namespace, stop: Stop) -> int:
    from truelag.probes.loop.sources import record_command

    command = given.command[1:] if given.command[:1] == ["--"] else given.command
    if not command:
        raise TruelagError("Give the program to run, after `--`.")
    length_ns = _duration_ns(given.duration)
    return _wrote(
        given.output, record_command(command, given.output, force=given.force, duration_ns=length_ns, stop=stop)
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="The part of truelag that needs nothing but Python 3.8.")
    parser.add_argument("--version", action="version", version=f"truelag {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[..., int], text: str) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=text, description=text)
        one.set_defaults(run=run)
        return one

    reflect = command("reflect", _reflect, "Answer link probes until Ctrl-C.")
    reflect.add_argument("--listen", metavar="HOST:PORT", default=f":{PORT}", help="With no host, every address.")
    reflect.add_argument("--allow", metavar="NETWORK", action="append", default=[], help="Answer this network too.")
    probe = command("probe", _probe, "Measure a link, motion capture, ROS topics or a running loop.")
    probe.add_argument("target", metavar="TARGET", help="Like HOST[:PORT], icmp://HOST, vicon://HOST or ros2:/TOPIC.")
    probe.add_argument("--rate", metavar="HZ", type=float, help="Probes a second.")
    probe.add_argument("--size", metavar="B", type=int, help="Bytes of payload.")
    probe.add_argument("--dscp", metavar="N", type=int, help="The traffic class, from 0 to 63.")
    probe.add_argument("--poisson", action="store_true", help="Send at random times, not on a period.")
    record = command("record", _record, "Run a program, and record its control loops.")
    record.add_argument("command", metavar="-- COMMAND...", nargs=argparse.REMAINDER)
    for one in (reflect, probe):
        one.add_argument("--key", metavar="FILE", help="A text file with the key that both ends share.")
        one.add_argument("--timestamps", choices=("hardware", "kernel", "user"), default="hardware")
    for one, duration in ((probe, "30s"), (record, None)):
        one.add_argument("-o", "--output", metavar="RUN", required=True, help="The run folder to make.")
        one.add_argument("--duration", metavar="D", default=duration, help="Like 30s or 10min.")
        one.add_argument("--force", action="store_true", help="Replace a run that is already there.")
    return parser


def _duration_ns(text: str | None) -> int | None:
    return None if text is None else parse_duration(text, "--duration", bare_unit="s")


def _wrote(output: str, status: int) -> int:
    _say(f"Wrote {output}. For its figures, copy it to where truelag is installed, and run `truelag stats` on it.")
    return status


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
