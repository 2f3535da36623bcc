"""What commands show, and how they are stopped. Results go to standard output, and progress to standard error."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table as RichTable
from rich.text import Text

from truelag.core.files import printable, wrap_os_errors
from truelag.core.findings import Finding
from truelag.core.units import SECOND, format_duration

if TYPE_CHECKING:
    from truelag.analysis.clocks.quality import Quality
    from truelag.analysis.findings.analyse import Analysis
    from truelag.probes.doctor import Check
    from truelag.probes.link.accounting import Ledger

Table = dict[str, dict[str, str]]
"""For each column's title, its cells by the row's label."""

_COLUMN_WIDTH = 20
_STYLES = {"pass": "green", "FAIL": "bold red", "ALERT": "bold red", "inconclusive": "bold yellow"}
_REDRAW_S, _LONG_S, _LOG_S = 0.5, 1.0, 5.0


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(result: dict[str, Any]) -> None:
    with wrap_os_errors("Standard output", "write to it", "Send it somewhere else."):
        print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def print_table(table: Table, corner: str = "") -> None:
    console = Console()
    titles = list(table)
    abreast = max(console.width // _COLUMN_WIDTH - 1, 1)
    for at in range(0, len(titles), abreast):
        columns = {title: table[title] for title in titles[at : at + abreast]}
        grid = _grid()
        grid.add_column(Text(printable(corner)), overflow="fold")
        for title in columns:
            grid.add_column(Text(printable(title)), justify="right", overflow="fold")
        fullest_first = sorted(columns.values(), key=len, reverse=True)
        for label in dict.fromkeys(label for cells in fullest_first for label in cells):
            row = [label, *(cells.get(label, "") for cells in columns.values())]
            grid.add_row(*(Text(printable(cell)) for cell in row), style="dim" if label.endswith("sure") else None)
        console.print(grid)
        console.print()


def print_rows(rows: Sequence[dict[str, str]], title: str = "") -> None:
    """Rows of cells by their column's title. Unlike `print_table`, it suits a few long columns of words."""
    if rows:
        Console().print(_rows_grid(rows, title), "")


