"""One tiny task in the shape of each batched convention.

An observation is the time and the last action, plus 1. A step pays the action plus 1, and its info
has ten times that as `bonus`. Action 2 ends the episode, and time is up after `limit` steps.
The batched ones reuse their arrays, as real simulators do.
"""

from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

SEEN, DONE = Box(-1000, 1000, (2,)), Box(-np.inf, np.inf, (1,))
LIMIT = 4


class Timer(gymnasium.Env):
    observation_space, action_space = SEEN, DONE

    def __init__(self, limit=LIMIT):
        self.limit = limit

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2, np.float32), {"bonus": -1.0}

    def step(self, action):
        self.time += 1
        paid = float(action[0]) + 1
        observation = np.array([self.time, paid], np.float32)
        return observation, paid, paid >= 3, self.time >= self.limit, {"bonus": 10 * paid}


class Timers:
    """The same for many envs, in torch."""

    def __init__(self, num_envs, limit=LIMIT, device="cpu"):
        self.num_envs, self.limit, self.device = num_envs, limit, device
        self.times = torch.zeros(num_envs, dtype=torch.long, device=device)
        self.seen = torch.zeros(num_envs, 2, device=device)

    def clear(self, rows=slice(None)):
        self.times[rows] = 0
        self.seen[rows] = 0
        return self.seen

    def advance(self, actions):
        assert actions.device == self.seen.device
        self.times += 1
        paid = actions[:, 0] + 1
        self.seen[:, 0], self.seen[:, 1] = self.times, paid
        return paid, paid >= 3, self.times >= self.limit


def gymnasium_vector(num_envs, mode, limit=LIMIT):
    return SyncVectorEnv([partial(Timer, limit)] * num_envs, copy=False, autoreset_mode=mode)


class NumpyVector(VectorEnv):
    """Resets on the next step, or within the step. It need not say which."""

    single_observation_space, single_action_space = SEEN, DONE

    def __init__(self, num_envs, limit=LIMIT, within_step=False, declared=None):
        self.num_envs, self.timers, self.within_step = (
            num_envs,
            Timers(num_envs, limit),
            within_step,
        )
        self.metadata = {"autoreset_mode": declared} if declared else {}

    def reset(self, *, seed=None, options=None):
        self.ended = np.zeros(self.num_envs, bool)
        return self.timers.clear().numpy(), {}

    def step(self, actions):
        paid, terminated, truncated = map(np.asarray, self.timers.advance(torch.tensor(actions)))
        info = {"bonus": 10 * paid}
        if self.within_step:
            info["final_obs"], self.ended = self.timers.seen.numpy().copy(), terminated | truncated
            return self.timers.clear(self.ended).numpy(), paid, terminated, truncated, info
        paid[self.ended] = terminated[self.ended] = truncated[self.ended] = 0
        seen, self.ended = self.timers.clear(self.ended).numpy(), terminated | truncated
        return seen, paid, terminated, truncated, info


class Isaac(Timers):
    """Isaac Lab's shape, and mjlab's. A second one in a process fails."""

    open = 0
    single_observation_space, single_action_space = Dict(policy=SEEN, critic=SEEN), DONE

    def __init__(self, num_envs, limit=LIMIT, device="cpu", shows_final=True, auto_reset=True):
        assert not Isaac.open, "a simulation context exists already"
        Isaac.open += 1
        super().__init__(num_envs, limit, device)
        self.episode_length_buf, self.max_episode_length = self.times, limit
        self.shows_final, self.cfg = shows_final, SimpleNamespace(auto_reset=auto_reset)

    def groups(self):
        return {"policy": self.seen, "critic": 2 * self.seen}

    def reset(self, *, seed=None, env_ids=slice(None), options=None):
        self.clear(env_ids)
        return self.groups(), {}

    def step(self, actions):
        paid, terminated, truncated = self.advance(actions)
        extras = {"bonus": 10 * paid, "log": {"/Reward/all": torch.tensor([1.0, 2.0, 6.0, 7, 9])}}
        if self.shows_final:
            extras["final_obs"] = {key: each.clone() for key, each in self.groups().items()}
        if self.cfg.auto_reset:
            self.clear(terminated | truncated)
        return self.groups(), paid, terminated, truncated, extras

    def close(self):
        Isaac.open -= 1


