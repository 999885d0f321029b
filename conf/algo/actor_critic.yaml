name: actor_critic
horizon: 5
lr: 7.0e-4
gamma: 0.99
gae_lambda: 1.0
sequence: 16 # with memory, the steps that a gradient flows through
value_weight: 0.5
entropy: 0.001 # the weight of the entropy bonus
start_sd: 0.5 # of Gaussian actions, with their bounds scaled to -1 and 1
schedule:
  entropy: {shape: linear, final: 0}
