name: ppo_cma
horizon: 256
gae_lambda: 0.85
# The steps in one gradient step.
minibatch: 256
# The passes over each rollout, for each of the three networks.
epochs: 3
# A number of gradient steps for each network, in place of `epochs`.
updates: null
# How many iterations of experience the variance is fitted to.
history: 9
# What becomes of actions with a negative advantage. `mirror` turns them into good ones on the other side
# of the mean, `positive` drops them, and `signed` uses them as they are, which is unstable.
negatives: mirror
# The λ of the critic's targets. 1 gives Monte-Carlo returns.
critic_lambda: 0.95
# The critic's loss: `l2` for squared errors, or `l1` for absolute ones.
critic_loss: l2
# How far a value may move in one iteration, in standard deviations of the returns. `null` is no limit.
value_clip: null
# The first mean action, as a number or a list in the env's units. `null` is the centre of the bounds.
start_mean: null
# The first standard deviation, in the same form. `null` is half the range of the bounds.
start_sd: null
# Reaches that mean and standard deviation by this many gradient steps, as the paper does. With 0 they are
# set exactly.
pretrain_steps: 0
