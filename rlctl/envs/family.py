"""What a family of envs, such as Atari's games, may do differently from an ordinary env."""

from typing import Any

from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Array


class Family:
    """The ordinary env. `making.family_of` finds an env's family."""

    is_known = False  # whether the start-up check can be skipped
    repeats_actions = False  # whether the env itself carries out `env.action_repeat`
    has_lives = False  # whether learning sees each fall of `lives` as an end

    def __init__(self, settings: EnvSettings) -> None:
        self.settings = settings

    def has_time_limit(self) -> bool:
        """Whether episodes end by themselves, even where the env's spec states no limit."""
        return False

    def clip_rewards(self, rewards: Array) -> None:
        """Turns [rows, streams] of raw rewards into those that learning sees, in place."""

    def lives(self, env: Any) -> int:
        return 0

    def frame_rate(self, env: Any) -> float:
        """The env's own steps in a second, for filming it at its speed."""
        return float(getattr(env, "metadata", {}).get("render_fps") or 30)

    def preprocessing(self) -> list[str]:
        """What must be done to the bare env around an exported policy, in words."""
        return []
