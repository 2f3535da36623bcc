"""Record control loops: `Loop`, the shared memory that it writes, and the collectors that turn that into a run."""
