# @package _global_
# The usual Atari settings (Schulman et al., 2017), but for the default rate and clip range:
# those learn Pong sooner than the usual algo.lr=2.5e-4 algo.lr_width=null algo.clip=0.1.
env:
  num_envs: 8
algo:
  horizon: 128
  epochs: 4
  gae_lambda: 0.95
  value_weight: 0.25
