"""Makes one env, be it Gymnasium's, PettingZoo's or a simulator, from its settings."""

import copy
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rlctl import imports
from rlctl.envs.backends.atari.family import Atari
from rlctl.envs.backends.atari.games import make_single
from rlctl.envs.backends.atari.ids import names_atari_game
from rlctl.envs.check import contract
from rlctl.envs.conventions.base import sub_envs
from rlctl.envs.conventions.recognising import adapted, convention_of
from rlctl.envs.factory import is_importable
from rlctl.envs.family import Family
from rlctl.envs.open_spiel import check_game_name, unwrap_shimmy
from rlctl.envs.pettingzoo_ids import registered_factory, registered_ids
from rlctl.envs.settings import EnvSettings
from rlctl.envs.simulator import Simulator
from rlctl.errors import UsageError, suggestion

# Where wrappers keep other things than Gymnasium envs, in PettingZoo and Stable-Baselines3.
INNER_ENVS = ("env", "aec_env", "venv")


def make_env(settings: EnvSettings, *, render: bool = False) -> Any:
    settings = copy.deepcopy(settings)  # an env may change a list that it is given
    kwargs = settings.kwargs | ({"render_mode": "rgb_array"} if render else {})
    if settings.backend == "vector":
        env = _make_vector(settings, kwargs)
    elif factory := _factory(settings):
        env = _make_by_factory(factory, settings, kwargs)
    elif names_atari_game(settings.id):
        ale = imports.require("ale_py", extra="atari", purpose=settings.id)
        with _blaming("env.kwargs", ale.AtariEnv, (), kwargs | {"game": settings.id}):
            env = make_single(settings, kwargs)
    else:
        env = _make_registered(settings, kwargs)
    try:
        return _finished(unwrap_shimmy(env), settings)
    except UsageError:
        with suppress(Exception):  # it may have started a simulator, or not be an env at all
            if not settings.is_one_object:
                env.close()
        raise


def _finished(env: Any, settings: EnvSettings) -> Any:
    """The env in its wrappers, and checked. A batched one comes back as a `Simulator`."""
    if isinstance(env, Simulator):
        if settings.wrappers:
            raise UsageError(f"{settings.id} is a Simulator, which cannot take env.wrappers.")
        contract.check_simulator(env, settings)
        return env
    is_batched = convention_of(env, settings.id) is not None
    library = "gymnasium.wrappers.vector" if is_batched else "gymnasium.wrappers"
    for wrapper, arguments in settings.wrapper_calls:
        reference = f"{library}:{wrapper}" if wrapper.isidentifier() else wrapper
        env = _wrapped(env, imports.load(reference), arguments)
    if convention := convention_of(env, settings.id):
        inside = [layer for each in sub_envs(env)[:1] for layer in layers(each)]
        contract.check_not_normalising([*layers(env), *inside], settings.id)
        env = adapted(env, convention, settings.id)
        contract.check_simulator(env, settings)
    else:
        contract.check_env(layers(env), settings.id)
    return env


def _factory(settings: EnvSettings) -> Any:
    """The class or function that makes the env, or None for a registered id."""
    if settings.factory:
        return settings.factory.make
    if not is_importable(settings.id):
        raise UsageError(
            f"This run's env, {settings.id}, was given in Python and has no name to import. Give "
            "it again: env=make_env in Python, or env=file.py:make_env in the shell."
        )
    module, name = env_module(settings), settings.id.rpartition(":")[2]
    if module and (hasattr(module, name) or not _is_registered(name)):
        return imports.load(settings.id)
    is_gymnasiums = name in gymnasium.registry or settings.is_atari
    return None if is_gymnasiums else registered_factory(name)


