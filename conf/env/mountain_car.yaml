# @package _global_
steps: 500_000
env:
  id: MountainCar-v0
