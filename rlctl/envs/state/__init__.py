"""Finds, saves and restores the state that an env keeps in its Python objects."""
