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
  novelty: 0 # in replay the bonuses go stale, and did more harm than good
  goal_pull: 0
  updates_per_step: 0.5 # gradient steps for each env step; raise it, up to about 2, where the env is slow
  minibatch: 128 # transitions in one gradient step
  replay_size: auto # the steps that are kept; auto is a million, or as many as fit in 2 GiB
  warm_up: 500 # steps before the first gradient step
  return_steps: auto # the steps of reward in a critic's target, before it bootstraps; auto is 5, and 3 from 8 action components
  quantiles: 16 # of the return, that each critic predicts
  pessimism: auto # 0 takes the mean of the two critics, and 1 the lower; auto is 1 once an episode has terminated, and else 0
  target_rate: 0.02 # how far the target critics move toward the critics in a gradient step
  target_entropy: -0.5 # in nats for each component of the action, with its bounds scaled to -1 and 1
  actor_rate: 0.3 # the size of the actor's steps, as a share of the critics'; smaller ones average out the critics' noise
  weight_decay: 0.05 # each step shrinks the weights by this times the learning rate
  start_sd: auto # the first sd, before the tanh; auto is 0.8, or 0.25 with demos
