"""Watch a lab for weeks, checking one window at a time in bounded memory and disk space."""
