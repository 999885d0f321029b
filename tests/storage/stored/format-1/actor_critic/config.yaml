steps: 240
seed: 0
device: cpu
threads: auto
engine: auto
init_from: null
tensorboard: false
env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  num_envs: 2
  workers: 0
  backend: gymnasium
  rebuild: auto
  max_steps: null
  stack: null
  action_repeat: null
  drop: []
  streams: {}
  heuristic: null
  heuristic_chance: 0.2
  atari_size: 84
  atari_threads: true
network:
  encoder: auto
  encoders: {}
  layout: auto
  same_padding: false
  hidden:
  - 8
  critic_hidden: null
  activation: tanh
  critic_activation: relu
  memory: 0
  shared: auto
  precision: auto
algo:
  name: actor_critic
  horizon: 20
  lr: 0.01
  lr_width: 64
  gamma: auto
  gae_lambda: 0.8
  max_gradient_norm: null
  noise_correlation: 0.9
  schedule:
    lr:
      shape: linear
      final: 0.02
      power: 2.0
      share: 1.0
      steps: null
    noise_correlation:
      shape: cosine
      final: 0.0
      power: 2.0
      share: 0.4
      steps: 40000
    entropy:
      shape: linear
      final: 0.0
      power: 2.0
      share: 1.0
      steps: null
  sequence: 16
  value_weight: 0.5
  entropy: 0.003
  start_sd: 0.5
checkpoint:
  path: actor_critic
  every: 1
  keep: 99
eval:
  every: 100
  episodes: 3
  seed: 1000000
