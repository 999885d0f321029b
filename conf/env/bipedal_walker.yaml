# @package _global_
steps: 2_000_000
env:
  id: BipedalWalker-v3
