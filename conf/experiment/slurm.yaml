# @package _global_
# One Slurm job for each run: rlctl train experiment=slurm seed=0,1,2
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  mode: MULTIRUN # in place of -m
  launcher:
    partition: null # the cluster's default
    cpus_per_task: 1 # a job's cores, for threads=auto and env.workers=auto
    timeout_min: 60 # a longer run saves, is requeued and goes on
    signal_delay_s: 120 # how long before that limit it saves
    max_num_timeout: 100 # how often it may be requeued
