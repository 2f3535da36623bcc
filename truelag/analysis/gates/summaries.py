"""A gate's result as plain text, Markdown and JUnit XML. Whatever a stream is called, its name stays text."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from xml.etree import ElementTree

from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, SIDES, Result
from truelag.analysis.report.formatting.streams import cycle_figures
from truelag.core.files import printable
from truelag.core.findings import Finding

MARKDOWN_MARK = "### truelag "
JUNIT_MARK = '<testsuites name="truelag"'

Rows = Sequence[dict[str, str]]


def as_text(result: Result) -> str:
    return "\n\n".join([printable(result.headline), *_blocks(result, printable, _aligned)])


def as_markdown(result: Result) -> str:
    blocks = _blocks(result, _escaped, _piped)
    return "\n\n".join([f"{MARKDOWN_MARK}{result.gate}", f"**{_escaped(result.headline)}**", *blocks]) + "\n\n"


def as_junit(result: Result) -> str:
    """A test case for each judgement. One that is inconclusive counts as skipped."""
    verdicts = [one.verdict for one in result.judgements]
    counts = {"tests": len(verdicts), "failures": verdicts.count(FAIL), "skipped": verdicts.count(INCONCLUSIVE)}
    totals = {key: str(count) for key, count in counts.items()}
    suites = ElementTree.Element("testsuites", {"name": "truelag", "tests": totals["tests"]})
    suite = ElementTree.SubElement(suites, "testsuite", {"name": f"truelag {result.gate}", "errors": "0", **totals})
    for one, row in zip(result.judgements, result.rows()):
        name = printable(f"{one.stream} {one.metric.name}")
        case = ElementTree.SubElement(suite, "testcase", classname=f"truelag.{result.gate}", name=name, time="0")
        figures = ", ".join(f"{side} {row[side]}" for side in SIDES[result.gate] if row[side])
        message = printable(". ".join(filter(None, (figures, one.message))))
        if one.verdict == FAIL:
            ElementTree.SubElement(case, "failure", message=message).text = as_text(result)
        elif one.verdict == INCONCLUSIVE:
            ElementTree.SubElement(case, "skipped", message=f"Inconclusive: {message}")
        else:
            ElementTree.SubElement(case, "system-out").text = message
    if result.findings:
        ElementTree.SubElement(suite, "system-err").text = _listed(result.findings, printable)
    ElementTree.indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suites, encoding="unicode")}\n'


def _blocks(result: Result, clean: Callable[[str], str], table: Callable[[list[list[str]]], str]) -> Iterator[str]:
    def laid_out(rows: Rows) -> str:
        return table([[clean(cell) for cell in cells] for cells in (rows[0], *(row.values() for row in rows))])

    yield laid_out(result.rows())
    if remarks := result.remarks():
        yield _listed(remarks, clean)
    for name, loop in result.loops.items():
        if cycles := cycle_figures(loop):
            yield clean(f"The worst cycles of {name}:")
            yield laid_out(cycles)
    if result.advice:
        yield clean(result.advice)


def _listed(remarks: Sequence[Finding], clean: Callable[[str], str]) -> str:
    return "\n".join("- " + clean(f"{one.stream}: {one.message}" if one.stream else one.message) for one in remarks)


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def _piped(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]|(?<=\w):(?=//)", r"\\\g<0>", printable(text))
