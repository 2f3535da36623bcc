"""Judge clocks, from daemons' logs and from the delays of streams."""
