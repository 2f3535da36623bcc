"""Read cyclictest's output: every cycle (-v), a histogram (-h, -H), JSON, or its usual lines of totals."""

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
from truelag.readers.documents import expect_structure, parse_single_json, to_integer
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables.table import skipped_line_finding
from truelag.readers.wakeups import lateness_stream

OPTIONS = TOOL_OUTPUT.plus("unit_ns")

_CYCLE = re.compile(r"(?m)^ {0,8}(\d{1,4}): {0,8}(\d{1,10}): {0,8}(\d{1,9})(?: +\d+)?(?: *\r?\n|(?<=:[ \d]{8})\Z)")
_VERBOSE = re.compile(r"(?m)^ +\d+: +\d+: *\d+")
_TOTALS = re.compile(
    r"T: *(\d{1,4}) \(.{1,60}I: *(\d{1,9}) C: *(\d{1,12}) Min: *(\d{1,9}) .{1,20}Avg: *(\d{1,9}) Max: *(\d{1,9})\s"
)
_TASK = re.compile(r"T: *(\d{1,4}) \( *([1-9]\d{0,9})\)")
_BIN = re.compile(
    r'(?m)^"?(\d{6,9})((?:[ \t,;"]+\d{6,12})+)(?:[ \t,;"]+[^\d\n]*)?\r?$'
)  # a spreadsheet may have saved it
_FOOTER = re.compile(
    r"(?m)^# (Total|Min Latencies|Avg Latencies|Max Latencies|Histogram Overflows):((?: +\d{1,12})+)\s"
)
_JSON = re.compile(r'\s*\{.*"(?:resolution_in_ns|rt_test_version:?)"', re.DOTALL)
_MIN_VALUE_SUGGESTING_NS = 200  # no thread always wakes so many microseconds late
_MAX_ROWS = 1_000_000  # for all threads' histograms together
_MAX_THREADS = 1024

_Threads = dict[int, ImportedHistogram]


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text begins like any of cyclictest's outputs."""
    start = source.text[:8192]
    is_histogram = re.search(r"(?m)^# (Histogram|Min Latencies:)|\A00000\d \d{6}\b", start) and (
        _BIN.search(start) or _FOOTER.search(start)
    )
    return bool(is_histogram or _TOTALS.search(start) or _JSON.match(start) or _VERBOSE.search(start))


def read(source: Source, options: Options) -> Run:
    """Return the lateness of all threads together, and of each thread."""
    text, path = source.text, source.name
    if len(tasks := set(_TASK.findall(text))) > len(dict(tasks)):
        raise _several_runs_error(path)
    periods = {int(line[1]): int(line[2]) * US for line in _TOTALS.finditer(text)}
    notes = []
    if _JSON.match(text[:8192]):
        threads = _parse_json(text, path)
        if options.unit_ns is not None:
            message = "cyclictest's JSON states its own unit, so --unit was not applied."
            notes.append(Finding("unit-ignored", "warning", message))
    elif _CYCLE.search(text):
        return _read_cycles(text, path, options, periods)
    elif _BIN.search(text) or _FOOTER.search(text):
        threads = _parse_histogram(text, path, options)
    else:
        totals = {int(line[1]): [int(part) for part in line.groups()[2:]] for line in _TOTALS.finditer(text)}
        unit = _choose_unit([minimum for total, minimum, _, _ in totals.values() if total], path, options)
        threads = {
            thread_id: _make_histogram(total, low, mean, high, {}, unit)
            for thread_id, (total, low, mean, high) in totals.items()
        }
    threads = {thread_id: one for thread_id, one in threads.items() if one.total}
    if not 0 < len(threads) <= _MAX_THREADS:
        raise TruelagError(f"{path}: cyclictest's output, but of {len(threads):,} threads that ran. Run it again.")
    for thread_id, one in threads.items():
        if one.unbinned < 0 or not 0 <= one.min_ns <= one.max_ns or min(one.bins.values(), default=0) < 0:
            raise TruelagError(
                f"{path}: the statistics of thread {thread_id} contradict each other. Give the file unedited."
            )
    rows = _MAX_ROWS // len(threads)
    streams = [
        _histogram_stream(f"thread{thread_id}", one, rows, options.period_ns) for thread_id, one in threads.items()
    ]
    merged = ImportedHistogram.merge(list(threads.values()))
    return Run(
        path,
        [_histogram_stream("all", merged, _MAX_ROWS, options.period_ns), *streams],
        notes=[*notes, *_histogram_findings(merged)],
    )


def _several_runs_error(path: str) -> TruelagError:
    return TruelagError(f"{path}: holds several runs of cyclictest. Save each to a file of its own.")


def _choose_unit(minima: Iterable[int], path: str, options: Options) -> int:
    """Return the text's unit in nanoseconds: --unit, or else microseconds if the threads' minima allow that."""
    if options.unit_ns is None and (lowest := min(minima, default=0)) >= _MIN_VALUE_SUGGESTING_NS:
        raise TruelagError(
            f"{path}: cyclictest's text states no unit, and its least value is {lowest:,}. If it ran with -N, say "
            "--unit ns. Otherwise say --unit us."
        )
    return options.unit_ns or US


def _make_histogram(
    total: int, minimum: int, mean: float, maximum: int, bins: dict[int, int], unit: int
) -> ImportedHistogram:
    """Return a thread's histogram in nanoseconds, from statistics and bins in multiples of `unit` nanoseconds."""
    limit = max(bins, default=-1) + 1
    if max(maximum, limit) * unit >= 2**62:
        raise TruelagError("--unit: cyclictest counts in us, or with -N in ns.")
    bins = {value * unit: count for value, count in bins.items() if count}
    return ImportedHistogram(total, minimum * unit, mean * unit, maximum * unit, bins, limit * unit)


