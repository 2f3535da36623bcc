"""Run a station for a coordinator as a long-lived service, over ZeroMQ with CURVE."""
