"""Which episodes a batch of envs plays, and their seeds."""

import hashlib

from rlctl.schema import Plain

SEEDS = 2**31
EVALUATION_CAP = 10_000  # steps, for an env with no time limit


class EpisodePlan(Plain, frozen=True):
    """Which episodes to play: endless training ones, or an evaluation's numbered ones."""

    seed: int
    episodes: int | None = None
    render: bool = False  # the first env only
    records: bool = False  # the observations that follow true ends are wanted
    steps: int | None = None  # training's budget, over all envs
    staggers: bool = False  # first episodes are cut short, so that time limits do not come at once
    plays_of_seed: int = 1  # successive episodes of an evaluation that share a seed

    def seed_for(self, env_index: int, num_envs: int, number: int) -> int | None:
        if self.episodes is None:
            digest = hashlib.blake2b(b"%d %d %d" % (self.seed, env_index, number), digest_size=8)
            return int(digest.hexdigest(), 16) % SEEDS
        # Fixed shares, so that short episodes cannot crowd out long ones.
        episode = number * num_envs + env_index
        return self.seed + episode // self.plays_of_seed if episode < self.episodes else None

    def first_limit(self, env_index: int, num_envs: int, time_limit: int) -> int:
        """The steps that an env's first episode may take. Staggered ones are evenly spread."""
        return time_limit - env_index * time_limit // num_envs if self.staggers else time_limit