def _make_by_factory(factory: Any, settings: EnvSettings, kwargs: dict[str, Any]) -> Any:
    if settings.is_one_object:
        if settings.kwargs:
            raise UsageError(f"{settings.id} is made already, so env.kwargs cannot reach it.")
        kwargs = {}  # it draws if it was made to
    check_game_name(factory, kwargs)
    with _blaming("env.kwargs", factory, (), kwargs := _size(factory, settings) | kwargs):
        env = factory(**_with_tuples(factory, kwargs))
    is_single = isinstance(env, gymnasium.Env) and not convention_of(env, settings.id)
    if settings.max_steps and settings.wrappers and is_single:
        return gymnasium.wrappers.TimeLimit(env, settings.max_steps)  # some wrappers read it
    return env


def _size(factory: Any, settings: EnvSettings) -> dict[str, int]:
    """`num_envs` as an argument, for a factory that has that parameter and leaves it open."""
    try:
        parameters = inspect.signature(factory).parameters
    except ValueError:  # a class of compiled code may have no signature
        return {}
    is_open = "num_envs" in parameters and "num_envs" not in getattr(factory, "keywords", {})
    return {"num_envs": settings.count} if is_open else {}


def is_resizable(settings: EnvSettings) -> bool:
    """Whether a batched env is made with as many envs as `settings` asks for."""
    if settings.backend != "gymnasium":
        return True
    factory = _factory(settings) or _entry_point(_spec(settings))
    return "num_envs" not in settings.kwargs and bool(_size(factory, settings))


def family_of(settings: EnvSettings) -> Family:
    return Atari(settings) if settings.is_atari else Family(settings)


def env_module(settings: EnvSettings) -> ModuleType | None:
    """Imports the module that the env's id names, if it has to be loaded from one."""
    source = "" if settings.factory else settings.id.rpartition(":")[0]
    return imports.load_module(source) if source else None


def layers(env: Any) -> list[Any]:
    """The env's wrappers, outermost first, then the env itself and any envs that it holds."""
    found = [env]
    for layer in found:
        for name, value in getattr(layer, "__dict__", {}).items():
            is_env = isinstance(value, gymnasium.Env) or (
                name in INNER_ENVS and hasattr(value, "step")
            )
            if is_env and not any(value is each for each in found):
                found.append(value)
    return found


def time_limit_of(env: Any) -> int | None:
    """The least limit in the env's registration and its `TimeLimit` wrappers."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(filter(None, limits), default=None)


def is_pettingzoo(env: Any) -> bool:
    return hasattr(env, "possible_agents") or takes_turns(env)


def takes_turns(env: Any) -> bool:
    """Whether it follows PettingZoo's AEC API."""
    return hasattr(env, "agent_iter")


def needs_rebuilding(settings: EnvSettings, env: Any) -> bool:
    if settings.is_one_object:
        return False
    if settings.rebuild != "auto":
        return settings.rebuild
    # These keep one Box2D world, whose solver order depends on all earlier episodes.
    return type(getattr(env, "unwrapped", env)).__module__ in (
        "gymnasium.envs.box2d.bipedal_walker",
        "gymnasium.envs.box2d.car_racing",
    )


def _is_registered(name: str) -> bool:
    return not name.isidentifier() or any(s.name == name for s in gymnasium.registry.values())


def _spec(settings: EnvSettings) -> EnvSpec:
    name = settings.id.rpartition(":")[2]
    if name.endswith(".py"):
        raise UsageError(f"Name the env's class or factory too: env={name}:MyEnv")
    versions = [spec for spec in gymnasium.registry.values() if spec.name == name]
    spec = gymnasium.registry.get(name) or max(versions, key=lambda s: s.version or 0, default=None)
    if spec is None:
        known = [*gymnasium.registry, *registered_ids(name)]
        raise UsageError(
            f"There is no env or preset called {name}. {suggestion(name, known)} "
            "Your own env goes as file.py:Name, a package's as module:Id-v0, and EnvPool's with "
            "env.backend=envpool."
        )
    return spec


