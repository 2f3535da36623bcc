"""Time `truelag chain` on a million messages through four stages at three rates, from its start to its JSON."""

import sys
import tempfile
import time
from pathlib import Path

from harness import Targets, truelag_json

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from chains import STAGES, program, robot, saved, source

COUNT = 1_000_000


def lossless_pipeline():
    sent = source(1, COUNT / 1000)
    late = sent.later(0.4 + (sent.ids * 7919 % 1000) / 5000)
    stages = zip(STAGES.split(","), (sent, late, late.later(0.2), late.later(0.3 + (late.ids % 97 == 0) * 0.4)))
    return [program(name, **{name: marks.with_ids(lambda ids: ids % 65_536)}) for name, marks in stages]


if __name__ == "__main__":
    targets = Targets()
    shapes = {
        "each reaches every stage, with 16-bit ids": lossless_pipeline,
        "1 kHz, to 50 Hz, to 1 kHz": lambda: robot(COUNT * 1.003 / 1000, stall_ms=12, loss=0.01, sensor_ms=1.003),
    }
    for title, make in shapes.items():
        with tempfile.TemporaryDirectory() as folder:
            runs = [saved(run, Path(folder, run.source)) for run in make()]
            began = time.monotonic()
            whole = truelag_json("chain", *runs, "--stages", STAGES)["streams"]["end_to_end"]
            print(f"{COUNT:,} messages, {title}: {whole['count']:,} reached the end")
            targets.at_most("seconds", time.monotonic() - began, 10)
    targets.exit()
