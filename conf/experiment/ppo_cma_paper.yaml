# @package _global_
# The settings of PPO-CMA's authors. They used algo.horizon=2000 on Humanoid.
defaults:
  - override /algo: ppo_cma

steps: 1_000_000
env:
  id: Hopper-v5
  action_repeat: 2
network:
  hidden: [128, 128]
  activation: leaky_relu
algo:
  horizon: 500 # 8,000 transitions from 16 envs
  minibatch: 512
  updates: 100
  lr: 5.0e-4
  lr_width: null
  noise_correlation: 0
  novelty: 0
  goal_pull: 0
  gamma: 0.99
  gae_lambda: 0.95
  history: 9
  critic_lambda: 1
  critic_loss: l1
  max_gradient_norm: null
  schedule:
    lr: {shape: constant}
