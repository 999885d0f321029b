# Every setting, with its default. Change one on the command line as key=value.
# An algorithm's own settings are in algo/. docs/settings.md is made from the comments.
defaults:
  - _self_
  - algo: ppo
  - network: auto
  - optional atari: null # an algorithm's Atari settings, which env/atari.yaml turns on
  - env: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# How long to train, in steps summed over all envs and agents. It is rounded up to a whole iteration.
# The learning rate falls to almost nothing over this span. `auto` is 100,000, or 2,000 for each env
# and agent if that is more, and at least 500,000 in a board or card game.
steps: auto
# Seeds the weights, the action noise and the envs' episodes. On one machine, the same settings and
# seed give the same run.
seed: 0
# Where the networks run: `cpu`, `cuda` or `cuda:N`. `auto` takes a GPU for convolutions, for large
# minibatches, or for an env whose tensors are on one. Small networks are faster on the CPU.
device: auto
# The CPU threads that the networks use. `auto` takes all cores for large networks or minibatches,
# and otherwise one, since more would slow small ones down.
threads: auto
# How the networks are run. `auto` compiles them. `eager` is plain torch, which is slower but works
# with a debugger. `check` runs both, and stops where they disagree.
engine: auto
# A run folder or checkpoint whose weights and normalisers start this run. Its step count, schedules
# and optimisers start anew. To go on with a run, use `rlctl resume`.
init_from: null
# Demonstrations to imitate before learning from reward: a file from `rlctl eval --record`, or
# `minari:DATASET`.
demos: null
# Also logs the metrics for TensorBoard, in the run's `tensorboard/` folder.
tensorboard: false
# Also logs the metrics to Weights & Biases. Its `WANDB_` environment variables choose the project.
wandb: false
# Also logs the metrics to MLflow. Its `MLFLOW_` environment variables choose the server.
mlflow: false

stop:
  # Ends the run as finished once an evaluation reaches this score, measured by `eval.metric`.
  score: null
  # Ends the run as finished within this many minutes. Schedules then follow the clock, and
  # `steps=auto` sets no limit.
  minutes: null

env:
  # The env: a Gymnasium id, `module:Id-v0`, or a class or function as `file.py:Name` or
  # `module:Name`. `env=ID` is short for this.
  id: CartPole-v1
  # The arguments of the env's constructor, as in `env.kwargs.gravity=5`.
  kwargs: {}
  # The working folder for the env's code, so that it finds its own files in `eval` and `resume` too.
  # `null` is the folder in which the run was started.
  folder: null
  # Wrappers around each env, innermost first, as in
  # `[TimeAwareObservation, {_target_: 'my.py:Noise', sd: 0.1}]`. A bare name is one of Gymnasium's.
  wrappers: []
  # How many envs are stepped together. A batched env is given this number if it has a `num_envs`
  # parameter. `auto` is 16. For PPO on a single-agent env without images it is 32 from 128,000 steps
  # and 64 from 256,000, if those take under a quarter of the memory.
  num_envs: auto
  # The processes that step envs beside the trainer. `auto` starts as many as save time, and only
  # where they cannot change the result. 0 keeps all envs in the trainer's process.
  workers: auto
  # What steps the envs. `gymnasium` makes them one by one, `vector` takes a Gymnasium id's own vector
  # env, and `envpool` takes any EnvPool id. The last two are faster, but do not resume exactly.
  backend: gymnasium
  # Cuts the first episodes short, so that the envs do not all reach their time limits at once. `auto`
  # does so wherever it can.
  stagger: auto
  # Makes a new env object for each episode. `auto` does so for the Box2D envs, whose episodes would
  # otherwise depend on earlier ones.
  rebuild: auto
  # A time limit in steps, in place of the registered one. An env that never ends needs one to be
  # evaluated.
  max_steps: null
  # How many of the latest observations the policy sees at once. `null` is 1, or 4 on Atari.
  stack: null
  # For how many env steps each action is held. Their rewards are summed, and they count as one step.
  # `null` is 1, or 4 on Atari.
  action_repeat: null
  # Observation entries to leave out, as in `[camera, arm.force]`.
  drop: []
  # Entries of `info` that count as reward too, each with its own weight, discount and value, as in
  # `env.streams.bonus={weight: 0.5, gamma: 0.9}`.
  streams: {}
  # Which agents of a PettingZoo env share a policy, as in `env.policies.red=[red_0,red_1]`. `auto`
  # gives one policy to all agents with the same spaces.
  policies: auto
  # Whether the agents play against each other. If so, the run is scored by a rating, since a return
  # against oneself says little. `auto` judges by a few random games.
  competitive: auto
  # A function from an observation to an action, as `file.py:function`. It plays some of the training
  # episodes, to lead the policy to rewards that it would not find alone.
  heuristic: null
  # The share of training episodes that the heuristic plays.
  heuristic_chance: 0.2
  # The width and height to which Atari frames are shrunk, in pixels.
  atari_size: 84
  # Steps Atari games with ALE's own threads. `false` is slower, but resumes exactly.
  atari_threads: true

