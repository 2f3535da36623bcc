"""Gate on timing with `check`, `compare` and `drift`. Each judges metrics of streams, and returns one `Result`."""
