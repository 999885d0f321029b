# @package _global_
# The usual Atari settings (Mnih et al., 2016).
network:
  shared: true
algo:
  lr: 7.0e-4
  lr_width: null
  entropy: 0.01
  value_weight: 0.25
