"""How soon `truelag --help` answers, beside a Python that does nothing."""

import statistics
import subprocess
import sys
import timeit

from harness import TRUELAG, Targets


def seconds(command):
    return statistics.median(
        timeit.repeat(lambda: subprocess.run(command, capture_output=True, check=True), number=1, repeat=15)
    )


if __name__ == "__main__":
    print(__doc__)
    ours, bare = seconds([*TRUELAG, "--help"]), seconds([sys.executable, "-c", "pass"])
    print(f"{ours:.3f} s, against {bare:.3f} s")
    targets = Targets()
    targets.at_most("seconds to --help", ours, 0.3)
    targets.exit()
