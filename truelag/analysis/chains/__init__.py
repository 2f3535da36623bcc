"""What a chain's streams say: its stages, its waterfall, its tail and its trace."""
