# @package _global_
# A grid on this machine, one job on each core: rlctl train experiment=grid env=Acrobot-v1
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN # in place of -m
  launcher:
    n_jobs: -1 # jobs at once; -1 is one for each core
  sweeper:
    params: # the command line replaces these, key by key
      algo.lr: 3e-4,1e-3
      seed: 0,1,2
