# @package _global_
# Any ALE/... id gets these settings.
defaults:
  - _self_
  - override /atari: ${algo}

steps: 10_000_000
env:
  id: ALE/Pong-v5
algo:
  gamma: 0.99
eval:
  episodes: 8
