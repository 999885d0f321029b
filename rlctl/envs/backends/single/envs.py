"""Steps many single envs as one batch, and restores them on a resume."""

from functools import partial
from itertools import pairwise
from typing import Any

from rlctl.envs.backends.single import worker_count
from rlctl.envs.backends.single.adapters import LONGEST_ANCHOR_GAP
from rlctl.envs.backends.single.guard import Objection
from rlctl.envs.backends.single.guarded_processes import GuardedProcesses
from rlctl.envs.backends.single.history import History
from rlctl.envs.backends.single.processes import EnvProcesses
from rlctl.envs.backends.single.sync import Job, SyncEnvs
from rlctl.envs.backends.single.worker_count import Estimate
from rlctl.envs.backends.single.workers import shared_memory
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.check.findings import Findings
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.making import family_of
from rlctl.envs.protocol import EnvBatch, Episode, State
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError

LONGEST_REPLAY = 20_000  # steps of one episode
MOST_PROCESSES = 128  # for envs that need one each


class SingleEnvs(EnvBatch):
    """Gymnasium or PettingZoo envs, shared out between this process and its workers."""

    def __init__(
        self, settings: EnvSettings, findings: Findings, plan: EpisodePlan, cores: int
    ) -> None:
        self.settings, self.findings, self.plan, self.cores = settings, findings, plan, cores
        self.notices: list[str] = []  # of workers that were given up in mid-run
        estimate, self._why_no_workers = worker_count.choose(settings, findings, plan, cores)
        streams = list(settings.all_streams)
        new_buffers = partial(BatchBuffers, findings.policies, settings.count, len(streams))
        is_shared = len(self._shares(estimate)) > 1 or self._may_get_workers
        try:
            self._buffers = new_buffers(shared_memory if is_shared else bytearray)
        except OSError:
            if not findings.profile or settings.workers != "auto":
                raise
            self._buffers = new_buffers(bytearray)
            estimate, self._why_no_workers = Estimate(), "no memory can be shared"
        self._history = History(self._buffers, LONGEST_REPLAY)
        self._family, self._steps_taken = family_of(settings), 0
        self._processes, self._guarded = self._new_processes(estimate)
        self._is_new = True
        super().__init__(self._buffers.policies, self._buffers.block, streams, self._describe())
        self.takes_advice = settings.heuristic is not None

    def _shares(self, estimate: Estimate) -> list[range]:
        """The envs of this process, and then those of each worker."""
        settings, findings, num_envs = self.settings, self.findings, self.settings.count
        if findings.arrangement == "together":
            workers = estimate.workers if settings.workers == "auto" else settings.workers
            processes = min(workers + 1, num_envs)
            ends = [num_envs * n // processes for n in range(processes + 1)]
        elif num_envs > MOST_PROCESSES:
            raise UsageError(f"{findings.choice} Set env.num_envs to at most {MOST_PROCESSES}.")
        else:
            ends = [0, *range(1 if findings.instance else 0, num_envs + 1)]
        return [range(*pair) for pair in pairwise(ends)]

    def _new_processes(self, estimate: Estimate) -> tuple[EnvProcesses, GuardedProcesses | None]:
        """The processes, and the same object again if it has workers that `auto` started."""
        findings, shares = self.findings, self._shares(estimate)
        job = Job(self.settings, self.plan, findings.rewinding if self.plan.episodes else None)
        if estimate.workers and findings.profile:
            processes = GuardedProcesses(
                job, self._history, shares, self.cores, findings.profile, estimate
            )
            return processes, processes
        return EnvProcesses(job, self._buffers, shares, self.cores, findings.instance), None

    @property
    def _may_get_workers(self) -> bool:
        """One evaluation may be too short for workers, where a run's many are not."""
        return bool(self.plan.episodes) and self._why_no_workers == worker_count.TOO_SHORT

    def _reconsider_workers(self) -> None:
        estimate, self._why_no_workers = worker_count.choose(
            self.settings, self.findings, self.plan, self.cores, self._steps_taken
        )
        if estimate.workers:
            self._processes.close()
            self._processes, self._guarded = self._new_processes(estimate)
            self._is_new, self.description = True, self._describe()

    def _describe(self) -> str:
        num_envs, workers = self.settings.count, len(self._processes.workers)
        envs = f"{num_envs} envs" if num_envs > 1 else "1 env"
        if workers:
            return f"{envs}, with {workers} worker{'s' if workers > 1 else ''}"
        reason = self._why_no_workers
        return f"{envs}, with no workers, since {reason}" if reason else envs

    @property
    def local_envs(self) -> SyncEnvs:
        """The first envs, which are in this process."""
        return self._processes.local[0]

    def begin(self) -> None:
        self._wait_for_workers()
        self._is_new = False
        self._history.begin(self._processes)
        self._wait_for_workers()
        self.check()

    def send(self) -> None:
        history = self._history
        if self._guarded or not self.plan.episodes:
            history.log_actions()
        history.go_to(history.tick + 1)
        self._processes.send("step")

    def receive(self) -> list[Episode]:
        replies = self._processes.receive("step")
        if self._guarded and self._guarded.objection:
            loss = f"This run will not repeat exactly: {self._guarded.loss}."
            self.notices.append(
                f"The envs go on without workers, since {self._guarded.objection}. "
                + (loss if self._guarded.loss else "That changes no result.")
            )
            self._wait_for_workers()
        self.check()
        for buffers in self.policies.values():
            self._family.clip_rewards(buffers.reward)
        return self._history.take_in(replies) if replies else []

    def _wait_for_workers(self) -> None:
        """Finds out whether the workers that `auto` has started will stay."""
        if self._guarded:
            self._guarded.settle()
            if self._guarded.objection:
                self._why_no_workers, self._guarded = self._guarded.objection, None
                self.description = self._describe()

    def first_env(self) -> Any:
        return self.local_envs.adapters[0].env

    def start_over(self, *, as_new: bool = True) -> None:
        self._steps_taken += self._history.tick
        if as_new:
            self._renew()
        self._buffers.block.fill(0)
        self._history.go_to(0)

    def _renew(self) -> None:
        if self._may_get_workers:
            self._reconsider_workers()
        self._wait_for_workers()
        if self.findings.arrangement != "together" or self.findings.closing_disturbs:
            # Making one anew is slow, or may not work.
            self._processes.run({env_index: {} for env_index in range(self._buffers.num_envs)})
        elif not self._is_new:
            self._processes.run("remake")

    def shares_an_env_with(self, other: "SingleEnvs") -> bool:
        ours, theirs = (
            {
                id(getattr(adapter.env, "unwrapped", adapter.env))
                for adapter in envs.local_envs.adapters
            }
            for envs in (self, other)
        )
        return bool(ours & theirs)

    def state_dict(self) -> State:
        self._history.trim(LONGEST_REPLAY + LONGEST_ANCHOR_GAP)
        return self._history.state_at(self._buffers, self._history.tick)

    def load_state_dict(self, state: State, *, same_task: bool = True) -> str | None:
        self._wait_for_workers()
        self._is_new = False
        try:
            lost = self._history.restore(self._processes, state, same_task)
        except Objection:
            self._processes.reopen()
            lost = self._history.restore(self._processes, state, same_task)
        self._wait_for_workers()
        if self.findings.repeats is False:  # it may draw from the global generators
            self._processes.run("reseed")
        if lost:
            self.check()  # new episodes may have begun
        return lost

    def close(self) -> None:
        self._processes.close()
