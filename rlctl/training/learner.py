"""The parts that learn, put together from the settings. It knows no folder and no clock."""

import math
from collections.abc import Mapping
from time import perf_counter
from typing import Any

import numpy as np
import torch

from rlctl import machine
from rlctl.algos.registry import find_algorithm
from rlctl.algos.rollout import Rollout, acted
from rlctl.deploy import hardware
from rlctl.envs.batched import open_envs
from rlctl.envs.probe import probe
from rlctl.envs.seat import EnvMistake
from rlctl.envs.spaces import Spaces
from rlctl.errors import RlctlError, UsageError
from rlctl.nets.inputs import has_convolutions
from rlctl.nets.layers import initialise
from rlctl.nets.model import Model
from rlctl.nets.settings import Heads
from rlctl.runs.checkpoint import Checkpoint
from rlctl.training.collector import Collector
from rlctl.training.episodes import EpisodeWindow
from rlctl.training.settings import Settings


class Learner:
    def __init__(self, settings: Settings, cores: int, weights: Checkpoint | None = None) -> None:
        self.settings, self.spaces = settings, probe(settings.env)
        algo, kind = settings.algo_settings(), find_algorithm(settings.algo_name)
        if weights:
            weights.spaces.check_same(self.spaces, "the checkpoint")
        plain = _plain_heads(settings, self.spaces, weights)
        heads = kind.heads(algo, self.spaces, settings.network, plain)
        self.model = model = _new_model(settings, self.spaces, heads, weights)
        self.engine = engine = hardware.choose_engine(model, settings.device, settings.engine)
        self.threads = hardware.choose_threads(model, engine, settings.threads, cores)
        self.bfloat16 = hardware.wants_bfloat16(model, engine, settings.network.precision)
        torch.set_num_threads(self.threads)
        if model.inputs.images and engine.kind == "eager":
            machine.keep_freed_memory()
        model.to(engine.device).use_bfloat16(self.bfloat16)

        slots = settings.env.num_envs * self.spaces.agents
        horizon = algo.horizon_for(settings.env.num_envs, self.spaces.reals)
        self.rollout = Rollout(model, horizon, slots, engine.device)
        self.algorithm = kind(algo, model, self.rollout, engine)
        if not weights:
            self.algorithm.start_policy()
        self.update_statistics = engine.capture(self._update_statistics)
        self.totals = torch.zeros(2, dtype=torch.float64, device=engine.device)
        self.take_totals = engine.capture(self._take_totals)
        self.episodes = EpisodeWindow()
        self.step = self.iteration = 0
        self.update_seconds = 0.0
        self.gamma: float | None = None
        self._follow_time_limit()
        self.envs = open_envs(settings.env, self.spaces, settings.seed, cores)
        correlation = self.algorithm.now["noise_correlation"]
        self.collector = Collector(model, self.envs, self.rollout, correlation, engine)

    def begin(self) -> None:
        try:
            self.envs.begin()
        except EnvMistake as mistake:
            raise self._blame_env(mistake, 0) from None
        self.checkpointable = self.collector.state_dict()

    def collect(self) -> None:
        """Changes nothing that is saved, so it may be broken off."""
        self.scheduled = self.algorithm.follow_schedules(self.step, self.settings.steps)
        # Each iteration's numbers follow from the seed alone, so no generator needs saving.
        self.generator = np.random.default_rng([self.settings.seed, self.iteration])
        try:
            self.finished = self.collector.collect(self.generator)
        except Exception as error:
            if not all(np.isfinite(array).all() for array in self.envs.board.actions):
                raise Diverged(self.step) from None
            if isinstance(error, EnvMistake):
                ahead = (self.collector.steps_taken + 1) * self.rollout.slots
                raise self._blame_env(error, self.step + ahead) from None
            raise

    def learn(self) -> dict[str, Any]:
        """Learns from the rollout, and returns the iteration's figures."""
        started, algorithm = perf_counter(), self.algorithm
        self.episodes.add(self.finished)
        self._follow_time_limit()
        # The normaliser must stay as it was in acting, except for a new model, which ignores it.
        new_model = not self.iteration and self.model.inputs.needs_statistics
        if new_model:
            self.update_statistics()
        if algorithm.pretrains and not self.iteration:
            algorithm.pretrain(self.generator)
        else:
            algorithm.update(self.generator)
        if not new_model:
            self.update_statistics()
        self.take_totals()
        (transitions, weights), figures = self.totals.tolist(), algorithm.meter.read()
        if not math.isfinite(weights + sum(figures.values())):
            raise Diverged(self.step)
        self.step, self.iteration = self.step + int(transitions), self.iteration + 1
        self.checkpointable = self.collector.state_dict()
        self.update_seconds += perf_counter() - started
        return self.episodes.means | figures | {"lr": self.scheduled["lr"], "gamma": self.gamma}

    def _follow_time_limit(self) -> None:
        gamma = self.algorithm.settings.gamma_for(self.episodes.time_limit, self.spaces.reals)
        if gamma != self.gamma:
            self.gamma = gamma
            self.model.gammas.copy_(torch.tensor(self.settings.env.gammas(gamma)))

    def _update_statistics(self) -> None:
        rollout = self.rollout
        self.model.inputs.update(
            [acted(entry) for entry in rollout.observations], acted(rollout.valid)
        )

    def _take_totals(self) -> None:
        """The real transitions, and a sum that is finite only if all weights are."""
        self.totals[0].copy_(acted(self.rollout.valid).sum())
        optimisers = self.algorithm.optimisers.values()
        self.totals[1].copy_(torch.stack([each.weights.sum() for each in optimisers]).sum())

    def _blame_env(self, mistake: EnvMistake, step: int) -> RlctlError:
        return RlctlError(f"{self.settings.env.id}, at step {step:,}: {mistake}.")

    def state_dict(self) -> dict[str, Any]:
        """The state after the last whole iteration, apart from the model."""
        return {
            "iteration": self.iteration,
            "algorithm": self.algorithm.state_dict(),
            "collector": self.checkpointable,
            "episodes": self.episodes.state_dict(),
            "env_seconds": self.collector.env_seconds,
            "update_seconds": self.update_seconds,
            "arithmetic": self.arithmetic,
        }

    def load_state_dict(self, step: int, state: Mapping[str, Any]) -> str | None:
        """Returns why the run will not equal an unbroken one, if it will not."""
        self.step, self.iteration = step, state["iteration"]
        self.collector.env_seconds, self.update_seconds = (
            state["env_seconds"],
            state["update_seconds"],
        )
        self.algorithm.load_state_dict(state["algorithm"])
        self.episodes.load_state_dict(state["episodes"])
        self._follow_time_limit()
        restarted = self.collector.load_state_dict(state["collector"])
        self.checkpointable = self.collector.state_dict()
        if restarted:
            return f"{restarted}. It goes on from new episodes"
        if state["arithmetic"] != self.arithmetic:
            return f"it ran on {state['arithmetic']}, and now rounds as {self.arithmetic} does"
        return None

    @property
    def arithmetic(self) -> str:
        """All that decides how numbers are rounded."""
        threads = f"{self.threads} thread" + "s" * (self.threads > 1)
        precision = "bfloat16" if self.bfloat16 else "float32"
        return f"{self.engine.device.type}, {self.engine.kind} engine, {threads}, {precision}"

    def close(self) -> None:
        self.envs.close()


