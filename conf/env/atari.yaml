# @package _global_
# Any ALE/... id gets these settings.
defaults:
  - optional /atari@_here_: ${algo}
  - _self_

steps: 10_000_000
env:
  id: ALE/Pong-v5
algo:
  gamma: 0.99
eval:
  episodes: 8
