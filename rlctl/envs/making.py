"""Makes one env, Gymnasium or PettingZoo, from its settings."""

import copy
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rlctl import imports
from rlctl.envs import atari
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError, suggestion


def make_env(settings: EnvSettings, *, render: bool = False) -> Any:
    settings = copy.deepcopy(settings)  # an env may change a list that it is given
    kwargs = settings.kwargs | ({"render_mode": "rgb_array"} if render else {})
    source, _, name = settings.id.rpartition(":")
    module = imports.load_module(source) if source else None
    if settings.is_atari:
        ale = imports.require("ale_py", extra="atari", purpose=name)
        with _blaming("env.kwargs", ale.AtariEnv, (), kwargs | {"game": name}):
            env = atari.make_single(settings, kwargs)
    elif module and (hasattr(module, name) or not _is_registered(name)):
        factory = imports.load(settings.id)
        with _blaming("env.kwargs", factory, (), kwargs):
            env = factory(**kwargs)
        if settings.max_steps and settings.wrappers and isinstance(env, gymnasium.Env):
            env = gymnasium.wrappers.TimeLimit(env, settings.max_steps)  # some wrappers read it
    else:
        env = _make_registered(name, kwargs, settings.max_steps)
    for wrapper, arguments in settings.wrapper_calls:
        reference = f"gymnasium.wrappers:{wrapper}" if wrapper.isidentifier() else wrapper
        wrap = imports.load(reference)
        with _blaming("env.wrappers", wrap, (env,), arguments):
            env = wrap(env, **arguments)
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


def _make_registered(name: str, kwargs: dict[str, Any], max_steps: int | None) -> Any:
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
        limit: dict[str, Any] = {"max_episode_steps": max_steps} if max_steps else {}
        entry = spec.entry_point
        factory = load_env_creator(entry) if isinstance(entry, str) else entry
        with _blaming("env.kwargs", factory, (), spec.kwargs | kwargs):
            return gymnasium.make(bare, **kwargs | limit)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if family := re.match(r"gymnasium\.envs\.(box2d|mujoco)", str(spec.entry_point)):
            raise imports.missing_extra(name, family[1]) from None
        raise UsageError(f"{name} cannot be made: {error}") from None


@contextmanager
def _blaming(key: str, factory: Any, args: tuple[Any, ...], kwargs: Any) -> Iterator[None]:
    """Tells arguments that do not fit, a mistake in `key`, from a fault inside `factory`."""
    try:
        yield
    except TypeError as error:
        name = getattr(factory, "__name__", "the env")
        known = {
            each.name: each.default
            for each in list(inspect.signature(factory).parameters.values())[len(args) :]
            if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
        }
        for wrong in (each for each in kwargs if each not in known):
            if not re.search(rf"argument '{re.escape(wrong)}'|takes no arguments", str(error)):
                continue
            if wrong == "render_mode":
                raise UsageError(f'Video needs {name} to take render_mode="rgb_array".') from None
            hint = suggestion(wrong, known) if known else "Leave it out."
            raise UsageError(f"{key}: {name} has no argument {wrong}. {hint}") from None
        required = [each for each in known if known[each] is inspect.Parameter.empty]
        if lacking := [each for each in required if each not in kwargs]:
            raise UsageError(f"{name} needs {' and '.join(lacking)}, set in {key}.") from None
        raise
