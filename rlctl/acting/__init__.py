"""Runs a model on envs, to collect rollouts and to evaluate."""
