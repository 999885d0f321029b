"""Builds the model, envs and algorithm from the settings, and runs their iterations."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace as with_changes

from rlctl import machine
from rlctl.acting import devices
from rlctl.acting.collector import Collector
from rlctl.algos.registry import find_algorithm
from rlctl.algos.rollout import Rollout, acted
from rlctl.envs.arrays import on_host
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.findings import Findings
from rlctl.envs.opening import open_envs
from rlctl.envs.probe import probe
from rlctl.envs.protocol import Episode
from rlctl.envs.surroundings import running_env_code
from rlctl.envs.values import EnvMistake
from rlctl.errors import RlctlError
from rlctl.schema import checked, overridden
from rlctl.storage.checkpoint import Checkpoint
from rlctl.training import auto
from rlctl.training.building import build_model
from rlctl.training.episodes import EpisodeWindow
from rlctl.training.normalising import ObservationStatistics
from rlctl.training.rewards import GAP, RewardLimiter
from rlctl.training.roles import with_critic_only
from rlctl.training.settings import Settings


class Learner:
    def __init__(
        self,
        settings: Settings,
        cores: int,
        weights: Checkpoint | None = None,
        *,
        resumes: bool = False,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        """It starts from `weights`. If it `resumes` their run, it keeps what `auto` came to."""
        self.settings, self.notify = settings, notify
        self.step = self.iteration = 0
        self.update_seconds = 0.0
        self.episodes = EpisodeWindow()
        self.reward_limiter = RewardLimiter(len(settings.env.all_streams))
        self.has_limited_rewards = False
        self.gamma: float | None = None
        self.checkpointable: dict[str, Any] = {}  # the collector's state after the last iteration
        # What `collect` leaves for `learn`.
        self.scheduled: dict[str, float] = {}
        self.generator = np.random.default_rng(settings.seed)
        self.finished: list[Collection[Episode]] = []

        with running_env_code(settings.env), ExitStack() as stack:
            findings = probe(
                settings.env,
                evaluates=settings.eval.every != 0,
                seed=settings.seed,
                with_state=settings.network.central_critic,
            )
            stack.enter_context(closing(findings))
            trained = weights.spaces if weights else None
            if trained:
                trained.check_same(findings.spaces, "the checkpoint")
            self.spaces = with_critic_only(findings, settings.network, trained)
            self.findings = findings = replace(findings, spaces=self.spaces)
            self.resolved = auto.resolve_numbers(
                settings, settings.algo_settings(), findings, weights if resumes else None
            )
            in_effect = checked(overridden(settings.as_data(), self.resolved), Settings)
            # From here on the budget is a number, in the run's stored config too.
            self.settings = settings = with_changes(settings, steps=in_effect.steps)
            algo, kind = in_effect.algo_settings(), find_algorithm(settings.algo_name)

            plain = auto.plain_heads(settings, self.spaces, weights)
            heads = kind.heads(algo, self.spaces, settings.network, plain)
            self.model = model = build_model(settings, self.spaces, heads, weights)
            env = with_changes(settings.env, num_envs=in_effect.env.num_envs)
            slots = env.num_envs * self.spaces.agents
            rows = min(int(getattr(algo, "minibatch", 0) or 0), int(algo.horizon) * slots)
            gpu = _simulators_gpu(findings)
            device = str(gpu) if gpu and settings.device == "auto" else settings.device
            self.engine = engine = devices.choose_engine(
                model, device, settings.engine, notify, rows=rows
            )
            self.threads = devices.choose_threads(model, engine, settings.threads, cores, rows)
            self.bfloat16 = devices.wants_bfloat16(model, engine, settings.network.precision)
            torch.set_num_threads(self.threads)
            if model.inputs.images and engine.kind == "eager":
                machine.keep_freed_memory()
            model.to(engine.device).use_bfloat16(self.bfloat16)

            self.rollout = Rollout(model, int(algo.horizon), slots, engine.device)
            # Workers start up while the algorithm is compiled.
            staggers = in_effect.env.stagger is True
            plan = EpisodePlan(settings.seed, steps=settings.budget, staggers=staggers)
            self.envs = open_envs(env, findings, plan, cores, gpu if gpu == engine.device else None)
            stack.enter_context(closing(self.envs))

            is_unproven = ":" in settings.algo_name and engine.check == "off"
            for_algorithm = replace(engine, check="start") if is_unproven else engine
            with self._updating():
                self.algorithm = kind(algo, model, self.rollout, for_algorithm)
            if not weights:
                self.algorithm.start_policy()
            self.statistics = ObservationStatistics(model.inputs, self.rollout, engine)
            self.totals = torch.zeros(2, dtype=torch.float64, device=engine.device)
            self.take_totals = engine.capture(self._take_totals)
            self._follow_time_limit()

            correlation = self.algorithm.scheduled["noise_correlation"]
            self.collector = Collector(model, self.envs, self.rollout, correlation, engine)
            self._resources = stack.pop_all()

    def begin(self) -> None:
        try:
            with running_env_code(self.settings.env):
                self.envs.begin()
        except EnvMistake as mistake:
            raise self._blame_env(mistake, 0) from None
        self.checkpointable = self.collector.state_dict()

    def collect(self) -> None:
        """Collects a rollout. It changes nothing that is saved, so it may be broken off."""
        self.scheduled = self.algorithm.follow_schedules(self.step, self.settings.budget)
        # Each iteration's numbers follow from the seed alone, so no generator needs saving.
        self.generator = np.random.default_rng([self.settings.seed, self.iteration])
        try:
            self.finished = self.collector.collect(self.generator)
        except Exception as error:
            if not all(np.isfinite(on_host(array)).all() for array in self.envs.buffers.actions):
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
        self._limit_rewards()
        # The normaliser must stay as it was in acting, except for a new model, which ignores it.
        new_model = not self.iteration and self.model.inputs.needs_statistics
        if new_model:
            self.statistics.update()
        with self._updating():
            if self.iteration:
                algorithm.update(self.generator)
            else:
                algorithm.first_update(self.generator)
        if not new_model:
            self.statistics.update()
        self.take_totals()
        (transitions, weights), figures = self.totals.tolist(), algorithm.meter.read()
        if not math.isfinite(weights + sum(figures.values())):
            raise Diverged(self.step)
        self.step, self.iteration = self.step + int(transitions), self.iteration + 1
        self.checkpointable = self.collector.state_dict()
        self.update_seconds += perf_counter() - started
        return self.episodes.means | figures | {"lr": self.scheduled["lr"], "gamma": self.gamma}

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Gives a user's modules their training mode, and random numbers that a resume repeats."""
        if not self.settings.has_own_learning_code:
            yield
            return
        device = self.engine.device
        (seed,) = np.random.SeedSequence([self.settings.seed, self.iteration, 1]).generate_state(1)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            self.model.train()
            try:
                yield
            finally:
                self.model.eval()

    @contextmanager
    def lending_env(self) -> Iterator[None]:
        """Where evaluation must use the training env, takes up its episode again afterwards."""
        yield
        if self.findings.arrangement == "alone":
            self.envs.load_state_dict(self.checkpointable["envs"])

    def _limit_rewards(self) -> None:
        outlier = self.reward_limiter.limit(self.rollout.reward[1:].flatten(0, 1))
        if outlier and not self.has_limited_rewards:
            self.has_limited_rewards = True
            self.notify(
                f"After step {self.step:,} the env gave a reward of {outlier[0]:g}, over {GAP:,} "
                f"times the size of the others. Learning took it as {outlier[1]:g}. If such "
                "rewards keep coming, they will count in full."
            )

    def _follow_time_limit(self) -> None:
        gamma = float(self.algorithm.settings.gamma)
        if "algo.gamma" in self.resolved:
            gamma = auto.gamma_within(self.episodes.time_limit, gamma)
        if gamma != self.gamma:
            self.gamma = gamma
            self.model.gammas.copy_(torch.tensor(self.settings.env.gammas(gamma)))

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
            "rewards": self.reward_limiter.state_dict(),
            "env_seconds": self.collector.env_seconds,
            "update_seconds": self.update_seconds,
            "arithmetic": self.arithmetic,
        }

    def load_state_dict(self, step: int, state: Mapping[str, Any], same_task: bool) -> str | None:
        """Restores the state. Returns why the run will differ from an unbroken one, if it will."""
        self.step, self.iteration = step, state["iteration"]
        self.collector.env_seconds = state["env_seconds"]
        self.update_seconds = state["update_seconds"]
        self.algorithm.load_state_dict(state["algorithm"])
        self.episodes.load_state_dict(state["episodes"])
        self.reward_limiter.load_state_dict(state["rewards"])
        self._follow_time_limit()
        with running_env_code(self.settings.env):
            lost = self.collector.load_state_dict(state["collector"], same_task)
        self.checkpointable = self.collector.state_dict()
        reasons = [lost] if lost else []
        if state["algorithm"]["optimisers"] is None:
            reasons.append("the optimisers' state could not be read, so they start anew")
        if not lost and state["arithmetic"] != self.arithmetic:
            reasons.append(
                f"it ran on {state['arithmetic']}, and now rounds as {self.arithmetic} does"
            )
        return "; ".join(reasons) or None

    @property
    def arithmetic(self) -> str:
        """All that decides how numbers are rounded."""
        threads = f"{self.threads} threads" if self.threads > 1 else "1 thread"
        precision = "bfloat16" if self.bfloat16 else "float32"
        return f"{self.engine.device.type}, {self.engine.kind} engine, {threads}, {precision}"

    def close(self) -> None:
        with running_env_code(self.settings.env):
            self._resources.close()


def _simulators_gpu(findings: Findings) -> torch.device | None:
    """The GPU that holds a batched env's tensors, if one does."""
    device = findings.instance.env.device if findings.is_simulator and findings.instance else None
    if device is None or torch.device(device).type != "cuda":
        return None
    return torch.device("cuda", torch.device(device).index or 0)


class Diverged(RlctlError):
    def __init__(self, step: int) -> None:
        super().__init__(
            f"The update diverged after step {step:,}: a loss, a weight or an action is not "
            "finite. The checkpoints from before are sound. Try a lower algo.lr."
        )
