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
  name: ppo
  horizon: 20
  lr: 0.01
  lr_width: 64
  gamma: auto
  gae_lambda: 0.9
  max_gradient_norm: 0.5
  noise_correlation: 0.8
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
    max_sd:
      shape: linear
      final: 0.25
      power: 2.0
      share: 1.0
      steps: null
    min_sd:
      shape: linear
      final: 0.0
      power: 2.0
      share: 1.0
      steps: null
    entropy:
      shape: linear
      final: 0.0
      power: 2.0
      share: 1.0
      steps: null
  minibatch: auto
  epochs: 10
  estimates: 5
  sequence: 16
  clip: 0.2
  ratio: joint
  value_clip: null
  value_weight: 0.5
  entropy: 0.01
  variance: global
  start_sd: auto
  min_sd: 0.4
  max_sd: 0.8
checkpoint:
  path: /tmp/tmp4b_axrek/sweep/0
  every: 1
  keep: 99
eval:
  every: 100
  episodes: 3
  seed: 1000000
