"""Opens the envs, gives each policy its learner, and runs their iterations."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from time import perf_counter
from typing import Any

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from rlctl import machine
from rlctl.acting import devices
from rlctl.algos.rollout import Rollout
from rlctl.envs.arrays import on_host
from rlctl.envs.check.findings import Findings
from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.opening import open_envs
from rlctl.envs.protocol import Episode, State
from rlctl.envs.surroundings import running_env_code
from rlctl.envs.values import EnvMistake
from rlctl.errors import RlctlError, UsageError
from rlctl.nets.model import Model
from rlctl.reports.display import OnProgress, ignore_progress
from rlctl.schema import NonNegative, Whole
from rlctl.storage.checkpoint import Checkpoint, own_or_only
from rlctl.storage.metrics import Row, by_policy
from rlctl.training import auto
from rlctl.training.building import build_policies
from rlctl.training.demonstrations import read_demonstrations
from rlctl.training.episodes import means_over
from rlctl.training.evaluation_env import probe_evaluation_env
from rlctl.training.policy_learner import Diverged, PolicyLearner
from rlctl.training.roles import with_roles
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
        """Probes and opens the envs, and builds each policy, from `weights` if they are given.

        If it `resumes` their run, it keeps what `auto` came to.
        """
        self.step = self.iteration = 0
        self.env_seconds = self.update_seconds = 0.0
        self.env_state: State = {}  # after the last whole iteration
        # What `collect` leaves for `learn`.
        self.generator = np.random.default_rng(settings.seed)
        self.finished: list[Collection[Episode]] = []
        self.ticks = 0  # of the rollout under way

        with running_env_code(settings.env), ExitStack() as stack:
            findings = probe(
                settings.env,
                evaluates=settings.eval.every != 0,
                seed=settings.seed,
                with_state=settings.network.central_critic,
            )
            stack.enter_context(closing(findings))
            self.evaluation_findings = probe_evaluation_env(settings, findings)
            if self.evaluation_findings:
                stack.enter_context(closing(self.evaluation_findings))
            trained = weights.fitted_to(findings.policies, "the checkpoint") if weights else {}
            self.findings = findings = with_roles(findings, settings.network, trained)
            self.resolved = auto.resolve_for_run(settings, findings, weights if resumes else None)
            in_effect = settings.with_numbers(self.resolved)
            self.competitive = in_effect.env.competitive is True
            # From here on the budget is a number, in the run's stored config too.
            self.settings = settings = replace(settings, steps=in_effect.steps)
            self.expected_steps = settings.budget  # which schedules span; a time budget lowers it
            built = build_policies(settings, self.resolved, findings, weights, resumes)

            # One engine serves all policies, so it is chosen for the one that asks the most.
            model, rows = devices.most_demanding([(each.model, each.rows) for each in built])
            gpu = _simulators_gpu(findings)
            device = str(gpu) if gpu and settings.device == "auto" else settings.device
            self.engine = engine = devices.choose_engine(
                model, device, settings.engine, notify, rows=rows
            )
            self.threads = devices.choose_threads(model, engine, settings.threads, cores, rows)
            slots = max(each.slots for each in built)
            is_light = not findings.is_simulator and devices.acts_on_one_thread(model, slots)
            self.acting_threads = 1 if is_light and settings.threads == "auto" else self.threads
            self.bfloat16 = devices.wants_bfloat16(model, engine, settings.network.precision)
            torch.set_num_threads(self.threads)
            if model.inputs.images and engine.kind == "eager":
                machine.keep_freed_memory()

            self.horizon, rollouts = int(in_effect.algo["horizon"]), []
            for each in built:
                each.model.to(engine.device).use_bfloat16(self.bfloat16)
                rollouts.append(
                    Rollout(each.model, self.horizon, each.slots, engine.device, self.competitive)
                )
            # Workers start up while the algorithms are compiled.
            env = replace(settings.env, num_envs=in_effect.env.count)
            staggers = in_effect.env.stagger is True
            plan = EpisodePlan(settings.seed, steps=settings.budget, staggers=staggers)
            self.envs = open_envs(env, findings, plan, cores, gpu if gpu == engine.device else None)
            stack.enter_context(closing(self.envs))
            if self.envs.buffers.device is None:
                engine.pin(self.envs.block)
            self.policies = {
                name: PolicyLearner(settings, each, rollout, self.envs, engine, notify)
                for name, each, rollout in zip(self.envs.policies, built, rollouts, strict=True)
            }
            self._resources = stack.pop_all()

    @property
    def models(self) -> dict[str, Model]:
        return {name: policy.model for name, policy in self.policies.items()}

    @property
    def episode_means(self) -> Row:
        """Of the recent episodes, over all agents."""
        return means_over([(each.episodes, each.spaces.agents) for each in self.policies.values()])

    def imitate(self, progress: OnProgress) -> None:
        """Fits a new run's model to `demos`."""
        assert self.settings.demos
        policy, *others = self.policies.values()
        if others:
            raise UsageError("demos holds the play of one policy, and this env has several.")
        demonstrations = read_demonstrations(self.settings.demos, policy.spaces, self.settings.env)
        policy.imitate(demonstrations, progress)

    def begin(self) -> None:
        try:
            with running_env_code(self.settings.env):
                self.envs.begin()
        except EnvMistake as mistake:
            raise self._blame_env(mistake, 0) from None
        self.env_state = self.envs.state_dict()

    def collect(self, progress: OnProgress = ignore_progress) -> None:
        """Collects a rollout. It changes nothing that is saved, so it may be broken off."""
        # Each iteration's numbers follow from the seed alone, so no generator needs saving.
        self.generator = np.random.default_rng([self.settings.seed, self.iteration])
        for policy in self.policies.values():
            policy.begin_rollout(self.step, self.expected_steps, self.generator)
        try:
            torch.set_num_threads(self.acting_threads)
            self.finished = self._fill_rollouts(progress)
        except Exception as error:
            actions = (array for each in self.envs.policies.values() for array in each.actions)
            if not all(np.isfinite(on_host(array)).all() for array in actions):
                raise Diverged(self.step) from None
            if isinstance(error, EnvMistake):
                ahead = self.ticks * self.envs.buffers.num_envs * self.findings.actions_per_tick
                raise self._blame_env(error, self.step + ahead) from None
            raise
        finally:
            torch.set_num_threads(self.threads)

    def _fill_rollouts(self, progress: OnProgress) -> list[Collection[Episode]]:
        """Returns the episodes that ended, tick by tick."""
        envs, finished = self.envs, []
        collectors = [policy.collector for policy in self.policies.values()]
        valuing = [each for each in collectors if each.value_final_observations]
        for tick in range(self.horizon):
            progress("collecting a rollout", tick, self.horizon)
            self.ticks = tick + 1
            for collector in collectors:
                collector.act()
            started = perf_counter()
            envs.send()
            if ended := envs.receive():
                finished.append(ended)
            self.env_seconds += perf_counter() - started
            for collector in valuing:
                collector.value_time_limits()
        for collector in collectors:
            collector.finish()
        return finished

    def learn(self) -> Row:
        """Lets each policy learn from its rollout, and returns the iteration's figures."""
        started, steps, figures = perf_counter(), 0, {}
        for position, (name, policy) in enumerate(self.policies.items()):
            own = self.finished
            if len(self.policies) > 1:
                own = [[each for part in own for each in part if each.policy == position]]
            transitions, figures[name] = policy.learn(
                self.step, self.expected_steps, own, self.generator
            )
            steps += transitions
        self.step, self.iteration = self.step + steps, self.iteration + 1
        self.env_state = self.envs.state_dict()
        self.update_seconds += perf_counter() - started
        if len(figures) == 1:
            return figures.popitem()[1]
        return self.episode_means | by_policy(figures)

    @contextmanager
    def lending_env(self) -> Iterator[None]:
        """Where evaluation must use the training env, takes up its episode again afterwards."""
        yield
        if self.findings.arrangement == "alone":
            self.envs.load_state_dict(self.env_state)

    def _blame_env(self, mistake: EnvMistake, step: int) -> RlctlError:
        return RlctlError(f"{self.settings.env.id}, at step {step:,}: {mistake}.")

    def state_dict(self) -> dict[str, Any]:
        """The state after the last whole iteration, apart from the models."""
        return {
            "iteration": self.iteration,
            "policies": {name: policy.state_dict() for name, policy in self.policies.items()},
            "envs": self.env_state,
            "env_seconds": self.env_seconds,
            "update_seconds": self.update_seconds,
            "arithmetic": self.arithmetic,
        }

    def load_state_dict(self, step: int, state: Mapping[str, Any], same_task: bool) -> str | None:
        """Restores the state. Returns why the run will differ from an unbroken one, if it will."""
        self.step, self.iteration = step, msgspec.convert(state["iteration"], Whole)
        seconds = [state["env_seconds"], state["update_seconds"]]
        self.env_seconds, self.update_seconds = msgspec.convert(seconds, list[NonNegative])
        for name, policy in self.policies.items():
            policy.load_state_dict(own_or_only(state["policies"], name))
        with running_env_code(self.settings.env):
            lost = self.envs.load_state_dict(state["envs"], same_task=same_task)
        self.env_state = self.envs.state_dict()
        reasons = [lost] if lost else []
        if any(each["algorithm"]["optimisers"] is None for each in state["policies"].values()):
            reasons.append("the optimisers' state could not be read, so they start anew")
        if not lost and state["arithmetic"] != self.arithmetic:
            reasons.append(
                f"it ran on {state['arithmetic']}, and {self.arithmetic} rounds differently"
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
