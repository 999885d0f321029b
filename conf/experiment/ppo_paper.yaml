# @package _global_
# PPO as published (Schulman et al., 2017), with Stable-Baselines3's defaults and none of rlctl's
# rules. For MuJoCo, the authors' code and RL Zoo also standardise observations and returns: add
# network.normalise_observations=true network.normalise_values=true
defaults:
  - override /algo: ppo

env:
  num_envs: 1
  stagger: false
network:
  normalise_observations: false
  normalise_values: false
  spread_units: false
algo:
  horizon: 2048
  minibatch: 64
  epochs: 10
  estimates: 1
  lr: 3.0e-4
  lr_width: null
  gamma: 0.99
  gae_lambda: 0.95
  entropy: 0
  max_gradient_norm: 0.5
  actor_rate: 1
  weight_decay: 0
  reference_pull: 0
  uniform_pull: 0
  start_sd: 1
  min_sd: 0
  max_sd: null
  noise_correlation: 0
  clip_outliers: false
  novelty: 0
  goal_pull: 0
  schedule:
    lr: {shape: constant}
    entropy: {shape: constant}
