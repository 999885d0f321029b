name: ppo
# Lower than for the other algorithms, since PPO starts with more noise.
noise_correlation: 0.8
# `auto` is 0.5. With continuous actions it rises to 100 once an episode has terminated, since clipping
# would then discount rare crashes.
max_gradient_norm: auto
# The steps in one gradient step. `auto` is a sixteenth of a rollout, or a thirty-second with 1,024
# envs and agents or more, and at least 256.
minibatch: auto
# The passes over each rollout. `auto` is 10. With over 256 envs and agents it falls, down to 3, and in
# a board or card game it is 2.
epochs: auto
# How many times in an update the advantages are computed, each time with the critic as it then is. 1 is
# published PPO, and is always used with images or memory.
estimates: 5
# With memory, the steps through which a gradient flows back.
sequence: 16
# How far the ratio of an action's new probability to its old one may stray from 1. Lower values make
# smaller updates.
clip: 0.2
# Ends an update early, once a minibatch's KL divergence from the acting policy passes 1.5 times this.
target_kl: null
# `joint` clips one probability ratio for the whole action, and `per_component` one for each part of it.
ratio: joint
# How far a value may move in one iteration, in standard deviations of the returns. `null` is no limit.
value_clip: null
# The weight of the critic's loss. It matters only where the actor and the critic share a body.
value_weight: 0.5
# The weight of the entropy bonus, which keeps the policy trying other actions. `auto` is 0.01, and less
# for an action of over 6 continuous components.
entropy: auto
# The actor's learning rate, as a share of the critic's, unless they share a body. `auto` is 1, and
# falls to 0.5 for an action of 8 continuous components or more.
actor_rate: auto
# Each gradient step shrinks the weights by this times the learning rate, so that they forget what
# they have fitted to noise. `auto` is 0, and rises to 0.1 for an action of 8 continuous components or more.
weight_decay: auto
# The weight of a pull toward a slow average of the policy. It keeps self-play from going in circles,
# and a policy from forgetting its demonstrations. `auto` is 0.3 in those cases, and otherwise 0.
reference_pull: auto
# How far that average moves toward the policy in each iteration.
reference_rate: 0.01
# The weight of a pull toward choosing evenly among discrete actions, so that no move is forgotten.
# `auto` is 0.3 in a board or card game, 0.1 if that hides information, and otherwise 0.
uniform_pull: auto
# `global` learns one standard deviation for each continuous component. With `network`, it depends on
# the observation.
variance: global
# The standard deviation of the first action noise, where the action's bounds are -1 and 1. `auto` is
# 0.8 / sqrt(components), and at least 0.5.
start_sd: auto
# The floor under a global standard deviation's geometric mean, so that exploration does not die early.
# It is never over `start_sd`, and wins over `max_sd`.
min_sd: 0.4
# The ceiling over that mean, for bounded actions. A higher `start_sd` raises it, and `null` removes it.
max_sd: 0.8
# These are added to the schedules of all algorithms.
schedule:
  max_sd: {shape: linear, final: 0.25}
  min_sd: {shape: linear, final: 0}
  entropy: {shape: linear, final: 0}
  uniform_pull: {shape: linear, final: 0.15}
