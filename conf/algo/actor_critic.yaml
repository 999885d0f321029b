# @package _global_
network:
  critic_activation: relu
algo:
  name: actor_critic
  horizon: 16
  lr: 3.0e-3
  gae_lambda: 0.8
  max_gradient_norm: null # clipping would discount the rare steps that matter most, such as a crash
  sequence: 16 # with memory, the steps that a gradient flows through
  value_weight: 0.5 # the weight of the value loss, which matters only with network.shared
  entropy: 0.003 # the weight of the entropy bonus
  start_sd: 0.5 # the first sd of Gaussian actions, with their bounds scaled to -1 and 1
  schedule:
    entropy: {shape: linear, final: 0}
