"""Train with SBX, the JAX port that keeps Stable-Baselines3's interface."""

from sbx import PPO

from benchmarks.runners.job import Job
from benchmarks.runners.sb3 import train

if __name__ == "__main__":
    train(Job(), PPO)
