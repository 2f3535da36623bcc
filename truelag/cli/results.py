"""Print the results that several commands share: an analysis, a new recording and a gate's verdict."""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from truelag.analysis.findings.verdict import Verdict, merge, verdict_of
from truelag.cli.progress import analysis_progress
from truelag.cli.terminal import (
    Note,
    print_json,
    print_notes,
    print_rows,
    print_status,
    print_table,
    print_verdict,
)
from truelag.cli.tuning import tune_for_analysis
from truelag.core.files import printable
from truelag.core.stream_info import StreamInfo
from truelag.core.units import count_of

if TYPE_CHECKING:
    from truelag.analysis.findings.analyse import Analysis
    from truelag.analysis.gates.checkpoint_result import CheckpointResult
    from truelag.analysis.gates.result import Result
    from truelag.analysis.stats.schema import LoopStats, StreamStats


_SCREEN_LINES = 22  # of 24, which leaves room for the line that names the run, and for the prompt
_MIN_FINDING_LINES = 8  # where a lab's tables fill the screen anyway
_OVER_BUDGET = Verdict(
    False,
    "Not fine: the lab is over its budget.",
    "No fault was found, but a limit in the last table is exceeded.",
    "Reduce that delay or loss, or raise the limit if the controller tolerates it.",
)


def print_analysis(analysis: Analysis, as_json: bool, *, in_full: bool = True, is_over_budget: bool = False) -> None:
    """Print an analysis as JSON, or as its verdict, findings and tables. Unless `in_full`, only the main ones."""
    if as_json:
        print_json(analysis.to_json())
        return
    verdict = verdict_of(analysis.findings)
    if is_over_budget and verdict.is_fine:
        verdict = _OVER_BUDGET
    others = [Note.from_merged(one) for one in merge(analysis.findings) if one != verdict.basis]
    lines = print_verdict(verdict) + _print_robots(analysis) + _print_marks(analysis)
    if in_full:
        _print_in_full(analysis, others)
    else:
        _print_briefly(analysis, others, _SCREEN_LINES - lines)
    if sys.stdout.isatty() and (in_full or analysis.lab or analysis.chains):  # the tables have pushed it off the screen
        print(printable(verdict.headline))


def _print_robots(analysis: Analysis) -> int:
    """Print each robot's policy rate, state age and stalls, and return the number of lines."""
    from truelag.analysis.report.formatting.robots import robot_chains, robot_summary

    robots, lines = robot_chains(analysis.chains), 0
    for name, robot in robots.items():
        notes = [Note(f"{label:7}", text) for label, text in robot_summary(name, robot, analysis.streams).items()]
        notes[:0] = [Note("robot", f"{name}, at {robot['robot_host']}")] if len(robots) > 1 else []
        print_notes(notes)
        print(flush=True)
        lines += 1 + sum(note.count_lines() for note in notes)
    return lines


def _print_marks(analysis: Analysis) -> int:
    """Print the number of marks in a run that holds nothing else, and return the number of lines."""
    counts = [f"{count:,} of {name!r}" for loop in analysis.loops.values() for name, count in loop["marks"].items()]
    if not counts or any(stats["count"] for stats in analysis.streams.values()):
        return 0
    use = "Give this run to `truelag profile` beside a robot's capture, or to `truelag chain`."
    note = Note("marks", f"Recorded {', '.join(counts)}. {use}")
    print_notes([note])
    print(flush=True)
    return 1 + note.count_lines()


def _print_in_full(analysis: Analysis, notes: Sequence[Note]) -> None:
    from truelag.analysis.report.formatting.chains import stage_rows, staged_chains, waterfall_rows
    from truelag.analysis.report.formatting.lab import lab_tables
    from truelag.analysis.report.formatting.streams import INTERVAL_LABELS, stream_cells

    if notes:
        print_notes(notes)
        print(flush=True)
    for title, rows in (lab_tables(analysis.lab) if analysis.lab else {}).items():
        print_rows(rows, title)
    for name, chain in staged_chains(analysis.chains).items():
        print_rows(stage_rows(chain), f"The stages of {name}")
        print_rows(waterfall_rows(chain), f"Where the time goes in {name}")
    print_table({name: stream_cells(one) for name, one in _shown_streams(analysis).items()}, dimmed=INTERVAL_LABELS)
    _print_worst_cycles(analysis.loops)


