"""The back end for single envs, which it steps in this process and in workers."""

from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from rlctl.envs.attributes import too_large
from rlctl.envs.backends.adapters import LONGEST_ANCHOR_GAP, Anchor
from rlctl.envs.backends.sync import Command, SyncEnvs
from rlctl.envs.backends.workers import Worker, close_workers, shared_memory
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.findings import Findings
from rlctl.envs.making import family_of
from rlctl.envs.protocol import EnvBatch, Episode, State
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import MASK_KEY, Array
from rlctl.errors import UsageError

LONGEST_REPLAY = 20_000  # steps of one episode
MOST_PROCESSES = 128  # for envs that need one each


class SingleEnvs(EnvBatch):
    """Gymnasium or PettingZoo envs, shared out between this process and its workers.

    Envs cannot be pickled faithfully. So each is restored from its latest anchor, by setting its
    attributes as they were and replaying the seeds and actions since.
    """

    def __init__(
        self, settings: EnvSettings, findings: Findings, plan: EpisodePlan, cores: int
    ) -> None:
        self.settings, self.findings, self.plan, self.cores = settings, findings, plan, cores
        self._own, *self._shares = _shares(settings, findings, cores)
        num_envs, workers = settings.num_envs, len(self._shares)
        description = f"{num_envs} envs" if num_envs > 1 else "1 env"
        if workers:
            description += f", with {workers} worker{'s' if workers > 1 else ''}"
        allocate, streams = shared_memory if workers else bytearray, list(settings.all_streams)
        self._buffers = StepBuffers(findings.spaces, num_envs, len(streams), allocate)
        super().__init__({findings.spaces.policy: self._buffers}, streams, description)
        self.takes_advice = settings.heuristic is not None
        self.could_use_workers = not workers and min(cores, num_envs) > 1
        self._family = family_of(settings)
        self._tick, self._is_new = 0, True
        self._logs: list[list[Array]] = [[] for _ in self._buffers.actions]  # of the latest ticks
        self._anchors: dict[int, Anchor] = {}  # of the envs that have attributes to follow
        self._workers: list[Worker] = []
        self.local_envs, self._resources = self._open()

    def _open(self) -> tuple[SyncEnvs, ExitStack]:
        settings, plan, buffers = self.settings, self.plan, self._buffers
        spins = len(self._shares) < self.cores  # else a waiting process would hold up a busy one
        with ExitStack() as stack:
            self._workers = []
            stack.callback(close_workers, self._workers)
            for share in self._shares:
                self._workers.append(Worker(settings, plan, buffers, share, spins))
            local_envs = SyncEnvs(settings, plan, buffers, self._own, self.findings.instance)
            return stack.enter_context(closing(local_envs)), stack.pop_all()

    def begin(self) -> None:
        self._logs, self._anchors = [[] for _ in self._logs], {}
        self._run("begin")
        self.check()

    def send(self) -> None:
        if not self.plan.episodes:
            for log, actions in zip(self._logs, self._buffers.actions, strict=True):
                log.append(actions.copy())
        self._tick += 1
        self._send("step")

    def receive(self) -> list[Episode]:
        """The envs of this process take their step here, while the workers take theirs."""
        finished = self._receive("step")
        self.check()
        self._family.clip_rewards(self._buffers.reward)
        return finished

    def first_env(self) -> Any:
        return self.local_envs.adapters[0].env

    def start_over(self) -> None:
        if self.findings.arrangement != "together":  # making one anew is slow, or may not work
            self._run({env_index: {} for env_index in range(self._buffers.num_envs)})
        elif not self._is_new:
            self._run("remake")
        self._tick = 0
        self._buffers.block.fill(0)

    def shares_an_env_with(self, other: "SingleEnvs") -> bool:
        ours, theirs = (
            {
                id(getattr(adapter.env, "unwrapped", adapter.env))
                for adapter in envs.local_envs.adapters
            }
            for envs in (self, other)
        )
        return bool(ours & theirs)

    def _run(self, command: Command) -> None:
        self._send(command)
        self._receive(command)

    def _send(self, command: Command) -> None:
        self._is_new = False
        self._buffers.tick[0] = self._tick
        self._buffers.events.fill(0)
        for worker in self._workers:
            worker.send(command)

    def _receive(self, command: Command) -> list[Episode]:
        replies = self.local_envs.run(command)
        for worker in self._workers:
            replies += worker.receive()
        finished = []
        for reply in replies:
            if isinstance(reply, Episode):
                finished.append(reply)
            else:
                self._anchors[reply.env_index] = reply
        return finished

    def state_dict(self) -> State:
        buffers, anchors = self._buffers, list(self._anchors.values())
        earliest = min([int(buffers.began.min()), *(anchor.tick for anchor in anchors)])
        needed = min(self._tick - earliest, LONGEST_REPLAY + LONGEST_ANCHOR_GAP)
        for log in self._logs:
            del log[: max(0, len(log) - needed)]
        names = (leaf.name("action") for leaf in buffers.spaces.actions)
        return {
            "tick": self._tick,
            "began": buffers.began.copy(),
            "anchors": sorted(anchors, key=lambda anchor: anchor.env_index),
            "actions": {name: log.copy() for name, log in zip(names, self._logs, strict=True)},
            "shown": {name: array.copy() for name, array in self._shown().items()},
            "streams_reported": buffers.reported.copy(),
        }

    def _shown(self) -> dict[str, Array]:
        """What a replay must arrive at."""
        buffers = self._buffers
        names = (leaf.name("obs") for leaf in buffers.spaces.observations)
        others = {"valid": buffers.valid, "score": buffers.score, "episode": buffers.episode}
        return (
            dict(zip(names, buffers.observations, strict=True)) | {MASK_KEY: buffers.mask} | others
        )

    def load_state_dict(self, state: State, *, same_task: bool = True) -> str | None:
        """Attributes are restored only for the `same_task`: they could undo a new setting."""
        buffers = self._buffers
        logs = [state["actions"][leaf.name("action")] for leaf in buffers.spaces.actions]
        anchors = msgspec.convert(state["anchors"], list[Anchor], from_attributes=True)
        next_episodes, tick = np.asarray(state["shown"]["episode"]) + 1, int(state["tick"])
        attributes = {each.env_index: each.changes for each in anchors if each.changes is not None}
        losses = ["the envs' own state starts anew"] if attributes and not same_task else []
        if same_task and (lost := {n for each in attributes.values() for n in too_large(each)}):
            losses = [f"{', '.join(sorted(lost))} grew too large to save"]
        # An attribute may refer to what is not saved, such as a connection, so try without too.
        for attempt in (attributes, {}) if attributes and same_task else ({},):
            self._go_to_anchors(state, anchors)
            try:
                self._run(attempt)
                problem = self._replay(logs, tick, state["shown"])
                break
            except Exception as error:  # an env that has strayed may reject the logged actions
                self._reopen()
                problem = f"the replay of the running episodes failed ({type(error).__name__})"
                losses = ["the envs' own state starts anew"] if attributes else []
        if problem:
            self._tick, buffers.episode[:] = tick, next_episodes
            self.begin()
            losses.insert(0, f"{problem}, so it goes on from new episodes")
        return ", and ".join(losses) or None

    def _go_to_anchors(self, state: State, anchors: list[Anchor]) -> None:
        buffers = self._buffers
        for name, array in self._shown().items():
            array[:] = state["shown"][name]  # a replay leaves the rows of absent agents as they are
        buffers.began[:], buffers.reported[:] = state["began"], state["streams_reported"]
        for anchor in anchors:
            buffers.began[anchor.env_index] = anchor.tick
            buffers.episode[anchor.env_index] = anchor.episode

    def _replay(self, logs: list[list[Array]], tick: int, shown: Mapping[str, Array]) -> str | None:
        """Replays each env from the tick at which it `began`. Returns why not, if that fails."""
        self._tick, self._anchors = int(self._buffers.began.min()), {}
        if tick - self._tick > len(logs[0]):
            return f"an episode is over {LONGEST_REPLAY:,} steps long, too long to replay"
        self._run("replay")
        while self._tick < tick:
            for array, log in zip(self._buffers.actions, logs, strict=True):
                array[:] = log[self._tick - tick]
            self._tick += 1
            self._run("replay")
        self._logs = [list(log) for log in logs]
        for name, array in self._shown().items():
            if not np.array_equal(array.astype(shown[name].dtype), shown[name]):
                return "the env did not repeat its episodes from their seeds and actions"
        return None

    def _reopen(self) -> None:
        with suppress(Exception):  # it is the env's failure that brought us here
            self.close()
        if self.findings.instance:
            self.findings.instance.restore({}, first_seed=0)
        self.local_envs, self._resources = self._open()

    def close(self) -> None:
        self._resources.close()


def _shares(settings: EnvSettings, findings: Findings, cores: int) -> list[range]:
    """The envs of this process, and then those of each worker."""
    num_envs = settings.num_envs
    if findings.arrangement == "together":
        workers = min(cores - 1 if settings.workers == "auto" else settings.workers, num_envs - 1)
        ends = [num_envs * n // (workers + 1) for n in range(workers + 2)]
    elif num_envs > MOST_PROCESSES:
        raise UsageError(f"{findings.choice} Set env.num_envs to at most {MOST_PROCESSES}.")
    else:
        ends = [0, *range(1 if findings.instance else 0, num_envs + 1)]
    return [range(*pair) for pair in pairwise(ends)]
