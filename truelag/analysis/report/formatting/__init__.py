"""Format statistics as text, the same for the terminal and the report."""
