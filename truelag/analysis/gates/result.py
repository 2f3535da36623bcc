"""What every gate gives: a verdict, and a judgement for each figure behind it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from truelag.analysis.gates.metrics import COUNT, Metric
from truelag.analysis.stats.summary import Stats
from truelag.core.findings import Finding
from truelag.core.stream import Stream

PASS, FAIL, INCONCLUSIVE = "pass", "fail", "inconclusive"
EXIT_CODES = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}
SIDES = {"check": ("limit", "measured"), "compare": ("base", "new"), "drift": ("profile", "today")}

PRESENCE = Metric("samples", COUNT, lambda stream, _: float((~stream.lost).sum()))
"""What is judged of a stream that is missing or empty."""


class Judgement(NamedTuple):
    stream: str
    metric: Metric
    verdict: str
    before: float | None = None
    after: float | None = None
    message: str = ""
    needs: int | None = None  # what would decide it: samples in all, or for `compare` more runs a side


class Pair(NamedTuple):
    """What to draw for a stream."""

    before: Sequence[Stream]
    after: Sequence[Stream]


@dataclass(frozen=True, repr=False)
class Result:
    """`verdict` is "pass", "fail" or "inconclusive". Printing it gives the reasons, and `to_json()` every figure."""

    gate: str
    subject: str  # what was judged against what, in words
    judgements: Sequence[Judgement]
    pairs: dict[str, Pair]
    findings: Sequence[Finding] = ()
    advice: str = ""
    loops: dict[str, Stats] = field(default_factory=dict)  # those whose worst cycles are worth showing
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        verdicts = {one.verdict for one in self.judgements}
        return FAIL if FAIL in verdicts else PASS if verdicts == {PASS} else INCONCLUSIVE

    @property
    def headline(self) -> str:
        counts = Counter(one.verdict for one in self.judgements)
        words = {FAIL: "failed", INCONCLUSIVE: "inconclusive", PASS: "passed"}
        tally = ", ".join(f"{counts[verdict]} {word}" for verdict, word in words.items() if counts[verdict])
        return f"{self.verdict.upper()}: {self.subject} ({tally})."

    def rows(self) -> list[dict[str, str]]:
        before, after = SIDES[self.gate]
        return [
            {
                "stream": one.stream,
                "figure": one.metric.name,
                before: "" if one.before is None else one.metric.format(one.before),
                after: "" if one.after is None else one.metric.format(one.after),
                **({} if self.gate == "check" else {"change": _change(one)}),
                "verdict": one.verdict.upper() if one.verdict == FAIL else one.verdict,
            }
            for one in self.judgements
        ]

    def remarks(self) -> list[Finding]:
        """The judgements' messages, failures first and each once, and then the findings."""
        said: dict[tuple[str, str, str], list[str]] = {}
        for one in sorted(self.judgements, key=lambda one: (FAIL, INCONCLUSIVE, PASS).index(one.verdict)):
            if one.message:
                said.setdefault((one.stream, one.verdict, one.message), []).append(one.metric.name)
        own = [
            Finding(verdict, "info" if verdict == PASS else "warning", message, f"{stream} {', '.join(names)}")
            for (stream, verdict, message), names in said.items()
        ]
        return [*own, *self.findings]

    def to_json(self) -> dict[str, Any]:
        results = [
            {
                "stream": one.stream,
                "metric": one.metric.name,
                "verdict": one.verdict,
                **{f"{side}_{one.metric.unit}": value for side, value in zip(SIDES[self.gate], one[3:5])},
                "more_runs" if self.gate == "compare" else "samples_needed": one.needs,
                "message": one.message,
            }
            for one in self.judgements
        ]
        findings = [finding._asdict() for finding in self.findings]
        loops = {"loops": self.loops} if self.loops else {}
        return {"verdict": self.verdict, "results": results, **self.extra, **loops, "findings": findings}

    def __str__(self) -> str:
        from truelag.analysis.gates.summaries import as_text

        return as_text(self)

    def __repr__(self) -> str:
        return f"<{self.headline}>"


def _change(one: Judgement) -> str:
    if one.before is None or one.after is None or min(one.before, one.after) <= 0:
        return ""
    ratio = one.after / one.before
    return f"{ratio - 1:+.0%}" if ratio < 3 else f"× {ratio:,.1f}"