network:
  # What reads images: `auto`, `mlp`, `atari`, `simple_cnn`, `resnet` or `board`. `attention` reads
  # tables of entities. Your own module, as `file.py:function`, reads the images or, where there are
  # none, the whole observation. `network=NAME` is short for this.
  encoder: auto
  # The encoders of single observation entries, as in `network.encoders.wrist=resnet`.
  encoders: {}
  # Whether an image's channels come last (`hwc`) or first (`chw`). `auto` takes the shorter end for
  # the channels.
  layout: auto
  # Pads the `atari` and `simple_cnn` encoders as TensorFlow's SAME padding does.
  same_padding: false
  # The sizes of the dense layers after the encoders, as in `[256, 256]`. `auto` is `[64, 64]`, or
  # `[128, 128]` in a board or card game. A lone image's encoder gets none, and images that are joined
  # with other entries get `[256]`.
  hidden: auto
  # The critic's dense layers. `null` is the same as `network.hidden`.
  critic_hidden: null
  # The activation of the dense layers: `tanh`, `relu`, `leaky_relu`, `silu`, `elu` or `gelu`.
  activation: tanh
  # The critic's activation. `null` is the same as `network.activation`.
  critic_activation: null
  # The units of an LSTM after the dense layers, for an env whose observation does not tell all. 0 is
  # no memory, and 64 suits most tasks that need some.
  memory: 0
  # Gives the actor and the critic one body. `auto` does so under PPO where there are convolutions,
  # which cost too much to run twice.
  shared: auto
  # Observation entries that only the critic sees, so that the deployed policy does not need them.
  # `auto` takes those named `critic` or `privileged_state`.
  critic_only: auto
  # Shows the critic a PettingZoo env's `state()` as well.
  central_critic: false
  # Standardises observations by running statistics, which are saved and exported with the policy.
  # `false` takes them as they are, and divides uint8 images by 255.
  normalise_observations: true
  # Has the critic predict standardised returns, so that any scale of reward works. With `false` it
  # predicts raw returns.
  normalise_values: true
  # Starts a first layer that has more units than inputs with larger weights and random biases, so
  # that its units differ from the first step.
  spread_units: true
  # The precision of convolutions in training: `float32` or `bfloat16`. `auto` is `bfloat16` where the
  # hardware makes that faster. Weights are always float32.
  precision: auto

algo:
  # The steps that each env and agent takes between two updates, or moves in a turn-based game. `auto`
  # makes a rollout of 2,048 steps in all, with at least 32 of each, or down to 8 where there are thousands.
  horizon: auto
  # The learning rate at the start of the run. `auto` is 1e-3, or 2e-3 for PPO in a board or card game.
  lr: auto
  # A layer with more inputs than this learns more slowly, by the square root of their ratio, so that
  # one rate suits any network. `null` gives all layers the same rate.
  lr_width: 64
  # The discount: the policy looks about 1 / (1 - gamma) steps ahead. `auto` is 0.99, 0.993 with
  # continuous actions, and 0.995 for the actor-critic and SAC. It is lower for an action of over 6
  # components, and under a short time limit.
  gamma: auto
  # GAE's λ. At 0 an advantage rests on the critic after one step, and at 1 on the rewards alone, which
  # is noisier. `auto` is 0.9, or 0.7 for PPO in a board or card game.
  gae_lambda: auto
  # Each network's gradient is scaled down to this length if it is longer. `null` never does so.
  max_gradient_norm: 0.5
  # How alike the Gaussian noise of successive steps is, early in the run. Noise that persists reaches
  # further. The number is raised to the power of the action's components.
  noise_correlation: 0.9
  # Guards against a glitch in the reward. One that is over 10,000 times any other is learnt from as
  # 100 times that other, with a notice.
  clip_outliers: true
  # The weight of a bonus for observations that are new to their episode. It is paid only while reward
  # is rare, and never enters a reported return.
  novelty: 0.01
  # The weight of a bonus for coming near to where a rare reward was paid. It too fades as reward
  # becomes common.
  goal_pull: 0.03
  # Schedules that multiply a rate, clip range or loss weight over the run, as in
  # `algo.schedule.clip.shape=cosine`. `shape` is `constant`, `linear` (the default), `polynomial` or
  # `cosine`. `final` is the multiple at the end (0), and `power` the polynomial's (2). `share` is how
  # much of the run it takes (1), and `steps` the most steps that it takes (no limit).
  schedule:
    lr: {shape: linear, final: 0.02}
    noise_correlation: {shape: cosine, share: 0.4, steps: 40_000}
    novelty: {shape: linear, final: 0}
    goal_pull: {shape: linear, final: 0}

checkpoint:
  # The run folder, or with `-m` the sweep's folder. `null` makes a new one under `runs/`.
  path: null
  # The steps between checkpoints. `null` saves after 5, 10, 20 and 40 seconds, and then about once a
  # minute.
  every: null
  # How many of the latest checkpoints are kept, besides the best.
  keep: 3

eval:
  # The steps between evaluations, or 0 for none. `auto` holds their cost to a twentieth of the steps.
  every: auto
  # The episodes in each evaluation during training. In a competitive game, it is the fewest against
  # each opponent.
  episodes: 10
  # What picks `best.ckpt` and ranks a sweep: `return`, `length`, `info/KEY` or any logged key. Write
  # `-KEY` if less is better.
  metric: return
  # Env settings that differ in evaluation, as in `eval.env.kwargs.split=test`.
  env: {}
  # Whether the policy takes its most likely action (`greedy`) or draws one (`sample`). `auto` is greedy
  # unless drawing is clearly better. `eval`, `export` and `act` follow the choice.
  mode: auto
  # The seed of an evaluation's first episode. `rlctl eval` starts from 0, so it scores `best.ckpt` on
  # other episodes than those that picked it.
  seed: 1_000_000

hydra:
  output_subdir: null
  run:
    dir: . # "." leaves the choice to checkpoint.path
  sweep:
    dir: .
  job:
    chdir: false
