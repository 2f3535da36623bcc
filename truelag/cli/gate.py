"""What the three gates share: their files, their display and their exit codes."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple, NoReturn

import typer

from truelag.cli.options import REPORT_MARK, protect
from truelag.core.files import printable, replace_file, wrap_os_errors

if TYPE_CHECKING:
    from truelag.analysis.gates.result import Result
    from truelag.core.run import Run

Junit = Annotated[Path | None, typer.Option(metavar="FILE.xml", help="Write the verdicts as JUnit XML.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE.md", help="Write a summary in Markdown.")]
Report = Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report, with before and after.")]
Margin = Annotated[str, typer.Option(metavar="PERCENT", help="How much worse a figure may be, and still pass.")]


class Outputs(NamedTuple):
    junit: Path | None
    markdown: Path | None
    report: Path | None
    as_json: bool

    def checked(self) -> Outputs:
        """Refuse, before any work is done, to replace files that are not ours."""
        from truelag.analysis.gates.summaries import JUNIT_MARK, MARKDOWN_MARK

        kinds = {"junit": JUNIT_MARK, "markdown": MARKDOWN_MARK, "report": REPORT_MARK}
        for path, (kind, mark) in zip(self[:3], kinds.items()):
            if path is not None and not _is_job_summary(path):
                protect(path, "report" if kind == "report" else "summary", mark, f"--{kind}")
        return self

    def finish(self, result: Result, *shown: Run) -> NoReturn:
        """`shown` are the recordings that the report describes in full."""
        from truelag.analysis.gates.result import EXIT_CODES
        from truelag.analysis.gates.summaries import as_junit, as_markdown
        from truelag.cli.terminal import print_json

        if self.as_json:
            print_json(result.to_json())
        else:
            show_result(result)
        if self.junit:
            replace_file(self.junit, as_junit(result))
        if self.markdown and _is_job_summary(self.markdown):
            with wrap_os_errors(self.markdown, "add to it", "Check the path."), self.markdown.open("ab") as file:
                file.write(as_markdown(result).encode())
        elif self.markdown:
            replace_file(self.markdown, as_markdown(result))
        if self.report:
            from truelag.analysis.report.page import render

            replace_file(self.report, render(shown, gate=result)[0])
        raise typer.Exit(EXIT_CODES[result.verdict])


def _is_job_summary(path: Path) -> bool:
    """GitHub's, which all the commands of a step add to."""
    return str(path) == os.environ.get("GITHUB_STEP_SUMMARY")


def show_result(result: Result) -> None:
    from truelag.cli.terminal import print_findings, print_rows, print_worst_cycles

    print_rows(result.rows())
    print_worst_cycles(result.loops)
    if remarks := result.remarks():
        print_findings(remarks)
        print()
    print(*(printable(line) for line in (result.headline, result.advice) if line), sep="\n", flush=True)
