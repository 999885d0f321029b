name: ppo
noise_correlation: 0.8 # less than the others', since its first noise is larger
minibatch: auto # transitions in one gradient step; auto is a sixteenth of a rollout, and at least 256
epochs: 10 # passes over each rollout
estimates: 5 # times that advantages are computed in those, at most every other pass; 1 with images or memory
sequence: 16 # with memory, the steps that a gradient flows through
clip: 0.2 # how far a probability ratio may stray from 1
ratio: joint # or per_component: one clipped ratio for each part of the action
value_clip: null # how far a value may move in one iteration, in standard deviations of the returns
value_weight: 0.5
entropy: 0.01 # the weight of the entropy bonus, shared out over every four real numbers of the action
variance: global # of Gaussian actions, or network for one that depends on the observation
start_sd: auto # with the action's bounds scaled to -1 and 1; auto is 0.8 / sqrt(its numbers), and at least 0.5
min_sd: 0.4 # a floor under the geometric mean of the global sd, up to start_sd; it wins over max_sd
max_sd: 0.8 # a ceiling over it, for bounded actions; a number for start_sd that is higher raises it
schedule:
  max_sd: {shape: linear, final: 0.25}
  min_sd: {shape: linear, final: 0}
  entropy: {shape: linear, final: 0}
