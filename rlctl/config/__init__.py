"""Composes settings with Hydra, and hands them on as plain data."""
