# @package _global_
network:
  activation: relu
  critic_hidden: [64, 64]
  spread_units: false
algo:
  name: sac
  lr: 1.5e-3
  lr_width: null
  max_gradient_norm: null
  # The bonuses are off, since each would be replayed as it was when its step was stored.
  novelty: 0
  goal_pull: 0
  # The gradient steps for each env step. More learn from fewer steps, and take longer. Raise it, up to
  # about 2, where the env is slow.
  updates_per_step: 0.5
  # The steps in one gradient step.
  minibatch: 128
  # How many of the latest steps are kept to learn from. `auto` is a million, or as many as fit in 2 GiB.
  replay_size: auto
  # The env steps before the first gradient step.
  warm_up: 500
  # The steps of real reward in a critic's target, before its own estimate takes over. `auto` is 5, and 3
  # for an action of 8 components or more.
  return_steps: auto
  # How many quantiles of the return each critic predicts.
  quantiles: 16
  # 0 takes the mean of the two critics, and 1 the lower. `auto` is 1 once an episode has terminated, and
  # 0 until then.
  pessimism: auto
  # How far the target critics move toward the critics in each gradient step.
  target_rate: 0.02
  # The entropy that the policy is held to, in nats for each component of an action between -1 and 1.
  # Higher values explore more.
  target_entropy: -0.5
  # The actor's learning rate, as a share of the critics'. Smaller steps average out the critics' noise.
  actor_rate: 0.3
  # Each gradient step shrinks the weights by this times the learning rate.
  weight_decay: 0.05
  # The standard deviation of the first action noise, before the tanh. `auto` is 0.8, or 0.25 with `demos`.
  start_sd: auto
