"""Implement `fused=True` with NVIDIA Warp: two kernel launches for a step, and one for a reset.

    tracing        turns the shared rules into C
    traced_rules   applies that to an environment's episode and to the lag of its next message
    rows           copies and blends the numbers of a message
    kernels        does the buffers' work on the state arrays of the tensor engine, so their checkpoints are the same
    launcher       binds a line's tensors to the kernels, and launches them

Warp reads annotations when a module is imported, so the modules with Warp's code do not postpone them.
"""
