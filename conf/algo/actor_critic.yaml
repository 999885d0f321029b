# @package _global_
network:
  critic_activation: relu
algo:
  name: actor_critic
  horizon: 16
  lr: 3.0e-3
  gae_lambda: 0.8
  # Clipping would discount the rare steps that matter most, such as a crash.
  max_gradient_norm: null
  # With memory, the steps through which a gradient flows back.
  sequence: 16
  # The weight of the critic's loss. It matters only with `network.shared`.
  value_weight: 0.5
  # The weight of the entropy bonus, which keeps the policy trying other actions.
  entropy: 0.003
  # The standard deviation of the first action noise, where the action's bounds are -1 and 1.
  start_sd: 0.5
  # This is added to the schedules of all algorithms.
  schedule:
    entropy: {shape: linear, final: 0}
