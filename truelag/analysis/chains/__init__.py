"""Analyse a chain's streams: its stages, its waterfall, its tail and its trace."""
