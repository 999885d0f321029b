"""Atari's usual preprocessing, for one game at a time and for ALE's threaded vector env."""

from typing import Any

import gymnasium

from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError, suggestion
from rlctl.imports import require

THREADED_KWARGS = {"repeat_action_probability", "full_action_space", "max_num_frames_per_episode"}
MOST_NOOPS = 30


def can_thread(settings: EnvSettings) -> bool:
    """ALE's vector env is all C++, and so has no place for the user's Python."""
    in_python = settings.wrappers or settings.heuristic or set(settings.streams) - {"reward"}
    plain = not in_python and set(settings.kwargs) <= THREADED_KWARGS
    return settings.is_atari and settings.atari_threads and plain


def make_single(settings: EnvSettings, kwargs: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """The game's grey frames, skipped and pooled. Stacking is left to the caller."""
    require("cv2", extra="atari", purpose=settings.id)
    env = gymnasium.make(_spec(settings), disable_env_checker=True, **kwargs | {"frameskip": 1})
    return _FireOnReset(
        gymnasium.wrappers.AtariPreprocessing(
            env, MOST_NOOPS, frame_skip=settings.repeats, screen_size=settings.atari_size
        )
    )


def make_threaded(settings: EnvSettings, threads: int) -> Any:
    kwargs = _spec(settings).kwargs | settings.kwargs
    if settings.max_steps:
        kwargs["max_num_frames_per_episode"] = settings.max_steps * settings.repeats
    return require("ale_py.vector_env", extra="atari", purpose=settings.id).AtariVectorEnv(
        kwargs["game"],
        settings.num_envs,
        num_threads=min(threads, settings.num_envs),
        img_height=settings.atari_size,
        img_width=settings.atari_size,
        stack_num=settings.frames,
        frameskip=settings.repeats,
        noop_max=MOST_NOOPS,
        reward_clipping=False,  # it would hide the raw score
        **{key: value for key, value in kwargs.items() if key in THREADED_KWARGS},
    )


def _spec(settings: EnvSettings) -> Any:
    ale = require("ale_py", extra="atari", purpose=settings.id)
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    name = settings.id.removeprefix("ale_py:")
    if name not in gymnasium.registry:
        raise UsageError(f"There is no game called {name}. {suggestion(name, gymnasium.registry)}")
    return gymnasium.registry[name]


class _FireOnReset(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Some games wait for FIRE. It is held for one frame, as in the threaded env."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        meanings = self.env.get_wrapper_attr("get_action_meanings")()
        if "FIRE" in meanings:
            self.unwrapped.step(meanings.index("FIRE"))
        return observation, info
