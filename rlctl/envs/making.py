"""Makes one env, Gymnasium or PettingZoo, from its settings."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium

from rlctl import imports
from rlctl.envs import atari
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError, suggestion


def make_env(settings: EnvSettings, *, render: bool = False) -> Any:
    kwargs = settings.kwargs | ({"render_mode": "rgb_array"} if render else {})
    source, _, name = settings.id.rpartition(":")
    module = imports.load_module(source) if source else None
    if settings.is_atari:
        env = atari.make_single(settings, kwargs)
    elif module and (hasattr(module, name) or not _is_registered(name)):
        env = _call(imports.load(settings.id), "env.kwargs", **kwargs)
    else:
        env = _make_registered(name, kwargs, own_limit=settings.max_steps is not None)
    for wrapper, arguments in settings.wrapper_calls:
        reference = f"gymnasium.wrappers:{wrapper}" if wrapper.isidentifier() else wrapper
        env = _call(imports.load(reference), "env.wrappers", env, **arguments)
    return env


def is_team(env: Any) -> bool:
    return hasattr(env, "possible_agents")


def needs_rebuilding(settings: EnvSettings, env: Any) -> bool:
    if settings.rebuild != "auto":
        return settings.rebuild
    # These keep one Box2D world, whose solver order depends on all earlier episodes.
    return type(getattr(env, "unwrapped", env)).__module__ in (
        "gymnasium.envs.box2d.bipedal_walker",
        "gymnasium.envs.box2d.car_racing",
    )


def _is_registered(name: str) -> bool:
    return not name.isidentifier() or any(s.name == name for s in gymnasium.registry.values())


def _make_registered(name: str, kwargs: dict[str, Any], *, own_limit: bool) -> Any:
    if name.startswith("ALE/"):
        imports.require("ale_py", extra="atari", purpose=name)
    if name.endswith(".py"):
        raise UsageError(f"Name the env's class or factory too: env={name}:MyEnv")
    versions = [spec for spec in gymnasium.registry.values() if spec.name == name]
    spec = gymnasium.registry.get(name) or max(versions, key=lambda s: s.version or 0, default=None)
    if spec is None:
        raise UsageError(
            f"There is no env or preset called {name}. {suggestion(name, gymnasium.registry)} "
            "Your own env goes as file.py:Name, and a package's as module:Id-v0."
        )
    bare = replace(spec, order_enforce=False, disable_env_checker=True)  # both slow every step
    try:
        limit = {"max_episode_steps": -1} if own_limit else {}
        return _call(gymnasium.make, "env.kwargs", bare, **kwargs | limit)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if family := re.match(r"gymnasium\.envs\.(box2d|mujoco)", str(spec.entry_point)):
            raise imports.missing_extra(name, family[1]) from None
        raise UsageError(f"{name} cannot be made: {error}") from None


def _call(factory: Callable[..., Any], key: str, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return factory(*args, **kwargs)
    except TypeError as error:
        wrong = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        if wrong and wrong[1] == "render_mode":
            raise UsageError('Video needs an env that takes render_mode="rgb_array".') from None
        lacking = re.search(r"missing \d+ required|takes no arguments", str(error))
        raised_by_call = error.__traceback__ and not error.__traceback__.tb_next
        if (wrong and wrong[1] in kwargs) or (lacking and raised_by_call):
            raise UsageError(f"{key}: {str(error).split(' was raised from')[0]}") from None
        raise