class Diverged(RlctlError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The update diverged after step {step:,}: a loss, a weight or an action is not "
            "finite. The checkpoints from before are sound. Try a lower algo.lr."
        )


def _plain_heads(settings: Settings, spaces: Spaces, saved: Checkpoint | None) -> Heads:
    network = settings.network
    streams = tuple(stream.weight for stream in settings.env.all_streams.values())
    if saved and saved.config["network"] == settings.as_data()["network"]:
        old = saved.heads
        return Heads(streams, old.shared, hidden=old.hidden, encoders=old.encoders)
    # Convolutions cost too much to run twice; dense layers learn better apart.
    by_default = has_convolutions(spaces, network) and network.critic_hidden is None
    return Heads(streams, by_default if network.shared == "auto" else network.shared)


def _new_model(settings: Settings, spaces: Spaces, heads: Heads, saved: Checkpoint | None) -> Model:
    torch.set_num_threads(1)  # the starting weights must not depend on the cores
    torch.manual_seed(settings.seed)
    model = Model(spaces, settings.network, heads)
    if saved:
        _check_same_model(saved, model)
        model.load_arrays(saved.model)
    else:
        initialise(model)
    return model


def _check_same_model(saved: Checkpoint, model: Model) -> None:
    ours = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    theirs = {name: array.shape for name, array in saved.model.items()}
    for name in (name for name in ours | theirs if ours.get(name) != theirs.get(name)):
        raise UsageError(
            f"The checkpoint's network is not this run's: {name} is {theirs.get(name, 'absent')} "
            f"there and {ours.get(name, 'absent')} here. Use its network, algo and "
            "env.streams settings."
        )
