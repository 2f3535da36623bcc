"""Export a distribution table for Linux's netem, and the `tc` command that loads it.

netem draws an int16 from the table, and delays by mu + sigma · entry / 8192. With the mean and the standard deviation
for these, as iproute2's maketable has it, the tail is cut off at four deviations. Here they span all the delays.
"""

from __future__ import annotations

import math
import re
import shlex

import numpy as np

from truelag.analysis.profiling.export.form import Exported, Request
from truelag.core.errors import TruelagError
from truelag.core.stream import true_runs
from truelag.core.units import MISSING, format_duration

_ENTRIES, _SCALE, _LARGEST = 16_000, 8192, 32_767  # what fits in tc's message; one sigma; an int16
_MAX_SIGMA_US = (2**31 - 1) // 1000
_QUEUED_PER_S = 20_000  # netem drops what its limit has no room for


def netem(request: Request) -> Exported:
    """Return the table, with the `tc` command as its usage."""
    path = request.file()
    if path.suffix != ".dist" or not re.fullmatch(r"\w[\w.-]*", path.stem, re.ASCII):
        raise TruelagError(f"{path}: tc finds a table by a plain name and the ending .dist. Name it like lab.dist.")
    delays_us = request.quantiles(np.linspace(0, 1, _ENTRIES)) * 1e6
    mu = max(round((delays_us[0] + delays_us[-1]) / 2), 1)
    sigma = max(math.ceil(np.abs(delays_us - mu).max() * _SCALE / _LARGEST), 1)
    if sigma > _MAX_SIGMA_US:
        raise TruelagError(
            f"Channel {request.channel.name!r} has delays of up to {format_duration(delays_us[-1] / 1e6)}, and netem's "
            "table spans 17 s at most. Use `truelag emulate`."
        )
    rows = np.rint((delays_us - mu) * _SCALE / sigma).astype(int).reshape(-1, 8)
    lines = [f"# Exported by truelag, for: delay {mu}us {sigma}us", *(" ".join(map(str, row)) for row in rows)]
    limit, loss = max(math.ceil(delays_us[-1] / 1e6 * _QUEUED_PER_S), 1000), _loss(request)
    command = (
        f"sudo env {shlex.quote(f'TC_LIB_DIR={path.parent.resolve()}')} tc qdisc replace dev DEVICE root netem "
        f"limit {limit} delay {mu}us {sigma}us distribution {path.stem}{loss}"
    )
    loses = [
        "The order. Each packet draws its own delay, so a late one is overtaken where the link held them all up.",
        *request.stalls_lost(),
        *(["The timing of losses. Their share and mean burst hold at the recording's own rate."] if loss else []),
        f"Delays are kept to {format_duration(sigma / _SCALE / 1e6)}, and chances to 1 in {_ENTRIES:,}.",
    ]
    return Exported("\n".join(lines) + "\n", loses, command, {"mu_s": mu / 1e6, "sigma_s": sigma / 1e6})


def _loss(request: Request) -> str:
    """Return netem's arguments for Gilbert's loss model: the probabilities that a burst begins, and that it ends."""
    lost = request.samples()[1] == MISSING
    bursts, count = len(true_runs(lost)[0]), int(lost.sum())
    if not count:
        return ""
    begins, ends = min(bursts / (len(lost) - count), 1), bursts / count
    return " loss gemodel " + " ".join(
        f"{np.format_float_positional(100 * one, 6, trim='-')}%" for one in (begins, ends)
    )
