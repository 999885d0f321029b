# @package _global_
# The usual Atari settings (Schulman et al., 2017).
env:
  num_envs: 8
algo:
  lr: 2.5e-4
  epochs: 4
  clip: 0.1