def _parse_json(text: str, path: str) -> _Threads:
    """Return each thread's histogram from the output of --json."""
    threads = {}
    with expect_structure("cyclictest", path):
        document = parse_single_json(text, path)
        unit = 1 if document["resolution_in_ns"] else US
        for thread_id, thread in document["thread"].items():
            bins = {to_integer(int(value)): to_integer(count) for value, count in thread.get("histogram", {}).items()}
            total, minimum, maximum = (to_integer(thread[key]) for key in ("cycles", "min", "max"))
            mean = to_integer(thread["avg"], 100) / 100
            threads[int(thread_id)] = _make_histogram(total, minimum, mean, maximum, bins, unit)
    return threads


def _parse_histogram(text: str, path: str, options: Options) -> _Threads:
    """Return each thread's histogram from the output of -h or -H.

    -H adds a column for all threads to the bins and to most of the footer, but not to its minima.
    """
    lines = _FOOTER.findall(text)
    footer = {key: [int(value) for value in values.split()] for key, values in lines}
    if len(lines) > len(footer):
        raise _several_runs_error(path)
    keys = ("Min Latencies", "Avg Latencies", "Max Latencies", "Histogram Overflows")
    rows = [(int(value), re.findall(r"\d+", counts)) for value, counts in _BIN.findall(text)]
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
    unit, threads = _choose_unit(footer[keys[0]], path, options), {}
    for thread_id in range(count):
        minimum, mean, maximum, overflows = (footer[key][thread_id] for key in keys)
        bins = {value: int(counts[thread_id]) for value, counts in rows}
        binned = footer["Total"][thread_id] if "Total" in footer else sum(bins.values())
        if binned != sum(bins.values()):  # rows were cut out
            bins = {}
        threads[thread_id] = _make_histogram(binned + overflows, minimum, mean, maximum, bins, unit)
    return threads


def _histogram_stream(name: str, histogram: ImportedHistogram, max_rows: int, period_ns: int | None) -> Stream:
    """Return a stream that stands for a histogram in plots and profiles.

    Its records are up to `max_rows` evenly spaced ranks, shuffled, with overflows placed at the maximum.
    """
    values, counts = np.array([*sorted(histogram.bins.items()), (histogram.max_ns, 0)], np.int64).T
    ranks = np.rint(np.linspace(histogram.total, 1, min(histogram.total, max_rows) if histogram.bins else 1))
    late = np.random.default_rng(0).permutation(values[np.searchsorted(np.cumsum(counts[:-1], dtype=float), ranks)])
    planned = None if period_ns is None else np.arange(len(late), dtype=np.int64) * period_ns
    return lateness_stream(
        name, late, planned, "cyclictest", period_s=period_ns / SECOND if period_ns else None, histogram=histogram
    )


def _histogram_findings(histogram: ImportedHistogram) -> list[Finding]:
    """Return the findings that say what a histogram cannot show."""
    if not histogram.bins:
        message = "The file holds no percentiles and no order: only the least, the mean and the greatest. Use -h or -v."
        notes = [Finding("no-percentiles", "warning", message)]
    else:
        message = "A histogram holds no order, so bursts and jitter are unknown. Percentiles are by nearest rank."
        notes = [Finding("no-order", "info", message)]
    if histogram.bins and histogram.unbinned:
        limit = format_duration(histogram.limit / SECOND)
        message = (
            f"{count_of(histogram.unbinned, 'cycle')} overflowed the histogram, at {limit} "
            "or more. Percentiles among them are unknown, and plots and profiles put them at the greatest. Raise -h."
        )
        notes.append(Finding("no-percentiles", "warning", message))
    return notes


def _read_cycles(text: str, path: str, options: Options, periods: dict[int, int]) -> Run:
    """Return the streams of the output of -v, which has a line for every cycle.

    The intervals that -v prints at its start each belong to the next thread, so only `periods`, from its totals, is
    used.
    """
    threads: dict[int, list[int]] = defaultdict(list)
    next_cycle: dict[int, int] = {}
    skipped = 0
    for line in _CYCLE.finditer(text):
        thread_id, cycle, value = map(int, line.groups())
        threads[thread_id].append(value)
        skipped, next_cycle[thread_id] = skipped + max(cycle - next_cycle.get(thread_id, cycle), 0), cycle + 1
    if len(threads) > _MAX_THREADS:
        raise TruelagError(f"{path}: cyclictest's output, but of {len(threads):,} threads. Give the file unedited.")
    unit = min(_choose_unit(map(min, threads.values()), path, options), SECOND)
    streams = []
    for thread_id, values in sorted(threads.items()):
        period_ns = options.period_ns or periods.get(thread_id)
        planned = np.arange(len(values), dtype=np.int64) * period_ns if period_ns else None
        period_s = period_ns / SECOND if period_ns else None
        streams.append(
            lateness_stream(
                f"thread{thread_id}", np.array(values, np.int64) * unit, planned, "cyclictest", period_s=period_s
            )
        )
    late = np.concatenate([stream.delay_ns for stream in streams])
    period_s = streams[0].period_s if len({stream.period_s for stream in streams}) == 1 else None
    planned = np.arange(len(late), dtype=np.int64) * round(period_s * SECOND) if period_s else None
    is_whole = text.endswith("\n") or _CYCLE.match(text, text.rfind("\n") + 1)
    notes = [] if is_whole else [skipped_line_finding(text.count("\n") + 1, "is cut off")]
    if skipped:
        message = f"The numbers skip {count_of(skipped, 'cycle')}, which may have been the worst."
        notes.append(Finding("dropped-records", "warning", message))
    return Run(path, [lateness_stream("all", late, planned, "cyclictest", period_s=period_s), *streams], notes=notes)
