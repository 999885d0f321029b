# @package _global_
steps: 100_000
env:
  id: Pendulum-v1
