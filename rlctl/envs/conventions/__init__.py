"""Presents the batched envs of other libraries as a `Simulator`, one file for each convention."""
