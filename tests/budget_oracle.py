"""Judge a live recording against a budget with plain numpy.

A busy machine can make a healthy loop break its budget. A test therefore expects the verdict that the recorded delays
call for, and not always a pass.
"""

import sys

import numpy as np

import truelag
from truelag.core.units import parse_duration

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

QUANTILES = {"p50": 0.5, "p99": 0.99, "max": 1}


def keeps_budget(run_path, budget_path):
    """Return whether a run keeps every limit of a budget file. The limits may be p50, p99, max and min_rate.

    Fail if even a stream's best sample breaks a limit, since load does not explain that.
    """
    run, kept = truelag.load(run_path), []
    for name, limits in tomllib.loads(budget_path.read_text())["streams"].items():
        delays_s = run[name].delay_ns / 1e9
        for metric, limit in limits.items():
            if metric == "min_rate":
                value_s, limit_s = delays_s.mean(), 1 / float(limit.removesuffix("Hz"))
            else:
                value_s, limit_s = np.quantile(delays_s, QUANTILES[metric]), parse_duration(limit, metric) / 1e9
            assert delays_s.min() <= limit_s, f"no sample of {name} is within {limit}"
            kept.append(value_s <= limit_s)
    return all(kept)
