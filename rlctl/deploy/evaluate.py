"""Evaluates a saved run, as `rlctl eval` does."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from rlctl import machine
from rlctl.deploy import video as videos
from rlctl.deploy.evaluation import Evaluation, Evaluator, Watcher
from rlctl.deploy.hardware import choose_engine, choose_threads
from rlctl.deploy.policy import Policy
from rlctl.deploy.recording import Recorder
from rlctl.deploy.saved import load_model
from rlctl.envs.games import Plan
from rlctl.envs.probe import probe
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError
from rlctl.runs import trust as signatures
from rlctl.schema import checked, overridden

MOST_EPISODES = 1_000_000


def evaluate(
    path: str | Path,
    episodes: int = 20,
    *,
    seed: int = 0,
    sample: bool = False,
    best: bool = False,
    trust: bool = False,
    overrides: Mapping[str, Any] | None = None,
    video: Path | None = None,
    record: Path | None = None,
    watchers: Sequence[Watcher] = (),
) -> Evaluation:
    """Plays `episodes` episodes. `overrides` changes the env, as in {"env.kwargs.g": 12}."""
    if not 1 <= episodes <= MOST_EPISODES or seed < 0:
        raise UsageError(f"Play from 1 to {MOST_EPISODES:,} episodes, with a seed of 0 or more.")
    overrides = overrides or {}
    for key in (
        key for key in overrides if not key.startswith("env.") and key not in ("device", "engine")
    ):
        raise UsageError(
            f"{key} cannot apply to an evaluation: only env keys, device and engine can."
        )
    if video:
        videos.prepare_video(video)
    model, checkpoint = load_model(Path(path), best, trust)
    config = overridden(
        {"device": "auto", "engine": "auto"} | {"env": checkpoint.config["env"]}, overrides
    )
    settings = checked(config["env"], EnvSettings, "env")
    stored = checked(checkpoint.config["env"], EnvSettings, "env").code
    signatures.check(checkpoint, [name for name in settings.code if name in stored], trust)
    settings = settings.with_absolute_paths()
    spaces = probe(settings)
    checkpoint.spaces.check_same(spaces, "training")

    engine, cores = choose_engine(model, config["device"], config["engine"]), machine.cores()
    recorder, plan = Recorder(), Plan(seed, episodes, render=video is not None)
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(choose_threads(model, engine, cores))
        evaluator = Evaluator(
            model.to(engine.device), settings, spaces, plan, engine, sample=sample, cores=cores
        )
        stack.enter_context(closing(evaluator))
        watchers = [*watchers, *[recorder] * (record is not None)]
        if video:
            filmed, repeats = evaluator.envs.group.games[0].env, settings.repeats
            watchers.append(
                stack.enter_context(
                    videos.filming(video, filmed, 1 if settings.is_atari else repeats)
                )
            )
        result = evaluator.run(watchers)
    if record:
        recorder.save(record, Policy(model.cpu(), checkpoint.config))
    return result
