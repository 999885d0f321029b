"""The tasks of the learning benchmark, and the suites that they form."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Task:
    """A return counts as 0 at `floor`, which is about random play's, and as 1 at `reference`."""

    name: str
    steps: int
    floor: float
    reference: float
    target: float | None = None
    episodes: int = 100  # in the final evaluation
    env: tuple[str, ...] = ()  # the overrides that make the env, if its name is not enough
    algo: str = "ppo"

    @property
    def overrides(self) -> list[str]:
        budget = [f"steps={self.steps}", f"eval.every={self.steps}"]
        env = self.env or [f"env={self.name}"]
        return [*env, f"algo={self.algo}", *budget, f"eval.episodes={self.episodes}"]

    def normalised(self, mean_return: float) -> float:
        return (mean_return - self.floor) / (self.reference - self.floor)


def mujoco(name: str, sac: float, target: float) -> Task:
    return Task(name, 1_000_000, 0, sac, target, episodes=20)


def in_envpool(name: str, *overrides: str) -> tuple[str, ...]:
    return (f"env={name}", "env.backend=envpool", *overrides)


def dm_control(name: str, reference: float = 1000, target: float | None = None) -> Task:
    return Task(name, 1_000_000, 0, reference, target, episodes=32, env=in_envpool(name))


def minigrid(name: str, steps: int, target: float | None = None) -> Task:
    env = in_envpool(f"MiniGrid-{name}-v0", "env.drop=[mission]")
    return Task(name, steps, 0, 1, target, env=env)


def minatar(game: str, reference: float) -> Task:
    env = ("env=minatar.gym:BaseEnv", f"env.kwargs.game={game}", "env.max_steps=2000")
    return Task(f"MinAtar-{game}", 1_000_000, 0, reference, env=env)


def popgym(name: str, floor: float) -> Task:
    env = (f"env=popgym:popgym-{name}-v0", "network.memory=64")
    return Task(name, 300_000, floor, 1, env=env)


# The references are SAC's scores at a million steps, from the result files of SimbaV2 (Lee et al.,
# 2025). Those are on v4 envs, and repeat each action twice on DeepMind Control.
CONTROL = [
    mujoco("Humanoid-v5", 4826, 4000),
    mujoco("Ant-v5", 5734, 3500),
    mujoco("Walker2d-v5", 4536, 4700),
    mujoco("Hopper-v5", 2787, 3300),
    dm_control("WalkerRun-v1", 622, 400),
    mujoco("HalfCheetah-v5", 11321, 7500),
    dm_control("HopperHop-v1", 251, 50),
    dm_control("CheetahRun-v1", 805, 800),
    dm_control("FingerSpin-v1", 792, 700),
    dm_control("ReacherHard-v1", 971, 900),
    dm_control("AcrobotSwingup-v1", 180, 100),
    dm_control("CartpoleSwingup-v1", 871, 860),
    dm_control("CartpoleSwingupSparse-v1", 803, 700),
]
CLASSIC = [
    Task("BipedalWalker-v3", 2_000_000, -100, 300, 290, episodes=50),
    Task("LunarLanderContinuous-v3", 1_000_000, -200, 280, 270),
    Task("LunarLander-v3", 1_000_000, -200, 280, 275),
    Task("MountainCar-v0", 500_000, -200, -100, -105),
    Task("Acrobot-v1", 200_000, -500, -75, -80),
    Task("Pendulum-v1", 100_000, -1200, -150, -175),
    Task("MountainCarContinuous-v0", 100_000, 0, 95, 90),
    Task("CartPole-v1", 50_000, 20, 500, 495),
]
DISCRETE = [
    minigrid("DoorKey-16x16", 5_000_000, 0.8),
    # EnvPool's version puts doors against walls, so that many of its levels have no solution.
    Task("MultiRoom-N6", 3_000_000, 0, 1, 0.5, env=("env=minigrid:MiniGrid-MultiRoom-N6-v0",)),
    Task("simple_spread", 500_000, -27, -15, -20, env=("env=mpe2.simple_spread_v4:parallel_env",)),
    minatar("breakout", 20),
    popgym("RepeatPreviousEasy", -0.5),
    Task("Taxi-v4", 200_000, -200, 8, 7),
    Task("Blackjack-v1", 300_000, -0.4, -0.04, -0.08, episodes=20_000),
]
# No default was chosen on these. DeepMind Control's reference is the most that an episode can pay.
HELD_OUT = [
    dm_control("WalkerWalk-v1"),
    dm_control("FishSwim-v1"),
    dm_control("HopperStand-v1"),
    minigrid("KeyCorridorS3R3", 2_000_000),
    minatar("space_invaders", 100),
    dm_control("FingerTurnHard-v1"),
    dm_control("BallInCupCatch-v1"),
    dm_control("PendulumSwingup-v1"),
    Task("Snake-v1", 1_000_000, 0, 50, env=in_envpool("Snake-v1")),  # with masks
    popgym("CountRecallEasy", -0.9),
]
TASKS = {task.name: task for task in [*CONTROL, *CLASSIC, *DISCRETE, *HELD_OUT]}


def varied(name: str, steps: int, target: float | None = None, algo: str = "ppo") -> Task:
    return replace(TASKS[name], steps=steps, target=target, algo=algo)


# In each suite the slowest task comes first, so that the cores finish together.
SUITES = {
    "control": CONTROL,
    "classic": CLASSIC,
    "discrete": DISCRETE,
    "held_out": HELD_OUT,
    "sac": [varied(task.name, task.steps, task.reference / 2, "sac") for task in CONTROL[1:]],
    "ppo_cma": [
        varied("Hopper-v5", 1_000_000, 2000, "ppo_cma"),
        varied("HalfCheetah-v5", 1_000_000, 3000, "ppo_cma"),
        varied("Pendulum-v1", 300_000, -200, "ppo_cma"),
        varied("MountainCarContinuous-v0", 300_000, 90, "ppo_cma"),
    ],
    "actor_critic": [
        varied("LunarLander-v3", 1_000_000, 200, "actor_critic"),
        varied("Acrobot-v1", 500_000, -90, "actor_critic"),
        varied("CartPole-v1", 300_000, 475, "actor_critic"),
    ],
}