class ManiSkill(Timers):
    """ManiSkill's vector wrapper, whose info after any end is the reset's."""

    single_observation_space, single_action_space = SEEN, DONE

    def reset(self, *, seed=None, options=None):
        return self.clear(options["env_idx"] if options else slice(None)), {}

    def step(self, actions):
        paid, terminated, truncated = self.advance(actions)
        info, ended = {"bonus": 10 * paid}, terminated | truncated
        if ended.any():
            info = {"final_observation": self.seen.clone(), "final_info": info, "bonus": 0 * paid}
            info |= {"_final_observation": ended, "_final_info": ended}
        return self.clear(ended), paid, terminated, truncated, info


class BareManiSkill(ManiSkill):
    """ManiSkill's env without that wrapper, which never resets."""

    __module__ = "mani_skill.envs"

    def step(self, actions):
        paid, terminated, truncated = self.advance(actions)
        return self.seen, paid, terminated, truncated, {"bonus": 10 * paid}


class RslRl(Timers):
    num_actions = 1

    def __init__(self, num_envs, limit=LIMIT, device="cpu", shows_final=True):
        super().__init__(num_envs, limit, device)
        self.episode_length_buf, self.max_episode_length = self.times, limit
        self.shows_final = shows_final

    def get_observations(self):
        return {"policy": self.seen}

    def step(self, actions):
        paid, terminated, truncated = self.advance(actions)
        extras = {"bonus": 10 * paid, "time_outs": truncated & ~terminated}
        if self.shows_final:
            extras["final_obs"] = {"policy": self.seen.clone()}
        self.clear(terminated | truncated)
        return self.get_observations(), paid, (terminated | truncated).long(), extras


class Baselines:
    """Stable-Baselines3's VecEnv."""

    observation_space, action_space = SEEN, DONE

    def __init__(self, num_envs, limit=LIMIT):
        self.num_envs, self.envs = num_envs, [Timer(limit) for _ in range(num_envs)]

    def reset(self):
        return np.array([env.reset()[0] for env in self.envs])

    def step(self, actions):
        rows = []
        for env, action in zip(self.envs, actions, strict=True):
            seen, paid, terminated, truncated, info = env.step(action)
            info["TimeLimit.truncated"] = truncated and not terminated
            if terminated or truncated:
                info["terminal_observation"], seen = seen, env.reset()[0]
            rows.append((seen, paid, terminated or truncated, info))
        *arrays, infos = zip(*rows, strict=True)
        return *map(np.array, arrays), list(infos)


def real_baselines(num_envs, limit=LIMIT):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([partial(BoundedTimer, limit)] * num_envs)


class BoundedTimer(Timer):
    action_space = Box(-5, 5, (1,))


class Vmas(Timers):
    """Each agent sees the same, and the first one's action counts."""

    def __init__(self, num_envs, limit=LIMIT, agents=1):
        super().__init__(num_envs, limit)
        self.max_steps, self.agents = limit, [f"agent_{n}" for n in range(agents)]
        self.observation_space, self.action_space = Tuple([SEEN] * agents), Tuple([DONE] * agents)
        self.scenario = SimpleNamespace(done=lambda: self.seen[:, 1] >= 3)

    def reset(self, seed=None):
        return [self.clear()] * len(self.agents)

    def reset_at(self, index):
        return [self.clear(index)] * len(self.agents)

    def step(self, actions):
        paid, terminated, truncated = self.advance(actions[0])
        rewards = [paid + 100 * agent for agent in range(len(self.agents))]
        infos = [{"bonus": 10 * paid}] * len(self.agents)
        return [self.seen] * len(self.agents), rewards, terminated | truncated, infos


next_step, same_step, disabled = (partial(gymnasium_vector, mode=mode) for mode in AutoresetMode)
