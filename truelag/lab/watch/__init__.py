"""A lab for weeks: judged a window at a time, in bounded memory and disk."""
