"""Findings that name a cause. Each must be beyond chance on a merely bursty link, and large enough to matter."""
