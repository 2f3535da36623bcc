"""Build latency profiles from recorded streams, and export them."""
