"""Define streams, runs, profiles and findings, with their files and units. Imports numpy at most."""
