"""Check streams, loops, links, labs and chains, and report findings.

A finding that names a cause must be statistically significant on a link that is merely bursty, and large enough to
matter.
"""
