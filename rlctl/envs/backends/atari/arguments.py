"""Checks an Atari game's id and `env.kwargs`, since ALE ignores or crashes on many mistakes."""

from functools import cache
from typing import Annotated, Any, Literal

import gymnasium
from gymnasium.envs.registration import EnvSpec
from msgspec import Meta

from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError, suggestion
from rlctl.imports import require
from rlctl.schema import Fraction, Plain, Whole, checked

MOST_FRAMES = 2**31 - 2  # ALE holds one more than the limit in a 32-bit integer
Frames = Annotated[int, Meta(ge=1, le=MOST_FRAMES)]
# A list, because msgspec 0.23 segfaults on a union of a bounded int and a fixed-length tuple.
FrameRange = Annotated[list[Frames], Meta(min_length=2, max_length=2)]


class _Arguments(Plain, frozen=True):
    """The values that AtariEnv's arguments can take. The defaults here are never used."""

    game: str = ""
    mode: Whole | None = None
    difficulty: Whole | None = None
    obs_type: Literal["grayscale", "rgb", "ram"] = "grayscale"
    frameskip: Frames | FrameRange | None = None
    repeat_action_probability: Fraction = 0
    full_action_space: bool = False
    continuous: bool = False
    continuous_action_threshold: Fraction = 0
    max_num_frames_per_episode: Annotated[int, Meta(ge=0, le=MOST_FRAMES)] | None = None
    render_mode: Literal["human", "rgb_array"] | None = None
    sound_obs: bool = False


def game_spec(env_id: str) -> EnvSpec:
    """The game's entry in Gymnasium's registry. An id with no version names v5."""
    ale = require("ale_py", extra="atari", purpose=env_id)
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    name = env_id.removeprefix("ale_py:")
    spec = gymnasium.registry.get(name) or gymnasium.registry.get(f"{name}-v5")
    if spec is None:
        hint = suggestion(name, gymnasium.registry)
        raise UsageError(f"ALE has no one-player game called {name}. {hint}")
    return spec


def game_arguments(settings: EnvSettings, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The id's arguments for AtariEnv, overridden by `kwargs` once those are checked.

    A name that is unknown here is passed on, for AtariEnv to take or refuse.
    """
    known = {key: value for key, value in kwargs.items() if key in _Arguments.__struct_fields__}
    typed = checked(known, _Arguments, "env.kwargs")
    given = kwargs | {key: getattr(typed, key) for key in known}
    if typed.frameskip is None:
        given.pop("frameskip", None)
    elif isinstance(typed.frameskip, list):
        given["frameskip"] = tuple(typed.frameskip)
    arguments = game_spec(settings.id).kwargs | given
    _check_game(arguments)
    if settings.is_atari:
        _check_preprocessing(settings, given)
    elif isinstance(typed.frameskip, list) and typed.frameskip[0] >= typed.frameskip[1]:
        raise UsageError("Write env.kwargs.frameskip as a number, or [low,high] with low < high.")
    return arguments


def _check_game(arguments: dict[str, Any]) -> None:
    """Refuses a game, mode or difficulty that ALE lacks. A two-player ROM would end the process."""
    game = arguments["game"]
    games = {spec.kwargs["game"] for spec in gymnasium.registry.values() if spec.namespace == "ALE"}
    if game not in games:
        raise UsageError(
            f"env.kwargs.game: ALE has no one-player game called {game}. Leave it out, and name "
            "the game by its id, as in env=ALE/Pong-v5."
        )
    for key in ("mode", "difficulty"):
        value = arguments.get(key)
        if value is not None and value not in _variants(game)[key]:
            choices = ", ".join(map(str, _variants(game)[key]))
            raise UsageError(f"env.kwargs.{key}: {game} has no {key} {value}. It has {choices}.")


@cache
def _variants(game: str) -> dict[str, list[int]]:
    """The game's modes and difficulties, which only an emulator with its ROM can list."""
    ale = require("ale_py", extra="atari", purpose=game)
    emulator = ale.ALEInterface()
    emulator.loadROM(ale.roms.get_rom_path(game))
    return {"mode": emulator.getAvailableModes(), "difficulty": emulator.getAvailableDifficulties()}


def _check_preprocessing(settings: EnvSettings, given: dict[str, Any]) -> None:
    """Refuses the arguments that the preprocessing of frames would ignore or misread."""
    skip = given.get("frameskip", settings.repeats)
    if isinstance(skip, tuple):
        raise UsageError(
            "env.kwargs.frameskip cannot be a range, since each action lasts env.action_repeat "
            "frames. For random timing, set env.kwargs.repeat_action_probability."
        )
    repeats_single_frames = skip == 1 and settings.action_repeat is not None
    if skip != settings.repeats and not repeats_single_frames:
        raise UsageError(
            f"env.kwargs.frameskip is {skip}, but rlctl skips frames itself, {settings.repeats} to "
            f"an action. Set env.action_repeat={skip} in its place, or env.kwargs.frameskip=null."
        )
    if given.get("sound_obs"):
        raise UsageError(
            "env.kwargs.sound_obs does not work with Atari's preprocessing, which keeps only the "
            "screen. Leave it out, or make the game in a function and name it: env=file.py:make"
        )
    if given.get("max_episode_steps") is not None:
        raise UsageError(
            "env.kwargs.max_episode_steps would count single frames on Atari. Set env.max_steps, "
            "which counts actions, or env.kwargs.max_num_frames_per_episode."
        )
