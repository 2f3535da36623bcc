"""Define the result of every gate: a verdict, and a judgement for each metric behind it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

from truelag.analysis.gates.metrics import COUNT, Metric
from truelag.analysis.loops.summary import worst_cycle_rows
from truelag.analysis.stats.schema import LoopStats
from truelag.core.files import printable
from truelag.core.findings import Finding
from truelag.core.stream import Stream

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
NOT_JUDGED = "not judged"
EXIT_CODES = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}
SIDES = {
    "check": ("limit", "measured"),
    "compare": ("base", "new"),
    "drift": ("profile", "today"),
    "evaluate": ("no delay", "replay"),
}
_ORDER = (FAIL, INCONCLUSIVE, PASS, NOT_JUDGED)

PRESENCE = Metric("samples", COUNT, lambda stream, _: float((~stream.lost).sum()))
"""The metric under which a missing or empty stream is judged."""


class Judgement(NamedTuple):
    """Hold the verdict on one metric of one stream. `SIDES` says what `before` and `after` are in each gate."""

    stream: str
    metric: Metric
    verdict: str
    before: float | None = None
    after: float | None = None
    message: str = ""
    needs: int | None = None  # what would decide it: samples in all, or for `compare` more runs a side


class GateSettings(TypedDict, total=False):
    """Hold the keys that `compare` and `drift` add to a result's JSON."""

    margin: float | None
    margin_s: float | None
    shared_host: bool
    paired: bool
    base_runs: int
    new_runs: int
    more_runs: int | None
    base: list[str]
    new: list[str]
    update_command: str


class Pair(NamedTuple):
    """Hold the streams to plot for each side of a judgement."""

    before: Sequence[Stream]
    after: Sequence[Stream]


@dataclass(frozen=True, repr=False)
class Result:
    """Hold a gate's outcome. `verdict` is "pass", "fail" or "inconclusive".

    Printing it gives the reasons, and `to_json()` every metric.
    """

    gate: str
    subject: str  # what was judged against what, in words
    judgements: Sequence[Judgement]
    pairs: dict[str, Pair]
    findings: Sequence[Finding] = ()
    advice: str = ""
    loops: dict[str, LoopStats] = field(default_factory=dict)  # the loops that failed, whose worst cycles are shown
    extra: GateSettings = field(default_factory=GateSettings)
    unjudged: Sequence[Judgement] = ()  # metrics that are shown, and have no part in the verdict
    is_open: bool = False  # further runs could change the verdict

    @property
    def verdict(self) -> str:
        """Return "fail" if any metric failed, "pass" if all passed, and else "inconclusive"."""
        verdicts = {one.verdict for one in self.judgements}
        return FAIL if FAIL in verdicts else PASS if verdicts == {PASS} else INCONCLUSIVE

    @property
    def headline(self) -> str:
        """Return one sentence with the verdict and the number of judgements of each kind."""
        counts = Counter(one.verdict for one in self.listed)
        words = {FAIL: "failed", INCONCLUSIVE: "inconclusive", PASS: "passed", NOT_JUDGED: NOT_JUDGED}
        totals = ", ".join(f"{counts[verdict]} {word}" for verdict, word in words.items() if counts[verdict])
        return f"{self.verdict.upper()}: {self.subject} ({totals})."

    @property
    def listed(self) -> list[Judgement]:
        """Return the judgements and the metrics that were not judged: failures first, and else in their own order."""
        return sorted([*self.judgements, *self.unjudged], key=lambda one: _ORDER.index(one.verdict))

    def rows(self) -> list[dict[str, str]]:
        """Return a row of formatted cells for each of `listed`, by column title."""
        before, after = SIDES[self.gate]
        return [
            {
                "stream": one.stream,
                "metric": one.metric.name,
                before: "" if one.before is None else one.metric.format(one.before),
                after: "" if one.after is None else one.metric.format(one.after),
                **({} if self.gate == "check" else {"change": _change(one)}),
                "verdict": one.verdict.upper() if one.verdict == FAIL else one.verdict,
            }
            for one in self.listed
        ]

    def remarks(self) -> list[Finding]:
        """Return the judgements' messages, failures first and each once, and then the findings."""
        metrics_by_remark: dict[tuple[str, str, str], list[str]] = {}
        is_settled = self.gate == "compare" and self.verdict == FAIL  # so that no further runs are needed
        for one in self.listed:
            if one.message and not (is_settled and one.needs):
                metrics_by_remark.setdefault((one.stream, one.verdict, one.message), []).append(one.metric.name)
        remarks = [
            Finding(verdict, "warning" if verdict in _ORDER[:2] else "info", message, f"{stream} {', '.join(names)}")
            for (stream, verdict, message), names in metrics_by_remark.items()
        ]
        return [*remarks, *self.findings]

    def to_json(self) -> dict[str, object]:
        """Return what the gate prints with --json."""
        results = [self._entry(one) for one in self.judgements]
        unjudged = {"not_judged": [self._entry(one) for one in self.unjudged]} if self.gate == "compare" else {}
        findings = [finding.to_json() for finding in self.findings]
        loops = {"loops": self.loops} if self.loops else {}
        return {"verdict": self.verdict, "results": results, **unjudged, **self.extra, **loops, "findings": findings}

    def _entry(self, one: Judgement) -> dict[str, object]:
        return {
            "stream": one.stream,
            "metric": one.metric.name,
            "verdict": one.verdict,
            **{f"{side}_{one.metric.unit}": value for side, value in zip(SIDES[self.gate], (one.before, one.after))},
            "more_runs" if self.gate == "compare" else "samples_needed": one.needs,
            "message": one.message,
        }

    def paragraphs(self, escape: Callable[[str], str], lay_out: Callable[[list[list[str]]], str]) -> Iterator[str]:
        """Yield the text under the headline, given a format's way to escape text and to lay out a table's cells."""
        if self.advice:
            yield escape(self.advice)
        yield lay_out(table_cells(self.rows(), escape))
        if remarks := self.remarks():
            yield bullet_list(remarks, escape)
        for name, loop in self.loops.items():
            if cycles := worst_cycle_rows(loop):
                yield escape(f"The worst cycles of {name}:")
                yield lay_out(table_cells(cycles, escape))

    def __str__(self) -> str:
        return "\n\n".join([printable(self.headline), *self.paragraphs(printable, _aligned_table)])

    def __repr__(self) -> str:
        return f"<{self.headline}>"


def table_cells(rows: Sequence[Mapping[str, str]], escape: Callable[[str], str]) -> list[list[str]]:
    """Return a table's escaped cells, with the columns' titles as the first row."""
    return [[escape(cell) for cell in cells] for cells in (rows[0], *(row.values() for row in rows))]


def bullet_list(remarks: Sequence[Finding], escape: Callable[[str], str]) -> str:
    """Return a line for each remark, as plain text and Markdown both write a list."""
    return "\n".join("- " + escape(f"{one.stream}: {one.message}" if one.stream else one.message) for one in remarks)


def _aligned_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows)


def _change(one: Judgement) -> str:
    """Format the change from `before` to `after` as a percentage, or as a factor if it is large."""
    if one.before is None or one.after is None or min(one.before, one.after) <= 0:
        return ""
    ratio = one.after / one.before
    return f"{ratio - 1:+.0%}" if ratio < 3 else f"× {ratio:,.1f}"
