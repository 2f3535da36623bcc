"""Gates: `check`, `compare` and `drift`. Each judges figures of streams, and gives one `Result`."""
