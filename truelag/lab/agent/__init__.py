"""A long-lived service that runs a station for a coordinator, over ZeroMQ with CURVE."""
