"""Model the clients that ask a policy server for chunks of actions, for `ChunkLine`."""
