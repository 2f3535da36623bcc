"""What sync daemons print. Each module has a `SIGNATURE` that finds its format in a text, and `read(lines, log)`.

Saved logs and live answers go through the same code, which needs the standard library alone.
"""
