"""How often each finding that names a cause is raised on innocent links, how often it is right, and what it costs."""

import sys
import time
import timeit
from collections import Counter
from pathlib import Path

import numpy as np
from harness import Targets

from truelag.analysis.findings.directions import one_direction_worse
from truelag.analysis.findings.periodic import periodic_stall
from truelag.analysis.findings.queueing import queueing
from truelag.analysis.findings.regimes import regime_change
from truelag.analysis.findings.shared import shared_stalls

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from analysis.findings import links
from analysis.findings.trials import DETECTION, FALSE_ALARM, any_rhythm, loss_burst

INNOCENT_TRIALS, GUILTY_TRIALS, CHEAP_TRIALS = 500, 100, 1000
FIRST_SEED = 10_000  # the tests use lower ones


def randoms(count, case=0):
    return (np.random.default_rng([FIRST_SEED + seed, case]) for seed in range(count))


def false_alarms(targets):
    print(f"False alarms in {INNOCENT_TRIALS} recordings\n{'':22}", *(f"{code:>15}" for code in FALSE_ALARM))
    rates = []
    for case, (name, draw) in enumerate(links.INNOCENT.items()):
        trials = FALSE_ALARM.values()
        rates.append(
            [np.mean([bool(one(random, draw)) for random in randoms(INNOCENT_TRIALS, case)]) for one in trials]
        )
        print(f"{name:22}", *(f"{rate:15.1%}" for rate in rates[-1]), flush=True)
    for code, worst in zip(FALSE_ALARM, np.max(rates, axis=0)):
        targets.at_most(f"false alarms of {code} on its worst link", worst, 0.01)


def losses(targets):
    print(f"loss-burst in {CHEAP_TRIALS} recordings")
    worst = 0
    for count, share in ((20, 0.25), (300, 0.05), (3000, 0.002), (3000, 0.02), (3000, 0.1), (3000, 0.5)):
        worst = max(worst, rate := np.mean([loss_burst(random, count, share) for random in randoms(CHEAP_TRIALS)]))
        print(f"  {count} messages, {share:.1%} lost independently: {rate:.1%}")
    for share, burst in ((0.02, 4), (0.02, 1.6), (0.1, 1.6)):
        rate = np.mean([loss_burst(random, 3000, share, burst) for random in randoms(CHEAP_TRIALS)])
        print(f"  3000 messages, {share:.1%} lost in bursts of {burst}: {rate:.1%}")
    targets.at_most("false alarms of loss-burst", worst, 0.01)


def detections():
    print(f"Found and told rightly, and told wrongly, in {GUILTY_TRIALS} recordings")
    for code, cases in DETECTION.items():
        for name, trial in cases.items():
            verdicts = [trial(random) for random in randoms(GUILTY_TRIALS)]
            print(f"  {verdicts.count(True):4} {verdicts.count(False):3}  {code}: {name}", flush=True)
    print(f"  {CHEAP_TRIALS} random rhythms: {dict(Counter(map(any_rhythm, randoms(CHEAP_TRIALS))))}")


def costs(targets, count, limit_ms):
    """On a link with power save, stalls and a change, which takes each finding to its end."""
    random = np.random.default_rng(FIRST_SEED)
    sent = links.times(random, count)
    back = links.healthy(random, sent)
    out = links.many_stalls(random, sent) + np.maximum(15 - sent % 102.4, 0) + 5 * (sent > sent[-1] / 2)
    idle, loaded = links.phase_of(sent, back, back), links.phase_of(sent, out, back)
    checks = {
        "periodic-stall": lambda: periodic_stall(loaded["rtt"], {}),
        "regime-change": lambda: regime_change(loaded["rtt"], {}),
        "asymmetry": lambda: one_direction_worse(loaded["forward"], loaded["back"]),
        "queueing": lambda: queueing(idle, loaded, "loaded"),
        "shared-stall": lambda: shared_stalls(dict.fromkeys(links.star(2), loaded["rtt"]), links.star(2)),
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
