"""Provide what the gates share: their output files, their display and their exit codes."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, NoReturn

import typer

from truelag.cli.overwrite import REPORT_MARK, check_same_kind
from truelag.core.errors import TruelagError
from truelag.core.files import replace_file, wrap_os_errors

if TYPE_CHECKING:
    from truelag.analysis.gates.result import Result
    from truelag.core.run import Run

Junit = Annotated[Path | None, typer.Option(metavar="FILE.xml", help="Write the verdicts as JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE.md", help="Write a summary in Markdown.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write an HTML report, with the verdicts.")]


class GateOutputs(NamedTuple):
    """Hold the outputs that a gate was asked for."""

    junit: Path | None
    markdown: Path | None
    report: Path | None
    as_json: bool

    def check_paths(self) -> None:
        """Refuse, before any work is done, to replace files that truelag did not write."""
        from truelag.analysis.gates.summaries import JUNIT_MARK

        files = [path.resolve() for path in (self.junit, self.markdown, self.report) if path]
        if shared := [path for path in files if files.count(path) > 1 and (path.is_file() or not path.exists())]:
            raise TruelagError(f"{shared[0]}: is named for two outputs. Give each its own file.")
        for path, kind, mark, flag in (
            (self.junit, "summary", JUNIT_MARK, "--junit"),
            (self.markdown, "summary", _is_markdown_summary, "--markdown"),
            (self.report, "report", REPORT_MARK, "--report"),
        ):
            if path is not None and not _is_job_summary(path):
                check_same_kind(path, kind, mark, flag)

    def finish(self, result: Result, *runs: Run) -> NoReturn:
        """Print the result, write its files, and exit with its verdict's code. The report describes `runs` in full."""
        from truelag.cli.results import print_gate_result

        def render_report() -> str:
            from truelag.analysis.report.page import render

            return render(runs, gate=result)[0]

        self.write(result, lambda: print_gate_result(result), render_report)

    def write(self, result: Result, print_result: Callable[[], None], render_report: Callable[[], str]) -> NoReturn:
        """Do as `finish` does, for a gate that has its own display and its own report."""
        from truelag.analysis.gates.result import EXIT_CODES
        from truelag.analysis.gates.summaries import as_junit, as_markdown
        from truelag.cli.terminal import print_json

        if self.as_json:
            print_json(result.to_json())
        else:
            print_result()
        if self.junit:
            replace_file(self.junit, as_junit(result))
        if self.markdown and _is_job_summary(self.markdown):
            with wrap_os_errors(self.markdown, "add to it", "Check the path."), self.markdown.open("ab") as file:
                file.write(as_markdown(result).encode())
        elif self.markdown:
            replace_file(self.markdown, as_markdown(result))
        if self.report:
            replace_file(self.report, render_report())
        raise typer.Exit(EXIT_CODES[result.verdict])


def _is_markdown_summary(start: bytes) -> bool:
    """Return whether a file's first line is a gate's heading. A user's notes may quote one further down."""
    from truelag.analysis.gates.result import SIDES
    from truelag.analysis.gates.summaries import MARKDOWN_MARK

    return start.partition(b"\n")[0].rstrip() in [f"{MARKDOWN_MARK}{gate}".encode() for gate in SIDES]


def _is_job_summary(path: Path) -> bool:
    """Return whether this is GitHub's job summary, to which all the commands of a step append."""
    return str(path) == os.environ.get("GITHUB_STEP_SUMMARY")
