"""Set up a command's process for importing numpy and analysing one recording."""

import gc
import os

_OBJECTS_PER_COLLECTION = 20_000
_REUSED_BYTES = 31 << 20  # glibc ignores any over 32 MiB


def tune_for_analysis() -> None:
    """Save the CPU time of numpy's idle threads and of most garbage collections. Call it before numpy is imported."""
    # BLAS threads spin for a moment on every core, and this host may be a robot.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # The imports make many objects and little garbage, and an analysis leaves no array in a reference cycle.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # glibc gives freed memory back to the kernel, and has it zeroed again for each block of an array, until it has seen
    # one this large freed. The bytes are never touched, so they cost nothing.
    bytes(_REUSED_BYTES)
