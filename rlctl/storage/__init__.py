"""The run folder and its files: checkpoints, metrics, upgrades and trust."""
