"""Spare the simulators the work that pays off only in a long run.

Run as `simulators.py SCRIPT ARGUMENT...`, this file runs a script with these settings.
"""

import atexit
import gc
import runpy
import sys
from pathlib import Path

GC_THRESHOLD = 100_000
"""New objects between garbage collections. With Python's default, those take a tenth of a simulator's start."""
OLD_XLA_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
"""Options for `jax.jit`, with which XLA compiles twice as fast."""


def compile_kernels_quickly():
    """Turn off Warp's optimiser and gradients. Processes share cached kernels only if their settings are the same."""
    import warp

    warp.config.optimization_level, warp.config.cpu_compiler_flags, warp.config.enable_backward = 0, "", False


def script_command(script, *arguments):
    """Return the command that runs a script through this file."""
    return [sys.executable, __file__, script, *arguments]


def _freeze_survivors(phase, info):
    """Spare later collections what a full one has kept. Isaac Lab asks for one each time an environment closes."""
    if (phase, info["generation"]) == ("stop", 2):
        gc.freeze()


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)
    gc.callbacks.append(_freeze_survivors)
    atexit.register(gc.freeze)  # or the interpreter would collect every module's objects as it exits
    compile_kernels_quickly()
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
