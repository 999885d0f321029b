"""Which settings may differ from a checkpoint's, on resuming it or starting from its weights."""

from collections.abc import Mapping
from typing import Any

import msgspec
import torch
from msgspec.structs import replace

from rlctl.algos.settings import AlgoSettings
from rlctl.envs.factory import is_importable
from rlctl.envs.opening import threaded_simulator
from rlctl.errors import UsageError
from rlctl.imports import anchored
from rlctl.schema import checked, flattened, overridden
from rlctl.storage import trust
from rlctl.storage.checkpoint import Checkpoint
from rlctl.storage.env_files import with_folder
from rlctl.training.deadline import NO_LIMIT
from rlctl.training.settings import Settings, resolve

# What the saved state is built around. Each algorithm adds its own.
FIXED = (
    "seed",
    "init_from",
    "demos",
    "network",
    "checkpoint.path",
    "env.num_envs",
    "env.backend",
    "env.stagger",
    "env.stack",
    "env.drop",
    "env.streams",
    "env.policies",
    "env.competitive",
    "env.atari_size",
    "env.atari_threads",
)
# What decides the outcome of an action.
DYNAMICS = ("env.id", "env.kwargs", "env.wrappers", "env.action_repeat")
# What decides the episodes that an evaluation plays, and their score.
TASK = (*DYNAMICS, "env.max_steps", "eval.env", "eval.metric")
# What an env is made from. Its saved attributes could undo a change to these.
ENV_ARGUMENTS = ("env.kwargs", "env.wrappers")
# What may change the time limit that a run has measured.
EPISODE_LENGTHS = (*ENV_ARGUMENTS, "env.max_steps", "env.action_repeat")
# What the weights mean. A misfit in the other network settings shows in their shapes.
ARCHITECTURE = tuple(
    f"network.{key}"
    for key in (
        *("hidden", "activation", "critic_activation", "memory", "same_padding"),
        *("normalise_observations", "normalise_values"),
    )
)


def differing(saved: Checkpoint, settings: Settings, within: tuple[str, ...]) -> dict[str, Any]:
    """The keys at or under those `within` that `settings` changes, with their saved values."""
    old, new = flattened(saved.config), flattened(settings.as_data())
    prefixes = tuple(f"{key}." for key in within)
    return {  # compared as text, since an env's argument may be NaN
        key: old.get(key)
        for key in new | old
        if f"{key}.".startswith(prefixes) and repr(old.get(key, {})) != repr(new.get(key, {}))
    }


def of_task(saved: Checkpoint, settings: Settings, within: tuple[str, ...] = TASK) -> list[str]:
    """The changed keys that make evaluation play other episodes, or just those `within`.

    An env without a name has to be given again, so that is taken for the same env.
    """
    was_named = is_importable(saved.config["env"]["id"])
    return [key for key in differing(saved, settings, within) if was_named or key != "env.id"]


def resumed_settings(saved: Checkpoint, overrides: Mapping[str, Any], trusted: bool) -> Settings:
    """The checkpoint's settings with the overrides applied. Refuses a change to a fixed key.

    `steps` alone extends a run that has met a `stop` setting, so it turns those off.
    """
    if saved.training.ended_early and "steps" in overrides and not _names_stop(overrides):
        overrides = {**overrides, "stop.score": None, "stop.minutes": None}
    config = overridden(saved.config, with_folder(saved, overrides, trusted))
    stored, wanted = checked(saved.config, Settings), checked(config, Settings)
    trust.check(saved, [name for name in wanted.code if name in stored.code], trusted)
    if anchored(wanted.algo_name) != anchored(stored.algo_name):
        raise _refusal("algo.name", stored.algo_name)
    settings = resolve(config)
    if settings.steps == "auto":
        settings = replace(settings, steps=stored.steps)
    fixed = FIXED + tuple(f"algo.{key}" for key in settings.algo_settings().fixed)
    if stored.env.backend == settings.env.backend and threaded_simulator(
        stored.env
    ) != threaded_simulator(settings.env):
        fixed += ("env",)  # the change would move the envs to another back end
    if refused := differing(saved, settings, fixed):
        raise _refusal(*next(iter(refused.items())))
    if settings.budget < saved.step and settings.budget != stored.budget:
        raise UsageError(
            f"steps={settings.budget} is the run's total, and {saved.step:,} are done."
        )
    if settings.budget == NO_LIMIT and not settings.stop.minutes:
        raise UsageError("Without stop.minutes this run would never end. Give it steps=.")
    on_gpu = settings.device.startswith("cuda")
    if on_gpu and "device" not in overrides and not torch.cuda.is_available():
        return replace(settings, device="auto")  # a GPU's run goes on where there is none
    return settings


def is_finished(saved: Checkpoint, settings: Settings, overrides: Mapping[str, Any]) -> bool:
    if saved.step >= settings.budget:
        return saved.training.logged
    has_new_stop = bool(differing(saved, settings, ("stop",)))
    return saved.training.ended_early and "steps" not in overrides and not has_new_stop


def extension(saved: Checkpoint, settings: Settings) -> dict[str, float]:
    """Overrides that would make a finished run go on."""
    if settings.budget == NO_LIMIT and settings.stop.minutes:
        return {"stop.minutes": 2 * settings.stop.minutes}
    return {"steps": max(2 * saved.step, settings.budget)}


def _names_stop(overrides: Mapping[str, Any]) -> bool:
    return any(key.partition(".")[0] == "stop" for key in overrides)


def check_same_network(saved: Checkpoint, settings: Settings) -> None:
    wanted = flattened(settings.as_data())
    for key, value in differing(saved, settings, ARCHITECTURE).items():
        if "auto" not in (value, wanted[key]):
            raise UsageError(f"The weights of init_from need {_typed(key, value)}. Add that.")


def describe_schedules(saved: Checkpoint, algo: AlgoSettings, budget: int) -> str:
    """What a new total of steps does to the schedules of the first policy, which has `algo`."""
    resolved = next(iter(saved.policies.values())).resolved
    stored = checked(saved.config, Settings).with_numbers(resolved)
    before = stored.algo_settings().scheduled_values(saved.step, stored.budget)
    after = algo.scheduled_values(saved.step, budget)
    jumps = [
        f"algo.{name} goes from {before[name]:.3g} to {after[name]:.3g}"
        for name in after
        if before[name] != after[name]
    ]
    now = f": {', '.join(jumps)}" if jumps else ""
    return f"Schedules now span {budget:,} steps in place of {stored.budget:,}{now}."


def _refusal(key: str, value: Any) -> UsageError:
    return UsageError(
        f"{key} cannot change on resuming: the run has {_typed(key, value)}. Start a new run with "
        "rlctl train; init_from=PATH keeps the weights where they fit."
    )


def _typed(key: str, value: Any) -> str:
    """The override as it would be typed."""
    return f"{key}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
