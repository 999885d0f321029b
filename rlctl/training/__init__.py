"""Runs an algorithm on its envs, and saves it so that it can go on exactly."""
