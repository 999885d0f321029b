"""The back end for a `Simulator`, which steps all its envs at once."""
