# @package _global_
# The usual Atari settings (Mnih et al., 2016).
network:
  shared: true
algo:
  horizon: 5
  lr: 7.0e-4
  gae_lambda: 1.0
  max_gradient_norm: 0.5
  entropy: 0.01
  value_weight: 0.25
