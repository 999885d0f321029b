"""Hydra in, plain data out."""
