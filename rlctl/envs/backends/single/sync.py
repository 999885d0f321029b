"""Steps the envs of one process one after another, on command."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, Literal

from rlctl.envs.backends.single.adapters import Adapter, Anchor, GymnasiumAdapter, LivesAdapter
from rlctl.envs.backends.single.pettingzoo import ParallelAdapter, TurnAdapter
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.instance import Instance
from rlctl.envs.making import env_module, family_of, is_pettingzoo, takes_turns
from rlctl.envs.protocol import Episode
from rlctl.envs.settings import EnvSettings
from rlctl.envs.state.attributes import Changes
from rlctl.envs.state.rewinding import Shared
from rlctl.envs.surroundings import seed_global_generators
from rlctl.envs.values import EnvMistake
from rlctl.errors import RlctlError

# step: takes the buffers' actions.
# begin: starts the episodes that the buffers name.
# replay: steps the envs whose replay has begun, and begins those whose tick it is.
# remake: replaces each env by a new one, or rewinds it to the same effect.
# reseed: seeds the global generators for the present tick, as a resumed run must.
# A mapping sets the attributes of the envs that it names.
Command = Literal["step", "begin", "replay", "remake", "reseed"] | Mapping[int, Changes]
Reply = list[Episode | Anchor]


@dataclass(frozen=True)
class Job:
    """What envs to make, in whichever process, and what they play."""

    settings: EnvSettings
    plan: EpisodePlan
    rewinding: Shared | None = None
    seeds_globals: bool = True  # not where other envs, or a guard, have done so


class SyncEnvs:
    def __init__(
        self, job: Job, buffers: BatchBuffers, env_indices: range, borrowed: Instance | None = None
    ) -> None:
        """A `borrowed` instance serves as the first env, and is left open."""
        settings, plan = job.settings, job.plan
        self.job, self.buffers, self.env_indices = job, buffers, env_indices
        self.reply: Reply = []
        self.adapters: list[Adapter] = []
        env_module(settings)  # which may import torch, whose generator is seeded next
        self._seed_globals()
        with ExitStack() as stack:
            for env_index in env_indices:
                if borrowed and not self.adapters:
                    instance = borrowed
                else:
                    instance = _further_instance(job, env_index)
                    stack.enter_context(closing(instance))
                kind = _adapter_for(instance.env, settings)
                self.adapters.append(kind(instance, settings, plan, buffers, env_index, self.reply))
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def run(self, command: Command) -> Reply:
        """Returns the episodes that ended, and the anchors that were set."""
        self.reply.clear()
        try:
            if command == "step":
                for adapter in self.adapters:
                    adapter.step()
                return self.reply
            if command == "reseed":  # the first seed would repeat the run's first episodes
                self._seed_globals(int(self.buffers.tick[0]))
                return self.reply
            if command == "remake" or (command == "begin" and self.job.plan.episodes):
                self._seed_globals()  # so that every evaluation draws the same
            for adapter in self.adapters:
                self._carry_out(command, adapter)
        except EnvMistake as mistake:
            raise EnvMistake(f"in env {adapter.env_index}, {mistake}") from None
        return self.reply

    def _seed_globals(self, tick: int = 0) -> None:
        if self.job.seeds_globals:
            plan, first = self.job.plan, self.env_indices.start
            later = plan.seed_for(first, self.buffers.num_envs, tick) if tick else None
            seed_global_generators(later or plan.seed + (first << 16))

    def _carry_out(self, command: Command, adapter: Adapter) -> None:
        buffers, env_index = self.buffers, adapter.env_index
        if isinstance(command, Mapping):
            if env_index in command:
                adapter.restore(command[env_index])
        elif command == "remake":
            if not adapter.instance.rewind():
                adapter.instance.remake()
        elif command == "begin" or buffers.began[env_index] == buffers.tick[0]:
            adapter.begin_anew(int(buffers.episode[env_index]))
        elif buffers.began[env_index] < buffers.tick[0]:
            adapter.step()


def _further_instance(job: Job, env_index: int) -> Instance:
    """The env has been made before, so a failure now points to a limit on their number."""
    settings, plan = job.settings, job.plan
    render = plan.render and env_index == 0
    try:
        return Instance(settings, render=render, rewinding=job.rewinding)
    except Exception as error:
        if render or isinstance(error, RlctlError):
            raise
        raise RlctlError(
            f"Env {env_index + 1} of {settings.count} for "
            f"{'evaluation' if plan.episodes else 'training'} could not be made, though an earlier "
            f"one could ({type(error).__name__}: {error}). If only so many can exist, lower "
            "env.num_envs. Evaluation makes as many again, unless eval.every=0."
        ) from error


def _adapter_for(env: Any, settings: EnvSettings) -> type[Adapter]:
    if is_pettingzoo(env):
        return TurnAdapter if takes_turns(env) else ParallelAdapter
    return LivesAdapter if family_of(settings).has_lives else GymnasiumAdapter