def _print_briefly(analysis: Analysis, notes: Sequence[Note], lines: int) -> None:
    """Print the main statistics, and as many of the notes as then fit in this many lines."""
    from truelag.analysis.report.formatting.brief import brief_rows
    from truelag.analysis.report.formatting.chains import stage_rows, staged_chains
    from truelag.analysis.report.formatting.lab import CONTROL_RATES, ROUND_TRIPS, lab_tables

    of_lab = lab_tables(analysis.lab) if analysis.lab else {}
    tables = {title: rows for title, rows in of_lab.items() if title in (ROUND_TRIPS, CONTROL_RATES)}
    tables |= {f"The stages of {name}": stage_rows(chain) for name, chain in staged_chains(analysis.chains).items()}
    tables[""] = brief_rows(_shown_streams(analysis), analysis.findings)
    for title, rows in tables.items():
        print_rows(rows, title)
    lines = max(lines - len(tables[""]) - 4, _MIN_FINDING_LINES if len(tables) > 1 else 0)
    fitting = sum(total <= lines for total in itertools.accumulate(note.count_lines() for note in notes))
    print_notes(notes[:fitting])
    left = Counter("warning" if note.is_warning else "note" for note in notes[fitting:])
    hidden = "".join(f"{count_of(count, f'more {noun}')}, " for noun, count in left.items())
    print(f"For {hidden[:-2] + ' and ' if hidden else ''}all statistics: --all, or `truelag stats`.", flush=True)


def _shown_streams(analysis: Analysis) -> dict[str, StreamStats]:
    """Return the streams that no table of a lab or a chain stands for, without those that are shown on request."""
    from truelag.analysis.report.formatting.chains import is_main_role
    from truelag.analysis.report.formatting.lab import is_link_stream

    chains = analysis.chains or {}

    def is_shown(name: str, stats: StreamStats) -> bool:
        info = StreamInfo.parse(name, stats["details"])
        if info.on_request or (analysis.lab and is_link_stream(name, stats)):
            return False
        if info.chain:
            return is_main_role(chains[info.chain.name], info.chain.role)
        return all("robot" in chain for chain in chains.values())

    return {name: stats for name, stats in analysis.streams.items() if is_shown(name, stats)}


def print_run(folder: Path, as_json: bool, in_full: bool) -> None:
    """Analyse and print a run that was just recorded."""
    tune_for_analysis()
    from truelag.analysis.findings.analyse import analyse
    from truelag.core.run import open_run
    from truelag.derive.streams import derive_streams

    with analysis_progress():
        analysis = analyse(derive_streams(open_run(folder)))
    print_analysis(analysis, as_json, in_full=in_full)
    print_status(f"Wrote {folder}")


def print_gate_result(result: Result) -> None:
    """Print a gate's headline and advice, and then its table of verdicts and its remarks."""
    print(*(printable(line) for line in (result.headline, result.advice) if line), "", sep="\n", flush=True)
    print_rows(result.rows())
    _print_worst_cycles(result.loops)
    print_notes(map(Note.from_finding, result.remarks()))


def print_checkpoint_result(result: CheckpointResult) -> None:
    """Print the verdict on checkpoints, and then their tables, the findings and what the episodes were."""
    print(printable(result.headline), flush=True)
    print_notes(Note(*one) for one in (("remedy", result.advice), ("train", result.training_advice)) if one[1])
    print(flush=True)
    for name, tables in itertools.groupby(result.tables(), key=lambda table: table[0]):
        if name:
            print(printable(f"{name} {result.rulings[name].reason}."), end="\n\n", flush=True)
        for _, rows in tables:
            print_rows(rows)
    print_notes([*map(Note.from_finding, result.findings), Note("method", result.method)])


def _print_worst_cycles(loops: Mapping[str, LoopStats]) -> None:
    from truelag.analysis.loops.summary import worst_cycle_rows

    for name, loop in loops.items():
        print_rows(worst_cycle_rows(loop), f"The worst cycles of {name}")
