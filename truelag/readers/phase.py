"""Read phase data, as Stable32 and allantools take it: one column of a clock's offsets, evenly spaced in time."""

from __future__ import annotations

import re

from truelag.core.clock_log import OBSERVED, ClockLog, Sample
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.units import SECOND, format_duration
from truelag.readers.option_sets import CLOCK_LOG
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.timesync.daemons.common import NUMBER

OPTIONS = CLOCK_LOG.plus("period_ns", "unit_ns")

_VALUE = re.compile(NUMBER, re.IGNORECASE)
_RESULTS = re.compile(r"(?m)^# *Sigma Type:")


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text is phase data, or Stable32's results, which `read` refuses with advice.

    A bare column of numbers might be delays, so a comment must mention phase, unless --kind says it.
    """
    start = source.text[:4096]
    lines = [line.strip() for line in start.splitlines() if line.strip()]
    data = [line for line in lines if not line.startswith("#")]
    mentions_phase = any(re.match(r"#.*\bphase\b", line, re.IGNORECASE) for line in lines)
    is_one_column = bool(data) and bool(_VALUE.fullmatch(data[0])) and not (options.delay or options.events)
    return bool(_RESULTS.search(start)) or (is_one_column and (mentions_phase or options.is_phase_data))


def read(source: Source, options: Options) -> Run:
    """Return a run that has only a clock log.

    Samples are 1 s apart and in seconds, unless the options say otherwise.
    """
    text, path = source.text, source.name
    if _RESULTS.search(text[:4096]):
        raise TruelagError(f"{path}: a table of Stable32's results, not a recording. Give the phase data behind it.")
    log = ClockLog("phase data")
    period_ns, unit_s = options.period_ns or SECOND, (options.unit_ns or SECOND) / SECOND
    lines = [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
    samples = [
        Sample(index * period_ns, OBSERVED, float(line) * unit_s)
        for index, line in enumerate(lines)
        if _VALUE.fullmatch(line)
    ]
    log.track("phase").samples, log.skipped = samples, len(lines) - len(samples)
    if options.period_ns is None or options.unit_ns is None:
        message = (
            f"Read as a clock's offsets, {format_duration(period_ns / SECOND)} apart, in units of "
            f"{format_duration(unit_s)}. Say otherwise with --period and --unit. For delays, use `truelag stats`."
        )
        log.notes.append(Finding("phase-data", "info", message))
    return Run(path, [], clock_log=log)