@contextlib.contextmanager
def live_rows() -> Iterator[Callable[[Sequence[dict[str, str]], str], None] | None]:
    """Redraws rows and their title in place, under whatever else is said. None where there is no terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda rows, title: live.update(_rows_grid(rows, title), refresh=True)


def _rows_grid(rows: Sequence[dict[str, str]], title: str) -> RichTable:
    grid = _grid(title=Text(printable(title)) if title else None, title_justify="left")
    for column in rows[0]:
        grid.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell), style=_STYLES.get(cell, "")) for cell in row.values()))
    return grid


def print_findings(findings: Iterable[Finding]) -> None:
    grid = RichTable.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for finding in findings:
        severity = Text(printable(finding.severity), style="bold yellow" if finding.severity == "warning" else "dim")
        grid.add_row(
            severity, Text(printable(f"{finding.stream}: {finding.message}" if finding.stream else finding.message))
        )
    if grid.row_count:
        Console().print(grid)


def print_analysis(analysis: Analysis, as_json: bool) -> None:
    from truelag.analysis.report.formatting.chains import WHOLE_WAYS, stage_rows, waterfall_rows
    from truelag.analysis.report.formatting.lab import is_of_a_link, lab_tables
    from truelag.analysis.report.formatting.streams import stream_figures

    if as_json:
        print_json(analysis.to_json())
    else:
        streams = analysis.streams
        if analysis.lab:  # whose links' seven streams each would fill many screens
            streams = {name: stats for name, stats in streams.items() if not is_of_a_link(name, stats)}
            for title, rows in lab_tables(analysis.lab).items():
                print_rows(rows, title)
        for name, chain in (analysis.chains or {}).items():
            print_rows(stage_rows(chain), f"The stages of {name}")
            print_rows(waterfall_rows(chain), f"Where the time goes in {name}")
        if analysis.chains:  # whose tables stand for its stages, and for the programs on the way
            streams = {name: stats for name, stats in streams.items() if stats["details"].get("role") in WHOLE_WAYS}
        print_table({name: stream_figures(stats) for name, stats in streams.items()})
        print_worst_cycles(analysis.loops)
        print_findings(analysis.findings)


def print_worst_cycles(loops: dict[str, dict[str, Any]]) -> None:
    from truelag.analysis.report.formatting.streams import cycle_figures

    for name, loop in loops.items():
        print_rows(cycle_figures(loop), f"The worst cycles of {name}")


def print_run(folder: Path, as_json: bool) -> None:
    """Show a run that was just recorded."""
    # numpy's idle BLAS threads spin for a moment on every core, and this host may be a robot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from truelag.analysis.findings.analyse import analyse
    from truelag.core.run import open_run
    from truelag.derive.lab import derive_streams

    with analysing():
        analysis = analyse(derive_streams(open_run(folder)))
    print_analysis(analysis, as_json)
    say(f"Wrote {folder}")


def print_quality(quality: Quality, as_json: bool) -> None:
    from truelag.analysis.report.formatting.clocks import clock_figures, spell_figures, traffic_figures, verdict
    from truelag.core.findings import warnings_first

    if as_json:
        print_json(quality.to_json())
        return
    print(printable(verdict(quality)), end="\n\n")
    print_table({name: clock_figures(figures) for name, figures in quality.clocks.items()})
    if messages := quality.log.details.get("messages"):
        print_table(traffic_figures(messages), "message")
    if spells := quality.log.details.get("sync"):
        print_table(spell_figures(spells), "this host, from")
    remarks = {name: figures["details"].get("remark") for name, figures in quality.clocks.items()}
    said = " ".join(finding.message for finding in quality.findings)
    notes = [Finding("", "info", remark, name) for name, remark in remarks.items() if remark and remark not in said]
    print_findings([*warnings_first(quality.findings), *notes])


def print_checks(checks: Iterable[Check]) -> None:
    """A command gets a line of its own, unbroken, to be copied."""
    console = Console()
    for check in checks:
        subject = f"{check.name} ({check.subject})" if check.subject else check.name
        print_findings([Finding("", check.status.ljust(7), check.value, subject), Finding("", " " * 7, check.why)])
        if check.fix:
            console.print(Text(printable(f"        $ {check.fix}"), style="bold"), soft_wrap=True)
        console.print()


@contextlib.contextmanager
def probe_display(duration_ns: int) -> Iterator[Callable[[Ledger], None]]:
    began_ns = 0

    def describe(ledger: Ledger) -> tuple[float, str]:
        elapsed = min(ledger.now_ns - began_ns, duration_ns)
        figures = "  ".join(f"{key[:-2]} {format_duration(s)}" for key, s in ledger.rtt.summary().items() if s)
        counts = f"sent {ledger.sent:,}  lost {ledger.lost:,}"
        return elapsed / duration_ns, f"{elapsed / SECOND:.0f}/{duration_ns / SECOND:.0f} s  {counts}  {figures}"

    def watch(ledger: Ledger) -> None:
        nonlocal began_ns
        began_ns = began_ns or ledger.now_ns
        show(ledger)

    with _progress("waiting for an answer", describe) as show:
        yield watch


def telling(first: str) -> contextlib.AbstractContextManager[Callable[[float, str], None]]:
    return _progress(first, lambda share, text: (share, text))


def counting(what: str) -> contextlib.AbstractContextManager[Callable[[int, int], None]]:
    return _progress("starting", lambda done, total: (done / total, f"{done:,} of {total:,} {what}"))


@contextlib.contextmanager
def analysing() -> Iterator[None]:
    """Shows how far an analysis has come, once it has proved to be long."""
    from truelag.analysis.stats.progress import watched

    with _progress(None, lambda share, text: (share, f"{share:.0%}  {printable(text)}")) as show, watched(show):
        yield


@contextlib.contextmanager
def _progress(first: str | None, describe: Callable[..., tuple[float, str]]) -> Iterator[Callable[..., None]]:
    """A bar with the share that is done, and a text. Where there is no terminal to redraw, a line every few seconds.

    With no `first` text, short work shows nothing.
    """
    console = Console(stderr=True)
    columns = (BarColumn(bar_width=10), TextColumn("{task.description}", markup=False))
    progress = Progress(*columns, console=console, auto_refresh=False, transient=True)
    task = progress.add_task(first or "", total=1)
    due = time.monotonic() + (_LOG_S if not console.is_terminal else 0 if first else _LONG_S)

    def show(*state: Any) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        due = time.monotonic() + (_REDRAW_S if console.is_terminal else _LOG_S)
        share, text = describe(*state)
        if console.is_terminal:
            progress.start()
            progress.update(task, completed=share, description=text, refresh=True)
        else:
            say(text)

    if first and console.is_terminal:
        progress.start()
    try:
        yield show
    finally:
        if progress.live.is_started:
            progress.stop()


def _grid(**options: Any) -> RichTable:
    return RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, **options)
