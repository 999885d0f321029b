"""Bonuses that guide learning while the env's own reward is absent or rare."""
