"""All that measures live."""
