"""Turn runs into answers: statistics, findings, profiles, gates and the report."""
