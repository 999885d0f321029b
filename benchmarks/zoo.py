"""RL Zoo's tuned PPO settings for Stable-Baselines3, from its hyperparams/ppo.yml."""

from benchmarks.work import Work

CARTPOLE = Work(
    "CartPole-v1",
    num_envs=8,
    horizon=32,
    minibatch=256,
    epochs=20,
    steps=100_000,
    options={
        "gamma": 0.98,
        "gae_lambda": 0.8,
        "learning_rate": "lin_0.001",
        "clip_range": "lin_0.2",
    },
)
PENDULUM = Work(
    "Pendulum-v1",
    num_envs=4,
    horizon=1024,
    minibatch=64,
    epochs=10,
    steps=300_000,  # RL Zoo stops at 100,000; no schedule depends on it
    options={"gamma": 0.9, "learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4},
)
LANDER = Work(
    "LunarLander-v3",
    num_envs=16,
    horizon=1024,
    minibatch=64,
    epochs=4,
    steps=2_000_000,  # RL Zoo stops at 1,000,000; no schedule depends on it
    options={"gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01},
)
