"""Print the results that several commands share: an analysis, a new recording and a gate's verdict."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from truelag.cli.progress import analysis_progress
from truelag.cli.terminal import print_findings, print_json, print_rows, print_status, print_table
from truelag.core.files import printable
from truelag.core.stream_info import StreamInfo

if TYPE_CHECKING:
    from truelag.analysis.findings.analyse import Analysis
    from truelag.analysis.gates.result import Result
    from truelag.analysis.stats.schema import LoopStats


def print_analysis(analysis: Analysis, as_json: bool) -> None:
    """Print an analysis as JSON, or as tables followed by its findings."""
    from truelag.analysis.report.formatting.chains import END_TO_END_ROLES, stage_rows, waterfall_rows
    from truelag.analysis.report.formatting.lab import is_link_stream, lab_tables
    from truelag.analysis.report.formatting.streams import INTERVAL_LABELS, stream_cells

    if as_json:
        print_json(analysis.to_json())
        return
    streams = {
        name: stats
        for name, stats in analysis.streams.items()
        if not StreamInfo.parse(name, stats["details"]).on_request
    }
    if analysis.lab:  # its tables replace the seven streams of each link, which would fill many screens
        streams = {name: stats for name, stats in streams.items() if not is_link_stream(name, stats)}
        for title, rows in lab_tables(analysis.lab).items():
            print_rows(rows, title)
    if analysis.chains:  # their tables replace the streams of the stages, and of the programs along the chain
        streams = {
            name: stats
            for name, stats in streams.items()
            if (place := StreamInfo.parse(name, stats["details"]).chain) and place.role in END_TO_END_ROLES
        }
        for name, chain in analysis.chains.items():
            print_rows(stage_rows(chain), f"The stages of {name}")
            print_rows(waterfall_rows(chain), f"Where the time goes in {name}")
    print_table({name: stream_cells(stats) for name, stats in streams.items()}, dimmed=INTERVAL_LABELS)
    _print_worst_cycles(analysis.loops)
    print_findings(analysis.findings)


def print_run(folder: Path, as_json: bool) -> None:
    """Analyse and print a run that was just recorded."""
    # numpy's idle BLAS threads spin for a moment on every core, and this host may be a robot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from truelag.analysis.findings.analyse import analyse
    from truelag.core.run import open_run
    from truelag.derive.streams import derive_streams

    with analysis_progress():
        analysis = analyse(derive_streams(open_run(folder)))
    print_analysis(analysis, as_json)
    print_status(f"Wrote {folder}")


def print_gate_result(result: Result) -> None:
    """Print a gate's table of verdicts, its remarks and its headline."""
    print_rows(result.rows())
    _print_worst_cycles(result.loops)
    if remarks := result.remarks():
        print_findings(remarks)
        print()
    print(*(printable(line) for line in (result.headline, result.advice) if line), sep="\n", flush=True)


def _print_worst_cycles(loops: Mapping[str, LoopStats]) -> None:
    from truelag.analysis.loops.summary import worst_cycle_rows

    for name, loop in loops.items():
        print_rows(worst_cycle_rows(loop), f"The worst cycles of {name}")
