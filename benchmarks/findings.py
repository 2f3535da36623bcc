"""Measure the false-alarm rate, the detection rate and the cost of each finding that names a cause."""

import sys
import time
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
from harness import Targets

from truelag.analysis.findings.directions import compare_directions
from truelag.analysis.findings.periodic import find_periodic_stalls
from truelag.analysis.findings.queueing import find_queueing
from truelag.analysis.findings.regimes import find_regime_changes
from truelag.analysis.findings.shared import find_shared_stalls

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from analysis.findings import links
from analysis.findings.trials import DETECTION, FALSE_ALARM, is_loss_burst_found, random_period_trial

NULL_TRIALS, DETECTION_TRIALS, CHEAP_TRIALS = 500, 100, 1000
FIRST_SEED = 10_000  # the tests use lower ones


def randoms(count, case=0):
    """Yield a seeded random generator for each trial."""
    return (np.random.default_rng([FIRST_SEED + seed, case]) for seed in range(count))


def false_alarms(targets):
    print(f"False alarms in {NULL_TRIALS} recordings\n{'':22}", *(f"{code:>15}" for code in FALSE_ALARM))
    rates = []
    for case, (name, draw) in enumerate(links.NULL_MODELS.items()):
        trials = FALSE_ALARM.values()
        rates.append([np.mean([bool(one(random, draw)) for random in randoms(NULL_TRIALS, case)]) for one in trials])
        print(f"{name:22}", *(f"{rate:15.1%}" for rate in rates[-1]), flush=True)
    for code, worst in zip(FALSE_ALARM, np.max(rates, axis=0)):
        targets.at_most(f"false alarms of {code} on its worst link", worst, 0.01)


def losses(targets):
    print(f"loss-burst in {CHEAP_TRIALS} recordings")
    worst = 0
    for count, share in ((20, 0.25), (300, 0.05), (3000, 0.002), (3000, 0.02), (3000, 0.1), (3000, 0.5)):
        worst = max(
            worst, rate := np.mean([is_loss_burst_found(random, count, share) for random in randoms(CHEAP_TRIALS)])
        )
        print(f"  {count} messages, {share:.1%} lost independently: {rate:.1%}")
    for share, burst in ((0.02, 4), (0.02, 1.6), (0.1, 1.6)):
        rate = np.mean([is_loss_burst_found(random, 3000, share, burst) for random in randoms(CHEAP_TRIALS)])
        print(f"  3000 messages, {share:.1%} lost in bursts of {burst}: {rate:.1%}")
    targets.at_most("false alarms of loss-burst", worst, 0.01)


def detections():
    print(f"Reported correctly, and wrongly, in {DETECTION_TRIALS} recordings")
    for code, cases in DETECTION.items():
        for name, trial in cases.items():
            verdicts = [trial(random) for random in randoms(DETECTION_TRIALS)]
            print(f"  {verdicts.count(True):4} {verdicts.count(False):3}  {code}: {name}", flush=True)
    print(f"  {CHEAP_TRIALS} random periods: {dict(Counter(map(random_period_trial, randoms(CHEAP_TRIALS))))}")


def costs(targets, count, limit_ms):
    """Time each finding on a link with power save, stalls and a regime change, which runs all of its code."""
    random = np.random.default_rng(FIRST_SEED)
    sent = links.send_times(random, count)
    back = links.healthy(random, sent)
    out = links.many_stalls(random, sent) + np.maximum(15 - sent % 102.4, 0) + 5 * (sent > sent[-1] / 2)
    idle, loaded = links.phase_streams(sent, back, back), links.phase_streams(sent, out, back)
    checks = {
        "periodic-stall": lambda: find_periodic_stalls(loaded["rtt"]),
        "regime-change": lambda: find_regime_changes(loaded["rtt"]),
        "asymmetry": lambda: compare_directions(loaded["forward"], loaded["back"]),
        "queueing": lambda: find_queueing(idle, loaded, "loaded"),
        "shared-stall": lambda: find_shared_stalls(
            dict.fromkeys(links.paired_hosts(2), loaded["rtt"]), links.paired_hosts(2)
        ),
    }
    for code, check in checks.items():
        seconds = min(timeit.repeat(lambda check=check: list(check()), timer=time.process_time, number=1, repeat=3))
        targets.at_most(f"ms of {code} for {count:,} messages", 1000 * seconds, limit_ms)


if __name__ == "__main__":
    print(__doc__)
    targets = Targets()
    false_alarms(targets)
    losses(targets)
    detections()
    costs(targets, 3000, 30)
    costs(targets, 1_000_000, 1000)
    targets.exit()
