"""Find and query sync daemons, and parse their output.

Each parser has a `SIGNATURE` that recognises its format in a text, and a function `read(lines, log)`. Saved logs and
live replies go through the same code, which needs the standard library alone.
"""
