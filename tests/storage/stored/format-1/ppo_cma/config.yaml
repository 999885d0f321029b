steps: 240
seed: 0
device: cpu
threads: auto
engine: auto
init_from: null
tensorboard: false
env:
  id: stored_tasks:Slider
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
  critic_activation: null
  memory: 0
  shared: auto
  precision: auto
algo:
  name: ppo_cma
  horizon: 20
  lr: 0.01
  lr_width: 64
  gamma: auto
  gae_lambda: 0.85
  max_gradient_norm: 0.5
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
  minibatch: 256
  epochs: 3
  updates: null
  history: 2
  negatives: mirror
  critic_lambda: 0.95
  critic_loss: l2
  value_clip: null
  start_mean: null
  start_sd: null
  pretrain_steps: 0
checkpoint:
  path: ppo_cma
  every: 1
  keep: 99
eval:
  every: 100
  episodes: 3
  seed: 1000000
