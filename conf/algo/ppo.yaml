name: ppo
noise_correlation: 0.8 # lower than the other algorithms', since PPO starts with more noise
minibatch: auto # transitions in one gradient step; auto is a sixteenth of a rollout, or a thirty-second from 1,024 slots, and at least 256
epochs: auto # passes over each rollout; auto is 10, and falls from 256 slots on, to 3; in a board or card game it is 2
estimates: 5 # how often advantages are computed during the epochs; 1 is standard PPO, and is used with images or memory
sequence: 16 # with memory, the steps that a gradient flows through
clip: 0.2 # how far a probability ratio may stray from 1
target_kl: null # an update ends once a minibatch's KL from the acting policy passes 1.5 times this
ratio: joint # or per_component: one clipped ratio for each part of the action
value_clip: null # how far a value may move in one iteration, in standard deviations of the returns
value_weight: 0.5 # the weight of the value loss
entropy: auto # the weight of the entropy bonus; auto is 0.01, and less for an action of over 6 continuous components
reference_pull: auto # the weight of the KL from a slow average of the policy; auto is 0.3 in a competitive game or with demos, and else 0
reference_rate: 0.01 # how far that average moves toward the policy in an iteration
uniform_pull: auto # the weight of the KL from uniform play to the policy, for discrete actions; auto is 0.3 in a board or card game, 0.1 if that hides information, and else 0
variance: global # Gaussian actions have one learned sd, or with network one that depends on the observation
start_sd: auto # the first sd, with the action's bounds scaled to -1 and 1; auto is 0.8 / sqrt(components), and at least 0.5
min_sd: 0.4 # the least geometric mean of the global sd; start_sd caps it, and it wins over max_sd
max_sd: 0.8 # the greatest geometric mean, for bounded actions; a higher start_sd raises it, and null is no limit
schedule:
  max_sd: {shape: linear, final: 0.25}
  min_sd: {shape: linear, final: 0}
  entropy: {shape: linear, final: 0}
  uniform_pull: {shape: linear, final: 0.15}
