"""Encode and decode packet formats: bytes in, values out. Nothing here uses a socket or a clock."""
