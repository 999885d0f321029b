# @package _global_
steps: 500_000
env:
  id: Swimmer-v5
algo: # a short view settles for one stroke, which scores about 40 where swimming scores 360
  gamma: 0.999
  gae_lambda: 0.97
