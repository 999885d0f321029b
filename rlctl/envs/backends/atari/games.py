"""Atari's usual preprocessing, for one game at a time and for ALE's threaded vector env."""

from dataclasses import replace
from typing import Any, SupportsFloat

import gymnasium

from rlctl.envs.backends.atari.arguments import MOST_FRAMES, game_arguments, game_spec
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError
from rlctl.imports import require

FRAME_LIMIT = "max_num_frames_per_episode"
THREADED_KWARGS = {"repeat_action_probability", "full_action_space", FRAME_LIMIT}
START_FRAMES = 30  # a game's start takes fewer frames than this: ALE's `noop_max`


def can_thread(settings: EnvSettings) -> bool:
    """Whether ALE's vector env can play these settings. It is all C++, and runs no user code."""
    in_python = settings.wrappers or settings.heuristic or set(settings.streams) - {"reward"}
    plain = not in_python and set(settings.kwargs) <= THREADED_KWARGS
    return settings.is_atari and settings.atari_threads and plain


def has_frame_limit(settings: EnvSettings) -> bool:
    """Whether this is a preprocessed game whose episodes end even if the policy stalls."""
    return settings.is_atari and _frame_limit(settings) < MOST_FRAMES


def make_single(settings: EnvSettings, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """One game's frames, skipped, pooled and shrunk. Stacking is left to the caller.

    They are grey unless `obs_type` is rgb. With `obs_type` ram, the game is as ALE makes it.
    """
    arguments = game_arguments(settings, kwargs)
    if not settings.is_atari:
        if settings.max_steps:
            arguments["max_episode_steps"] = settings.max_steps
        return _make_game(settings.id, arguments)
    require("cv2", extra="atari", purpose=settings.id)
    obs_type = arguments.setdefault("obs_type", "grayscale")
    arguments["frameskip"], arguments[FRAME_LIMIT] = 1, 0  # the wrappers skip and count frames
    preprocessed: gymnasium.Env[Any, Any] = gymnasium.wrappers.AtariPreprocessing(
        _ThreadedEpisodes(_make_game(settings.id, arguments), _frame_limit(settings)),
        noop_max=0,
        frame_skip=settings.repeats,
        screen_size=settings.atari_size,
        grayscale_obs=obs_type == "grayscale",
    )
    return preprocessed


def make_threaded(settings: EnvSettings, threads: int) -> Any:
    """All `num_envs` games in ALE's vector env, for settings that `can_thread` accepts."""
    arguments = game_arguments(settings, settings.kwargs)
    return require("ale_py.vector_env", extra="atari", purpose=settings.id).AtariVectorEnv(
        arguments["game"],
        settings.count,
        num_threads=min(threads, settings.count),
        img_height=settings.atari_size,
        img_width=settings.atari_size,
        stack_num=settings.frames,
        frameskip=settings.repeats,
        noop_max=START_FRAMES,
        reward_clipping=False,  # it would hide the raw score
        repeat_action_probability=arguments["repeat_action_probability"],
        full_action_space=arguments["full_action_space"],
        max_num_frames_per_episode=_frame_limit(settings),
    )


def _make_game(env_id: str, arguments: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """ALE's own Gymnasium env, with no preprocessing."""
    try:
        return gymnasium.make(replace(game_spec(env_id), disable_env_checker=True), **arguments)
    except RuntimeError as error:
        if arguments.get("render_mode") != "human":
            raise
        raise UsageError(
            f"env.kwargs.render_mode=human cannot open a window: {error}. Leave it out, and watch "
            "the game with rlctl eval --video."
        ) from None


def _frame_limit(settings: EnvSettings) -> int:
    """The most frames that the agent plays in a game, or MOST_FRAMES for no limit.

    `env.max_steps` replaces the id's limit. Beside one in `env.kwargs`, the lower holds.
    """
    limit: int = game_arguments(settings, settings.kwargs)[FRAME_LIMIT] or MOST_FRAMES
    if settings.max_steps is None:
        return limit
    ceiling = limit if FRAME_LIMIT in settings.kwargs else MOST_FRAMES
    return min(settings.max_steps * settings.repeats, ceiling)


class _ThreadedEpisodes(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Starts and truncates a game of single frames as ALE's threaded env does.

    The start lasts a random number of frames: first FIRE, where the game has it, and then no-ops.
    The first observation follows them, and they do not count towards the frame limit.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], frame_limit: int) -> None:
        super().__init__(env)
        self.frame_limit = frame_limit
        self.frames_played = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed, options=options)
        ale = self.get_wrapper_attr("ale")
        self._play_start(ale)
        self.frames_played = 0
        screen = ale.getScreenRGB() if screen.ndim == 3 else ale.getScreenGrayscale()
        return screen, info | {
            "lives": ale.lives(),
            "episode_frame_number": ale.getEpisodeFrameNumber(),
            "frame_number": ale.getFrameNumber(),
        }

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        screen, reward, terminated, _, info = self.env.step(action)
        self.frames_played += 1
        truncated = self.frames_played >= self.frame_limit and not terminated
        return screen, reward, terminated, truncated, info

    def _play_start(self, ale: Any) -> None:
        """Acts on the emulator itself, since the action space may be continuous or lack NOOP."""
        from ale_py import Action

        noops = int(self.np_random.integers(START_FRAMES))
        if "FIRE" in self.get_wrapper_attr("get_action_meanings")():
            ale.act(Action.FIRE)
            noops -= 1
        for _ in range(noops):
            ale.act(Action.NOOP)
            if ale.game_over():
                ale.reset_game()
