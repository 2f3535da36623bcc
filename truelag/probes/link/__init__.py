"""Probe a link with STAMP over UDP, ICMP or NTP, and reflect STAMP, with the standard library alone."""
