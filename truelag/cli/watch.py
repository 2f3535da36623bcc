"""Implement `truelag watch`: monitor a lab continuously."""

from pathlib import Path
from typing import Annotated

import typer

from truelag.cli.options import Json, LabPath, duration_ns
from truelag.core.errors import TruelagError


def watch(
    lab_file: LabPath,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="DIR", help="The folder for alerts and incidents. It can be reused."),
    ] = Path("truelag-watch"),
    window: Annotated[str, typer.Option(metavar="D", help="The length of each window that is checked.")] = "1min",
    keep: Annotated[str, typer.Option(metavar="SIZE", help="The most disk space to use.")] = "1GB",
    profile: Annotated[Path | None, typer.Option(metavar="PROFILE", help="Alert on drift from this profile.")] = None,
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where to serve Prometheus metrics, or 'off'.")
    ] = "127.0.0.1:8623",
    duration: Annotated[
        str | None, typer.Option(metavar="D", help="Stop after this long. By default, at Ctrl-C.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Watch a lab for weeks, with alerts, metrics and incidents."""
    import contextlib

    from truelag.cli.terminal import live_rows, print_json, print_status
    from truelag.core.units import SECOND, count_of, parse_amount
    from truelag.lab.lab_file import load_lab
    from truelag.lab.watch.metrics import serve_metrics
    from truelag.lab.watch.store import Store
    from truelag.lab.watch.supervisor import watch_lab
    from truelag.lab.watch.window_checks import WindowChecker
    from truelag.system.address import Address
    from truelag.system.signals import stop_on_signals

    lab = load_lab(lab_file)._replace(phases=[])
    window_ns, length_ns = duration_ns(window, "--window"), duration_ns(duration)
    keep_bytes = parse_amount(keep, "B", "--keep")
    if not SECOND <= window_ns <= 600 * SECOND:
        raise TruelagError(f"--window must be from 1s to 10min, not {window}.")
    if keep_bytes < 100_000:
        raise TruelagError(f"--keep must be at least 100kB, not {keep}.")
    store = Store(output, keep_bytes, print_status)
    checker = WindowChecker(lab, store, window_ns, profile, print_status)
    with contextlib.ExitStack() as stack:
        if metrics != "off":
            address = stack.enter_context(serve_metrics(Address.parse(metrics, "--metrics", 8623), checker))
            print_status(f"Metrics on http://{address}/metrics")
        stack.enter_context(store)
        checker.alerts.resume()
        stop = stack.enter_context(stop_on_signals())
        print_status(f"Watching {count_of(len(lab.probes), 'probe')}, into {output}. Ctrl-C stops.")
        for caution in lab.cautions():
            print_status(caution)
        watch_lab(lab, checker, stop, length_ns, stack.enter_context(live_rows()))
    alerts = [alert.to_json() for alert in checker.alerts.active.values()]
    if as_json:
        print_json({"windows": checker.windows, "incidents": store.incidents, "alerts": alerts})
    else:
        counts = {"window": checker.windows, "incident": store.incidents, "alert": len(alerts)}
        print("Judged {}, and kept {}. {} still raised.".format(*(count_of(n, noun) for noun, n in counts.items())))
