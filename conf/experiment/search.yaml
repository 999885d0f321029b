# @package _global_
# Optuna looks for the best final evaluation: rlctl train experiment=search env=Pendulum-v1
defaults:
  - override /hydra/sweeper: optuna
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN # in place of -m
  sweeper:
    n_trials: 20
    n_jobs: 2 # trials proposed at once
    sampler:
      seed: 0
    params:
      algo.lr: tag(log, interval(1e-4, 1e-2))
      algo.gae_lambda: interval(0.8, 1.0)
      algo.horizon: choice(32, 128, 512)
