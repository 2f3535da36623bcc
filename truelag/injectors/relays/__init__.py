"""Give live traffic a profile's delays and losses."""
