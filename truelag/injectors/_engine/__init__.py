"""Implement DelayLine. Everything in this package is private.

One step passes through these modules in order:

    config                 checks the arguments, and converts delays to lags in steps
    trace_table            lays out a channel's recordings as lookup tables
    focus                  lists the positions shortly before stalls, for `focus=`
    trace_cursor           tracks each environment's position in those tables, from `random_draws`
    delay_lookup           reads the delay at that position, and applies the episode's scale and offset
    latest_buffer          holds the messages in flight, and returns the newest that has arrived
    interpolating_buffer   does the same for `interpolate=True`

`rules` says what the options mean, for these modules, for JAX and for `fused`, which runs the same steps in Warp.
`backends` hides the differences between numpy and torch, and `torch_ops` serves `torch.compile`.
"""
