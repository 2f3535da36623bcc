"""cyclictest's output: every cycle (-v), a histogram (-h, -H), JSON, or its usual lines of totals."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.imported_histogram import ImportedHistogram
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import SECOND, US, count_of, format_duration
from truelag.readers.documents import only_value, shaped_as, whole_number
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables.table import left_out
from truelag.readers.wakeups import lateness_stream

OPTIONS = TOOL_OUTPUT.plus("unit_ns")

_CYCLE = re.compile(r"(?m)^ {0,8}(\d{1,4}): {0,8}(\d{1,10}): {0,8}(\d{1,9})(?: +\d+)? *\r?\n")
_VERBOSE = re.compile(r"(?m)^ +\d+: +\d+: *\d+")
_TOTALS = re.compile(
    r"T: *(\d{1,4}) \(.{1,60}I: *(\d{1,9}) C: *(\d{1,12}) Min: *(\d{1,9}) .{1,20}Avg: *(\d{1,9}) Max: *(\d{1,9})\s"
)
_TASK = re.compile(r"T: *(\d{1,4}) \( *([1-9]\d{0,9})\)")
_BIN = re.compile(r"(?m)^(\d{6,9})((?:[ \t]+\d{6,12})+)[ \t]*\r?$")
_FOOTER = re.compile(
    r"(?m)^# (Total|Min Latencies|Avg Latencies|Max Latencies|Histogram Overflows):((?: +\d{1,12})+)\s"
)
_JSON = re.compile(r'\s*\{.*"(?:resolution_in_ns|rt_test_version:?)"', re.DOTALL)
_MIN_IN_NS = 200  # no thread always wakes so many microseconds late
_MAX_ROWS = 1_000_000  # for all threads' histograms together
_MAX_THREADS = 1024

_Threads = dict[int, ImportedHistogram]


def sniff(source: Source, options: Options) -> bool:
    start = source.text[:8192]
    is_histogram = re.search(r"(?m)^# (Histogram|Min Latencies:)|\A00000\d \d{6}\b", start) and (
        _BIN.search(start) or _FOOTER.search(start)
    )
    return bool(is_histogram or _TOTALS.search(start) or _JSON.match(start) or _VERBOSE.search(start))


def read(source: Source, options: Options) -> Run:
    text, path = source.text, source.name
    if len(tasks := set(_TASK.findall(text))) > len(dict(tasks)):
        raise _several_runs(path)
    periods = {int(line[1]): int(line[2]) * US for line in _TOTALS.finditer(text)}
    if _JSON.match(text[:8192]):
        threads = _of_json(text, path)
    elif _CYCLE.search(text):
        return _of_cycles(text, path, options, periods)
    elif _BIN.search(text) or _FOOTER.search(text):
        threads = _of_histogram(text, path, options)
    else:
        totals = {int(line[1]): [int(part) for part in line.groups()[2:]] for line in _TOTALS.finditer(text)}
        unit = _unit([least for total, least, _, _ in totals.values() if total], path, options)
        threads = {at: _tally(total, low, mean, high, {}, unit) for at, (total, low, mean, high) in totals.items()}
    threads = {at: one for at, one in threads.items() if one.total}
    if not 0 < len(threads) <= _MAX_THREADS:
        raise TruelagError(f"{path}: cyclictest's output, but of {len(threads):,} threads that ran. Run it again.")
    for at, one in threads.items():
        if one.unbinned < 0 or not 0 <= one.min_ns <= one.max_ns or min(one.bins.values(), default=0) < 0:
            raise TruelagError(f"{path}: the figures of thread {at} contradict each other. Give the file unedited.")
    rows = _MAX_ROWS // len(threads)
    streams = [_unordered(f"thread{at}", one, rows, options.period_ns) for at, one in threads.items()]
    whole = ImportedHistogram.merge(list(threads.values()))
    return Run(path, [_unordered("all", whole, _MAX_ROWS, options.period_ns), *streams], notes=_lacks(whole))


def _several_runs(path: str) -> TruelagError:
    return TruelagError(f"{path}: holds several runs of cyclictest. Save each to a file of its own.")


def _unit(least: Iterable[int], path: str, options: Options) -> int:
    if options.unit_ns is None and (lowest := min(least, default=0)) >= _MIN_IN_NS:
        raise TruelagError(
            f"{path}: cyclictest's text states no unit, and its least value is {lowest:,}. If it ran with -N, say "
            "--unit ns. Otherwise say --unit us."
        )
    return options.unit_ns or US


def _tally(total: int, least: int, mean: float, greatest: int, bins: dict[int, int], unit: int) -> ImportedHistogram:
    limit = max(bins, default=-1) + 1
    if max(greatest, limit) * unit >= 2**62:
        raise TruelagError("--unit: cyclictest counts in us, or with -N in ns.")
    bins = {value * unit: count for value, count in bins.items() if count}
    return ImportedHistogram(total, least * unit, mean * unit, greatest * unit, bins, limit * unit)


def _of_json(text: str, path: str) -> _Threads:
    threads = {}
    with shaped_as("cyclictest", path):
        document = only_value(text, path)
        unit = 1 if document["resolution_in_ns"] else US
        for at, thread in document["thread"].items():
            bins = {
                whole_number(int(value)): whole_number(count) for value, count in thread.get("histogram", {}).items()
            }
            total, least, greatest = (whole_number(thread[key]) for key in ("cycles", "min", "max"))
            mean = whole_number(thread["avg"], 100) / 100
            threads[int(at)] = _tally(total, least, mean, greatest, bins, unit)
    return threads


def _of_histogram(text: str, path: str, options: Options) -> _Threads:
    """-H adds a column for all threads to the bins and to most of the footer, but not to its least values."""
    lines = _FOOTER.findall(text)
    footer = {key: [int(value) for value in values.split()] for key, values in lines}
    if len(lines) > len(footer):
        raise _several_runs(path)
    keys = ("Min Latencies", "Avg Latencies", "Max Latencies", "Histogram Overflows")
    rows = [(int(value), counts.split()) for value, counts in _BIN.findall(text)]
    count = len(footer.get(keys[0], ()))
    columns = (
        *(footer.get(key, []) for key in keys),
        *(counts for _, counts in rows),
        footer.get("Total", rows and rows[0][1]),
    )
    if not count or min(map(len, columns)) < count:
        raise TruelagError(
            f"{path}: cyclictest's histogram without its whole footer, so its worst cycles may be missing. Give all of "
            "its output, with the lines that begin with #."
        )
    unit, threads = _unit(footer[keys[0]], path, options), {}
    for at in range(count):
        least, mean, greatest, overflows = (footer[key][at] for key in keys)
        bins = {value: int(counts[at]) for value, counts in rows}
        binned = footer["Total"][at] if "Total" in footer else sum(bins.values())
        if binned != sum(bins.values()):  # rows were cut out
            bins = {}
        threads[at] = _tally(binned + overflows, least, mean, greatest, bins, unit)
    return threads


def _unordered(name: str, tally: ImportedHistogram, most_rows: int, period_ns: int | None) -> Stream:
    """Its records stand for it in plots and profiles: evenly spaced ranks, shuffled, with overflows at the most."""
    values, counts = np.array([*sorted(tally.bins.items()), (tally.max_ns, 0)]).T
    ranks = np.rint(np.linspace(tally.total, 1, min(tally.total, most_rows) if tally.bins else 1))
    late = np.random.default_rng(0).permutation(values[np.searchsorted(np.cumsum(counts[:-1], dtype=float), ranks)])
    planned = None if period_ns is None else np.arange(len(late)) * period_ns
    return lateness_stream(
        name, late, planned, "cyclictest", period_s=period_ns / SECOND if period_ns else None, histogram=tally
    )


def _lacks(tally: ImportedHistogram) -> list[Finding]:
    if not tally.bins:
        message = "The file holds no percentiles and no order: only the least, the mean and the greatest. Use -h or -v."
        notes = [Finding("no-percentiles", "warning", message)]
    else:
        message = "A histogram holds no order, so bursts and jitter are unknown. Percentiles are by nearest rank."
        notes = [Finding("no-order", "info", message)]
    if tally.bins and tally.unbinned:
        message = (
            f"{count_of(tally.unbinned, 'cycle')} overflowed the histogram, at {format_duration(tally.limit / SECOND)} "
            "or more. Percentiles among them are unknown, and plots and profiles put them at the greatest. Raise -h."
        )
        notes.append(Finding("no-percentiles", "warning", message))
    return notes


def _of_cycles(text: str, path: str, options: Options, periods: dict[int, int]) -> Run:
    """The intervals that -v prints at its start are each the next thread's, so only those of its totals are used."""
    threads: dict[int, list[int]] = defaultdict(list)
    following: dict[int, int] = {}
    unseen = 0
    for line in _CYCLE.finditer(text):
        at, cycle, value = map(int, line.groups())
        threads[at].append(value)
        unseen, following[at] = unseen + max(cycle - following.get(at, cycle), 0), cycle + 1
    if len(threads) > _MAX_THREADS:
        raise TruelagError(f"{path}: cyclictest's output, but of {len(threads):,} threads. Give the file unedited.")
    unit = min(_unit(map(min, threads.values()), path, options), SECOND)
    streams = []
    for at, values in sorted(threads.items()):
        period_ns = options.period_ns or periods.get(at)
        planned = np.arange(len(values)) * period_ns if period_ns else None
        period_s = period_ns / SECOND if period_ns else None
        streams.append(
            lateness_stream(f"thread{at}", np.array(values) * unit, planned, "cyclictest", period_s=period_s)
        )
    late = np.concatenate([stream.delay_ns for stream in streams])
    period_s = streams[0].period_s if len({stream.period_s for stream in streams}) == 1 else None
    planned = np.arange(len(late)) * round(period_s * SECOND) if period_s else None
    notes = [] if text.endswith("\n") else [left_out(text.count("\n") + 1, "is cut off")]
    if unseen:
        message = f"The numbers skip {count_of(unseen, 'cycle')}, which may have been the worst."
        notes.append(Finding("dropped-records", "warning", message))
    return Run(path, [lateness_stream("all", late, planned, "cyclictest", period_s=period_s), *streams], notes=notes)
