# @package _global_
steps: 50_000
env:
  id: CartPole-v1
