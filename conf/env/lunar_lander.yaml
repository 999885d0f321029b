# @package _global_
steps: 1_000_000
env:
  id: LunarLander-v3
