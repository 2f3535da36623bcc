"""Packet formats: bytes in, values out. No sockets and no clocks."""
