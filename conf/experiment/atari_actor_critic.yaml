# @package _global_
# The actor-critic on separate, padded networks that see 80x80 frames.
defaults:
  - override /algo: actor_critic
  - override /network: atari
  - override /env: pong

steps: 10_000_000
env:
  atari_size: 80
network:
  same_padding: true
  shared: false