def _entry_point(spec: EnvSpec, *, vector: bool = False) -> Any:
    entry = spec.vector_entry_point if vector else spec.entry_point
    if entry is None:
        lacking, other = ("a vector", "gymnasium") if vector else ("a single", "vector")
        raise UsageError(
            f"{spec.id} has no entry point for {lacking} env. Use env.backend={other}."
        )
    return load_env_creator(entry) if isinstance(entry, str) else entry


def _make_registered(settings: EnvSettings, kwargs: dict[str, Any]) -> Any:
    spec, name = _spec(settings), settings.id.rpartition(":")[2]
    bare = replace(spec, order_enforce=False, disable_env_checker=True)  # both slow every step
    try:
        limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
        factory = _entry_point(spec)
        size = {} if "num_envs" in spec.kwargs else _size(factory, settings)
        arguments: dict[str, Any] = size | _with_tuples(factory, kwargs) | limit
        with _blaming("env.kwargs", factory, (), spec.kwargs | size | kwargs):
            return gymnasium.make(bare, **arguments)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if family := re.match(r"gymnasium\.envs\.(box2d|mujoco)", str(spec.entry_point)):
            raise imports.missing_extra(name, family[1]) from None
        raise UsageError(f"{name} cannot be made: {error}") from None


def _make_vector(settings: EnvSettings, kwargs: dict[str, Any]) -> Any:
    if _factory(settings) or settings.is_atari:
        raise UsageError(
            "env.backend=vector takes only a Gymnasium id that has a vector env of its own. "
            f"Leave env.backend out for {settings.id}."
        )
    spec = _spec(settings)
    factory = _entry_point(spec, vector=True)
    limit = {"max_episode_steps": settings.max_steps} if settings.max_steps else {}
    arguments: dict[str, Any] = {"num_envs": settings.count} | kwargs | limit
    with _blaming("env.kwargs", factory, (), spec.kwargs | arguments):
        return gymnasium.make_vec(spec, vectorization_mode="vector_entry_point", **arguments)


def _wrapped(env: Any, wrap: Any, arguments: dict[str, Any]) -> Any:
    try:
        with _blaming("env.wrappers", wrap, (env,), arguments):
            return wrap(env, **_with_tuples(wrap, arguments))
    except (AssertionError, TypeError, ValueError, gymnasium.error.Error) as error:
        if not wrap.__module__.startswith("gymnasium."):
            raise  # a fault in the user's own wrapper, which gets its traceback
        reason = str(error) or "it does not fit this env or these arguments"
        raise UsageError(f"env.wrappers: {wrap.__name__} cannot be applied: {reason}") from None


def _with_tuples(factory: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Gives a tuple to each parameter that is annotated as one, since configs have only lists."""
    lists = [name for name, value in kwargs.items() if isinstance(value, list)]
    parameters = inspect.signature(factory).parameters if lists else {}
    tuples = {}
    for name in (name for name in lists if name in parameters):
        annotation = str(parameters[name].annotation).lower()
        if "tuple" in annotation and not re.search("list|sequence", annotation):
            tuples[name] = tuple(kwargs[name])
    return kwargs | tuples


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
        # Only the message tells a keyword that is unknown from a TypeError inside the factory.
        unknown = [
            each
            for each in kwargs
            if each not in known
            and re.search(rf"argument '{re.escape(each)}'|takes no arguments", str(error))
        ]
        if "render_mode" in unknown:
            raise UsageError(
                f'--video and --watch need {name} to take render_mode="rgb_array".'
            ) from None
        if unknown:
            hint = suggestion(unknown[0], known) if known else "Leave it out."
            raise UsageError(f"{key}: {name} has no argument {unknown[0]}. {hint}") from None
        required = [each for each in known if known[each] is inspect.Parameter.empty]
        if lacking := [each for each in required if each not in kwargs]:
            raise UsageError(
                f"{name} needs {' and '.join(lacking)}, set in {key}. For what a config cannot "
                f"hold, such as a table, write a factory function that makes it and returns the "
                f"{name}, and name that as file.py:function."
            ) from None
        raise
