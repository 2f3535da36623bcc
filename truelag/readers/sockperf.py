"""sockperf's --full-log. It numbers only the replies that came, so it shows no loss."""

from __future__ import annotations

import re

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.units import MISSING, SECOND, count_of
from truelag.readers.options import Options
from truelag.readers.tables import delimited
from truelag.readers.tables.values import read_times, words

_HEADER = re.compile(r"(?m)^(?:packet, *)?txTime")
_REMARK = re.compile(r"(?m)^(?:sockperf:|-{10}|test was performed).*")


def recognises(text: str) -> bool:
    return bool(re.search(r"(?m)^(sockperf: |test was performed using the following)", text[:4096]))


def read(text: str, path: str, options: Options) -> Run:
    if not (header := _HEADER.search(text)):
        raise TruelagError(f"{path}: sockperf's summary alone, without its packets. Run it with --full-log FILE.")
    grid = delimited.parse("\n" * text.count("\n", 0, header.start()) + _REMARK.sub("#", text[header.start() :]), path)
    titles = [words(grid.name(column))[:1] for column in range(grid.width)]
    if ["tx"] not in titles or ["rx"] not in titles:
        raise TruelagError(f"{path}: sockperf's log lacks txTime or rxTime. Give the file unedited.")
    sent, received = (read_times(grid, titles.index([end]), SECOND) for end in ("tx", "rx"))
    if np.any((sent == MISSING) | (received == MISSING)):
        place = grid.place(int(np.argmax((sent == MISSING) | (received == MISSING))))
        raise TruelagError(f"{path}, {place}: a time is missing. Mend or delete the line.")
    notes = list(grid.notes)
    if ["rtt"] not in titles:
        message = "These are whole round trips. What sockperf calls latency is half of one."
        notes.append(Finding("whole-round-trips", "info", message))
    if dropped := sum(map(int, re.findall(r"# dropped messages = (\d{1,18})", text))):
        message = f"sockperf counts {count_of(dropped, 'dropped message')}, and does not say which. No figure has them."
        notes.append(Finding("loss", "warning", message))
    size = re.search(r"--msg-size=(\d{1,9})", text[:4096])
    stream = Stream(
        "rtt",
        make_records(seq=np.arange(len(sent)), sent_ns=sent, delay_ns=received - sent),
        kind="round_trip",
        origin="imported",
        error_bound_s=0.0,
        size_bytes=int(size[1]) if size else None,
        blind_to=("lost", "duplicates", "reordered"),
        details={"format": "sockperf"},
        notes=tuple(notes),
    )
    return Run(path, [stream])
