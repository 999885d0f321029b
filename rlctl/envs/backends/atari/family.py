"""How learning, filming and exporting treat a preprocessed Atari game."""

from typing import Any

from rlctl.envs.backends.atari.games import START_FRAMES, has_frame_limit
from rlctl.envs.family import Family
from rlctl.envs.spaces import Array


class Atari(Family):
    """Learning sees clipped rewards, and a lost life as an end. Scores see neither."""

    is_known = True  # and slow to seed
    repeats_actions = has_lives = True

    def has_time_limit(self) -> bool:
        return has_frame_limit(self.settings)

    def clip_rewards(self, rewards: Array) -> None:
        rewards[:, 0] = rewards[:, 0].clip(-1, 1)

    def lives(self, env: Any) -> int:
        return int(env.unwrapped.ale.lives())

    def frame_rate(self, env: Any) -> float:
        return 60  # the console's; ALE's metadata says 30

    def preprocessing(self) -> list[str]:
        settings = self.settings
        colour = ", grayscale_obs=False" if settings.kwargs.get("obs_type") == "rgb" else ""
        return [
            "make the game with frameskip=1",
            "end each reset with a frame of FIRE, if the game has it, and then no-ops, up to a "
            f"random total of at most {START_FRAMES - 1} frames",
            f"wrap that in AtariPreprocessing(noop_max=0, frame_skip={settings.repeats}, "
            f"screen_size={settings.atari_size}{colour})",
        ]
