# @package _global_
steps: 200_000
env:
  id: Acrobot-v1
