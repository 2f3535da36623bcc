"""Set up a command's process for importing numpy and analysing one recording."""

import gc
import os

_OBJECTS_PER_COLLECTION = 20_000


def tune_for_analysis() -> None:
    """Save the CPU time of numpy's idle threads and of most garbage collections. Call it before numpy is imported."""
    # BLAS threads spin for a moment on every core, and this host may be a robot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The imports make many objects and little garbage, and an analysis leaves no array in a reference cycle.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
