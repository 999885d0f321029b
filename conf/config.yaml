# Every setting, with its default. Change one on the command line as key=value.
# An algorithm's own settings are in algo/.
defaults:
  - _self_
  - algo: ppo
  - network: auto
  - optional atari: null # an algorithm's Atari settings, which env/atari.yaml turns on
  - env: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

steps: auto # transitions over all envs and agents, rounded up to a whole iteration; auto is 2,000 for each, and at least 100,000, or 500,000 in a board or card game
seed: 0 # of the weights, the action noise and the envs' episodes
device: auto # cpu, cuda or cuda:N; auto takes a GPU for convolutions, large minibatches or an env that is on one
threads: auto # torch's threads; auto is all cores for large networks or minibatches, and else 1
engine: auto # eager is plain torch, slower and easier to debug; check runs both, and stops where they disagree
init_from: null # a run or checkpoint whose weights and normalisers start this run
demos: null # a file from eval --record, or minari:DATASET, to imitate before learning from reward
tensorboard: false # also log to the run's tensorboard/ folder
wandb: false # also log to Weights & Biases, which its WANDB_ variables set up
mlflow: false # also log to MLflow, which its MLFLOW_ variables set up

stop: # ends the run as finished, before its steps are done
  score: null # when an evaluation reaches this, by eval.metric
  minutes: null # within this time; schedules then follow the clock, and steps=auto sets no limit

env:
  id: CartPole-v1 # a Gymnasium id, module:Id-v0, file.py:Name or module:Name; env=ID is short for this
  kwargs: {} # the env's constructor arguments, as in env.kwargs.gravity=5
  folder: null # the working folder of the env's code, also in eval and resume; null is the present one
  wrappers: [] # innermost first, as in [TimeAwareObservation, {_target_: 'my.py:Noise', sd: 0.1}]
  num_envs: 16 # envs that are stepped together; a batched env is given this if it has such a parameter
  workers: auto # processes that step envs beside the trainer; auto starts those that pay and can change no result
  backend: gymnasium # vector is a Gymnasium id's own vector env, and envpool any EnvPool id; neither resumes exactly
  stagger: auto # cut first episodes short, so that time limits do not come at once; auto does so where it can
  rebuild: auto # make a new env object for each episode; auto does so for the Box2D envs whose episodes otherwise do not repeat
  max_steps: null # a time limit, in place of the registered one
  stack: null # observations seen at once; null is 1, or 4 on Atari
  action_repeat: null # env steps for each action; null is 1, or 4 on Atari
  drop: [] # observation entries to leave out, as in [camera, arm.force]
  streams: {} # info entries that count as reward, as in env.streams.bonus={weight: 0.5, gamma: 0.9}
  policies: auto # each policy's agents, as in env.policies.red=[red_0,red_1]; auto gives agents with the same spaces one policy
  competitive: auto # whether the agents play against each other, so that the score is a rating; auto judges by random games
  heuristic: null # file.py:function, from an observation to an action
  heuristic_chance: 0.2 # the share of training episodes that the heuristic plays
  atari_size: 84 # the side of an Atari frame, in pixels
  atari_threads: true # ALE's threaded env; false is slower, and resumes exactly

network:
  # For images: auto, mlp, atari, simple_cnn, resnet or board. For tables of entities: attention. network=NAME sets it.
  # Your own module, as file.py:function, reads the images or, where there are none, the whole observation.
  encoder: auto
  encoders: {} # the same for single entries, as in network.encoders.wrist=resnet
  layout: auto # of images: hwc or chw; auto takes the shorter end for the channels
  same_padding: false # pad the atari and simple_cnn encoders as TensorFlow's SAME does
  hidden: auto # dense layers after the encoders, as in [256, 256]; docs/networks.md has the auto rule
  critic_hidden: null # the critic's, if they differ
  activation: tanh # of those layers: tanh, relu, leaky_relu, silu, elu or gelu
  critic_activation: null # the critic's, if it differs
  memory: 0 # LSTM units
  shared: auto # one body for actor and critic; auto shares convolutions under PPO
  critic_only: auto # observation entries that the actor never sees; auto takes those named critic or privileged_state
  central_critic: false # the critic also sees a PettingZoo env's state()
  normalise_observations: true # by running statistics; false takes them as they are, and uint8 images over 255
  normalise_values: true # the critic predicts standardised returns; false is in raw reward
  spread_units: true # a first layer that widens its inputs starts with larger weights and random biases
  precision: auto # of convolutions in training: float32 or bfloat16; auto is bfloat16 where it is fast

algo:
  # Steps of each agent in one iteration, or moves in a turn-based game. auto makes 2,048 over all envs and
  # agents, and more for an action of over 6 continuous components. docs/algorithms.md has all the rules.
  horizon: auto
  lr: auto # the learning rate at the start; auto is 1e-3, or 2e-3 for PPO in a board or card game
  lr_width: 64 # a layer with more inputs has its rate scaled by sqrt(this / inputs); null for one rate
  # The discount. auto is 0.99, 0.993 with continuous actions, and 0.995 for the actor-critic and SAC. From 7
  # components it falls, to 0.987 at 16 or SAC's 0.99. Under a shorter time limit it is 1 - 1/limit, down to 0.9.
  gamma: auto
  gae_lambda: auto # GAE's λ: 0 gives one-step advantages, and 1 Monte-Carlo ones; auto is 0.9, or 0.7 for PPO in such a game
  max_gradient_norm: 0.5 # for each network; null for no clipping
  noise_correlation: 0.9 # between successive steps' Gaussian noise; it is raised to the power of the action's components
  clip_outliers: true # learn from a stray reward, over 10,000 times any other, as 100 times that
  novelty: 0.01 # the weight of a bonus for observations that are new to their episode, while reward is rare
  goal_pull: 0.03 # the weight of a bonus for coming near where a rare reward was paid
  # A schedule multiplies a rate, clip range or loss weight, as in algo.schedule.clip.shape=cosine.
  #   shape: constant, linear (the default), polynomial or cosine
  #   final: the multiple that it ends at (0)
  #   power: the polynomial's (2)
  #   share: how much of the run it takes (1)
  #   steps: the most steps that it takes (no limit)
  schedule:
    lr: {shape: linear, final: 0.02}
    noise_correlation: {shape: cosine, share: 0.4, steps: 40_000}
    novelty: {shape: linear, final: 0}
    goal_pull: {shape: linear, final: 0}

checkpoint:
  path: null # the run folder, or with -m the sweep folder; null makes a new one under runs/
  every: null # steps between checkpoints; null saves after 5, 10, 20 and 40 seconds, and then about once a minute
  keep: 3 # how many to keep, besides the best

eval:
  every: auto # steps between evaluations, or 0 for none; auto holds them to a twentieth of the steps
  episodes: 10 # in each evaluation during training; in a competitive game, the fewest against each opponent
  metric: return # picks best.ckpt and ranks a sweep: return, length, info/KEY or any logged key; -KEY if less is better
  env: {} # env settings that differ in evaluation, as in eval.env.kwargs.split=test
  mode: auto # greedy or sample; auto is greedy unless sampled play is clearly better
  seed: 1_000_000 # the first episode's seed; rlctl eval starts from 0, so it scores best.ckpt on other episodes

hydra:
  output_subdir: null
  run:
    dir: . # "." leaves the choice to checkpoint.path
  sweep:
    dir: .
  job:
    chdir: false
