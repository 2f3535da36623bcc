"""Show the progress of long work on standard error."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, ParamSpec

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from truelag.cli.terminal import print_status
from truelag.core.files import printable
from truelag.core.units import SECOND, format_duration

if TYPE_CHECKING:
    from truelag.probes.link.accounting import LinkAccounting

_State = ParamSpec("_State")

_REDRAW_EVERY_S = 0.5
_LOG_EVERY_S = 5.0  # where there is no terminal
_LONG_S = 1.0  # work without an initial text shows nothing until it has taken this long


@contextlib.contextmanager
def probe_progress(duration_ns: int) -> Iterator[Callable[[LinkAccounting], None]]:
    """Yield a function that shows a link probe's elapsed time, counts and round-trip quantiles."""
    began_ns = 0

    def describe(accounting: LinkAccounting) -> tuple[float, str]:
        elapsed = min(accounting.now_ns - began_ns, duration_ns)
        quantiles = "  ".join(f"{key[:-2]} {format_duration(s)}" for key, s in accounting.rtt.summary().items() if s)
        counts = f"sent {accounting.sent:,}  lost {accounting.lost:,}"
        return elapsed / duration_ns, f"{elapsed / SECOND:.0f}/{duration_ns / SECOND:.0f} s  {counts}  {quantiles}"

    def update(accounting: LinkAccounting) -> None:
        nonlocal began_ns
        began_ns = began_ns or accounting.now_ns
        show(accounting)

    with _progress_bar("waiting for an answer", describe) as show:
        yield update


def status_progress(initial_text: str) -> contextlib.AbstractContextManager[Callable[[float, str], None]]:
    """Return a context that yields a function of the share that is done and a line of status."""
    return _progress_bar(initial_text, lambda share, text: (share, text))


def count_progress(plural_noun: str) -> contextlib.AbstractContextManager[Callable[[int, int], None]]:
    """Return a context that yields a function of how many items are done and how many there are."""
    return _progress_bar("starting", lambda done, total: (done / total, f"{done:,} of {total:,} {plural_noun}"))


@contextlib.contextmanager
def analysis_progress() -> Iterator[None]:
    """Show the progress of the analysis in this block, once it has proved to be long."""
    from truelag.analysis.stats.progress import report_progress

    def describe(share: float, text: str) -> tuple[float, str]:
        return share, f"{share:.0%}  {printable(text)}"

    with _progress_bar(None, describe) as show, report_progress(show):
        yield


@contextlib.contextmanager
def _progress_bar(
    initial_text: str | None, describe: Callable[_State, tuple[float, str]]
) -> Iterator[Callable[_State, None]]:
    """Yield a function that updates a bar and its text. Without a terminal, it prints a line every few seconds.

    `describe` turns that function's arguments into the share that is done and the text, and is called only when an
    update is due. Without an `initial_text`, short work shows nothing.
    """
    console = Console(stderr=True)
    columns = (BarColumn(bar_width=10), TextColumn("{task.description}", markup=False))
    progress = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task = progress.add_task(initial_text or "", total=1)
    due = time.monotonic() + (_LOG_EVERY_S if not console.is_terminal else 0 if initial_text else _LONG_S)

    def show(*args: _State.args, **kwargs: _State.kwargs) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + (_REDRAW_EVERY_S if console.is_terminal else _LOG_EVERY_S)
        share, text = describe(*args, **kwargs)
        if console.is_terminal:
            progress.start()
            progress.update(task, completed=share, description=text, refresh=True)
        else:
            print_status(text)

    if initial_text and console.is_terminal:
        progress.start()
    try:
        yield show
    finally:
        if progress.live.is_started:
            progress.stop()
