"""Read the results of ROS 2's rttest, as its pendulum demo writes them. All values are in nanoseconds."""

from __future__ import annotations

import re

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.run import Run
from truelag.core.units import MISSING
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables import delimited
from truelag.readers.tables.values import read_times
from truelag.readers.wakeups import lateness_stream

OPTIONS = TOOL_OUTPUT


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text has rttest's header."""
    return bool(re.search(r"(?im)^\W*iteration\W+timestamp\W+latency\W+minor_pagefaults", source.text[:4096]))


def read(source: Source, options: Options) -> Run:
    """Return the lateness of every iteration."""
    text, path = source.text, source.name
    table = delimited.parse(text, path)
    if table.width < 4:
        raise TruelagError(f"{path}: its rows lack some of rttest's columns. Give the file unedited.")
    planned, late = (read_times(table, column, 1) for column in (1, 2))
    if np.any(empty := (planned == MISSING) | (late == MISSING)):
        raise TruelagError(f"{path}, {table.place(int(empty.argmax()))}: a value is missing. Mend or delete the line.")
    return Run(path, [lateness_stream("lateness", late, planned, "rttest", notes=tuple(table.notes))])
