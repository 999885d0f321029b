"""Evaluates a saved run, as `rlctl eval` does."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal

import torch
from msgspec import to_builtins
from msgspec.structs import replace

from rlctl import machine
from rlctl.acting.devices import choose_engine, choose_threads, most_demanding
from rlctl.acting.evaluator import Evaluator, Watcher
from rlctl.acting.results import Evaluation
from rlctl.console import notify
from rlctl.deploy.opponents import Named, Opponent
from rlctl.deploy.policy import Policy
from rlctl.deploy.recording import Recorder
from rlctl.deploy.saved import load_run
from rlctl.deploy.video import check_video, filming
from rlctl.deploy.window import check_screen, showing
from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.factory import Factory
from rlctl.envs.settings import EnvSettings
from rlctl.envs.surroundings import running_env_code
from rlctl.errors import UsageError
from rlctl.schema import Count, Plain, checked, overridden
from rlctl.storage import trust as signatures
from rlctl.storage import variables
from rlctl.storage.checkpoint import Checkpoint
from rlctl.storage.env_files import describe_edits, with_folder
from rlctl.storage.files import check_writable

MOST_EPISODES = 1_000_000
LARGEST_SEED = 2**62
TRAINING_ONLY = ("env.streams", "env.heuristic", "env.backend", "env.stagger", "env.competitive")


class Conditions(Plain, frozen=True):
    """The settings that an evaluation uses. They default to the run's, so that scores repeat."""

    env: EnvSettings
    device: str
    engine: Literal["auto", "eager", "check"]
    threads: Count | Literal["auto"]


def evaluate_saved(
    path: Path,
    episodes: int,
    *,
    seed: int,
    sample: bool | None,
    best: bool,
    trusted: bool,
    overrides: Mapping[str, Any],
    factory: Factory | None,
    video: Path | None,
    record: Path | None,
    watch: bool,
    watchers: Sequence[Watcher],
    opponent: Named | None,
) -> Evaluation:
    """Does the work of `rlctl.evaluate`."""
    if not (1 <= episodes <= MOST_EPISODES and 0 <= seed <= LARGEST_SEED):
        raise UsageError(f"Play 1 to {MOST_EPISODES:,} episodes, with a seed from 0 to 2**62.")
    if video:
        check_video(video)
    if watch:
        check_screen()
    if record:
        check_writable(record, ".npz")
    with variables.restored(path, trusted), ExitStack() as stack:
        run = load_run(path, best, trusted)
        checkpoint = run.checkpoint
        rival = None if opponent is None else Opponent(opponent, trusted)
        if record and (rival or len(run.models) > 1):
            raise UsageError("A recording holds the play of one policy, with no opponent.")
        conditions = _conditions(checkpoint, overrides, trusted)
        settings = replace(conditions.env, factory=factory)
        model, _ = most_demanding([(each, 0) for each in run.models.values()])
        engine, cores = choose_engine(model, conditions.device, conditions.engine), machine.cores()
        renders = bool(video or watch)
        plan = EpisodePlan(seed, episodes, render=renders, records=bool(record))
        recorder = Recorder(episodes)
        watchers = [*watchers, recorder] if record else list(watchers)
        video = video and video.absolute()  # the env may work in another folder
        stack.enter_context(running_env_code(settings))
        evaluates = checkpoint.config["eval"].get("every") != 0
        # A simulator that takes `num_envs` needs no more than there are episodes.
        settings = replace(settings, num_envs=min(settings.count, episodes))
        if watch or (rival and rival.function):  # one episode after another, in this process
            settings, evaluates = replace(settings, num_envs=1, workers=0), False
        findings = probe(
            settings,
            evaluates=evaluates,
            render=renders,
            seed=seed,
            with_state=run.needs_state or bool(rival and rival.run and rival.run.needs_state),
        )
        stack.enter_context(closing(findings))
        models = run.models_for(findings.policies, "training")
        if rival:
            rival.check(findings)
        for notice in filter(None, [findings.choice, describe_edits(checkpoint, settings)]):
            notify(notice)
        torch.set_num_threads(choose_threads(model, engine, conditions.threads, cores))
        models = {name: each.to(engine.device) for name, each in models.items()}
        evaluator = Evaluator(models, settings, findings, plan, engine, cores)
        stack.enter_context(closing(evaluator))
        if video:
            watchers.append(stack.enter_context(filming(video, evaluator.envs, settings)))
        if watch:
            watchers.append(stack.enter_context(showing(evaluator.envs, settings)))
        mode = checkpoint.mode_for(sample)
        result = (
            evaluator.match(mode, rival.player(evaluator, findings), seed, watchers)
            if rival
            else evaluator.run(mode, watchers)
        )
    if record:
        recorder.save(record, Policy(model.cpu(), checkpoint))
    return dataclasses.replace(result, step=checkpoint.step)


def _conditions(checkpoint: Checkpoint, overrides: Mapping[str, Any], trust: bool) -> Conditions:
    saved = {key: checkpoint.config[key] for key in Conditions.__struct_fields__}
    stored = checked(saved["env"], EnvSettings, "env")
    stored = stored.for_evaluation(checkpoint.config["eval"]["env"])
    saved["env"] = to_builtins(stored)
    overrides = {re.sub(r"^eval\.env\b", "env", key): value for key, value in overrides.items()}
    for key in overrides:
        if key.partition(".")[0] not in saved or key.startswith(TRAINING_ONLY):
            raise UsageError(
                f"{key} has no effect on an evaluation. You can change the env, as in "
                "env.kwargs.g=12, or the device, engine or threads."
            )
    if saved["engine"] == "check":
        saved["engine"] = "auto"  # the same numbers, sooner
    gpu = int(saved["device"].partition(":")[2] or 0)
    if saved["device"] != "cpu" and gpu >= torch.cuda.device_count():
        saved["device"] = "auto"  # trained on another machine
    conditions = checked(overridden(saved, with_folder(checkpoint, overrides, trust)), Conditions)
    env = replace(conditions.env, heuristic=None)
    signatures.check(checkpoint, [name for name in env.code if name in stored.code], trust)
    return replace(conditions, env=env.with_absolute_paths())
