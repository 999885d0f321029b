"""The small runs that these tests share."""

from pathlib import Path

TASKS = Path(__file__).with_name("tasks.py")
BRIEF = ("steps=64", "env.num_envs=2", "algo.horizon=16", "threads=1")
EAGER = (*BRIEF, "engine=eager")  # spares the compiler, where it is not under test
JUDGED = ("eval.every=32", "eval.episodes=3")

CLOCK = (*EAGER, f"env={TASKS}:Clock")
TEAM = (*EAGER, f"env={TASKS}:Shifts", "env.stack=2", "network.memory=4")
EVERYTHING = (
    *BRIEF,
    *JUDGED,
    f"env={TASKS}:Everything",
    "env.stack=2",
    "env.streams.bonus={weight: 0.5, gamma: 0.5}",
    "network.memory=4",
    "network.hidden=[16]",
    "network.shared=false",
    "algo.gamma=0.9",
    "algo.gae_lambda=1",
    "algo.epochs=2",
    "algo.lr=3e-3",
)
PENDULUM = (*BRIEF, *JUDGED, "env=Pendulum-v1", "env.max_steps=30", "algo=ppo_cma")
TAXI = (*EAGER, *JUDGED, "env=Taxi-v4", "env.max_steps=30", "algo=actor_critic", "network.memory=4")
CARTPOLE = (*EAGER, *JUDGED)
BREAKOUT = (
    *BRIEF,
    "env=breakout",
    "env.max_steps=40",
    "env.atari_size=42",
    "network=simple_cnn",
    "algo.epochs=1",
    "eval.every=64",
    "eval.episodes=1",
)
