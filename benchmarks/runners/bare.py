"""The env alone, under random actions drawn beforehand: the limit for a trainer without workers."""

from collections.abc import Callable
from typing import Any

from benchmarks.runners.job import Job

ROUND = 500


def single(env: Any) -> Callable[[], int]:
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(ROUND)]

    def play() -> int:
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return ROUND

    return play


def parallel(env: Any) -> Callable[[], int]:
    env.reset(seed=0)
    actions = {agent: env.action_space(agent).sample() for agent in env.agents}

    def play() -> int:
        for _ in range(ROUND):
            env.step(actions)
            if not env.agents:
                env.reset()
        return ROUND * len(actions)

    return play


def pong(num_envs: int) -> Callable[[], int]:
    from ale_py.vector_env import AtariVectorEnv

    envs = AtariVectorEnv("pong", num_envs)
    envs.reset(seed=0)
    actions = [envs.action_space.sample() for _ in range(ROUND // num_envs)]

    def play() -> int:
        for action in actions:
            envs.step(action)
        return len(actions) * num_envs

    return play


def main() -> None:
    job = Job()
    if job.work.env == "pong":
        play = pong(job.work.num_envs or 1)
    else:
        env = job.make_env()
        play = parallel(env) if hasattr(env, "possible_agents") else single(env)
    step = 0
    while True:
        step += play()
        job.report(step)


if __name__ == "__main__":
    main()
