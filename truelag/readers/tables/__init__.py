"""Read tables as people save them: delimited text, JSON Lines, Parquet and Excel workbooks."""
