"""The ways of stepping envs, each of which implements `protocol.EnvBatch`."""
