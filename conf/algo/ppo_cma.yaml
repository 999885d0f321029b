name: ppo_cma
horizon: 256
gae_lambda: 0.85
minibatch: 256 # transitions in one gradient step
epochs: 3 # passes over each rollout, for each of the three networks
updates: null # gradient steps for each network, in place of epochs
history: 9 # iterations of experience that the variance is fitted to
negatives: mirror # negative advantages: mirror them, drop them (positive), or use them (signed; unstable)
critic_lambda: 0.95 # the λ of the critic's targets; 1 gives Monte-Carlo returns
critic_loss: l2 # or l1
value_clip: null # how far a value may move in one iteration, in standard deviations of the returns
start_mean: null # the first mean action, as a number or a list in the env's units; null is the centre of the bounds
start_sd: null # the first sd, in the same form; null is half the range of the bounds
pretrain_steps: 0 # reach the starting mean and sd by gradient steps; with 0 they are set exactly
