"""Runs the workers of `env.workers=auto`, and takes their envs back if a result could change."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from time import monotonic, perf_counter

from rlctl.envs.backends.single.adapters import Anchor
from rlctl.envs.backends.single.guard import Objection, TrainersGuard
from rlctl.envs.backends.single.history import History
from rlctl.envs.backends.single.processes import EnvProcesses
from rlctl.envs.backends.single.sync import Command, Job, Reply
from rlctl.envs.backends.single.worker_count import Estimate
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.check.findings import Profile
from rlctl.envs.surroundings import own_global_generators, save_global_generators
from rlctl.errors import RlctlError

PATIENCE, LEAST_PATIENCE_SECONDS = 5, 30  # times a start's estimate, before it counts as stuck
MOST_CHECKING = 0.5  # as a share of what the workers save in a step


class GuardedProcesses(EnvProcesses):
    """Runs automatic workers, and moves their envs into this process if a check or a worker fails.

    The envs are then made here, replayed up to the step in question, and take that step. This
    process's own envs come first in any case, so their step stands.
    """

    def __init__(
        self,
        job: Job,
        history: History,
        shares: Sequence[range],
        cores: int,
        profile: Profile,
        estimate: Estimate,
    ) -> None:
        buffers = history.buffers
        self.history, self.estimate = history, estimate
        self.lent = range(shares[0].stop, buffers.num_envs)
        self.objection = ""  # why the workers have gone
        self.loss: str | None = None  # what could not be restored when they went
        self._guard: TrainersGuard | None = None
        self._before = BatchBuffers(buffers.spaces, buffers.num_envs, buffers.streams)
        super().__init__(job, buffers, shares, cores, profile=profile)
        self._resume_generators = save_global_generators()

    def _start_workers(self) -> None:
        try:
            super()._start_workers()
        except Exception as error:  # a daemonic process, for one, may have no children
            self._dismiss(error)

    def settle(self) -> None:
        """Waits for the workers' first word. If they will not do, makes their envs here."""
        if self._guard or len(self.shares) == 1:
            return
        if not self.objection:
            try:
                self._guard = self._vet()
                return
            except Exception as error:  # the env's objects may fail in any way when they are read
                self._dismiss(error)
        self._resume_generators()  # as if all envs had been made in one go
        self._adopt(self._newcomers())

    def _vet(self) -> TrainersGuard:
        assert self.profile
        deadline = monotonic() + max(PATIENCE * self.estimate.start_seconds, LEAST_PATIENCE_SECONDS)
        guard = TrainersGuard([worker.report(deadline) for worker in self.workers], self.profile)
        checking = min(_seconds_to_check(guard) for _ in range(3))
        if checking > MOST_CHECKING * self.estimate.step_saving:
            raise Objection("its modules hold too much data to check at every step")
        return guard

    def send(self, command: Command) -> None:
        if self.workers:
            self._before.block[:] = self.buffers.block
        super().send(command)

    def _workers_replies(self, command: Command) -> Reply:
        assert self._guard
        try:
            self._guard.check()  # for this process's envs, and for a callback
            return super()._workers_replies(command)
        except RlctlError as error:
            self._dismiss(error)
        if command in ("step", "begin", "remake"):
            return self._take_back(self._guard, command)
        raise Objection(self.objection)  # in mid-replay, which the caller must start again

    def _dismiss(self, error: Exception) -> None:
        self.dismiss_workers()
        cause = textwrap.shorten(f"{error}".rpartition("\n")[2], 160).rstrip(".")
        self.objection = str(error) if isinstance(error, Objection) else f"one failed ({cause})"

    def _take_back(self, guard: TrainersGuard, command: Command) -> Reply:
        """Carries out the command on new envs, in place of the workers'."""
        buffers = self.buffers
        with self._keeping_own_rows():
            with guard.shared.as_it_was(), own_global_generators():
                newcomers = self._newcomers()
                buffers.block[:] = self._before.block
                if command == "step":
                    self._catch_up(newcomers)
            replies = newcomers.run(command)
        self._adopt(newcomers)
        return replies

    def _catch_up(self, newcomers: EnvProcesses) -> None:
        """Replays the new envs up to the step under way."""
        history, buffers = self.history, self.buffers
        state = history.state_at(self._before, history.tick - 1)
        state["began"][: self.lent.start] = state["tick"]  # this process's envs need no replay
        state["anchors"] = [each for each in state["anchors"] if each.env_index in self.lent]
        if self.job.plan.episodes:  # an evaluation sets no anchors, and keeps all its actions
            state["anchors"] = [Anchor(env_index, 0, 0, None) for env_index in self.lent]
        replay = History(buffers, history.longest_replay)
        self.loss = replay.restore(newcomers, state)
        if self.loss and self.job.plan.episodes:
            raise RlctlError(
                f"An evaluation lost its workers, since {self.objection}, and its episodes could "
                "not be replayed without them. Set env.workers=0."
            )
        history.anchors |= replay.anchors
        history.go_to(history.tick)
        for name, actions in buffers.actions.items():
            actions[:] = self._before.actions[name]

    @contextmanager
    def _keeping_own_rows(self) -> Iterator[None]:
        """Lets the block overwrite what this process's envs have written."""
        buffers = self.buffers
        arrays = [*buffers.shown().values(), buffers.began]
        for own in buffers.policies.values():
            arrays += [*own.advice, own.guided, own.waiting]
            arrays += [own.reward, own.terminated, own.truncated, own.first]
        rows = [each[: len(each) // buffers.num_envs * self.lent.start] for each in arrays]
        kept, reported = [each.copy() for each in rows], buffers.reported.copy()
        yield
        for row, values in zip(rows, kept, strict=True):
            row[...] = values
        buffers.reported |= reported

    def _newcomers(self) -> EnvProcesses:
        """New envs in this process, in place of the workers'."""
        processes = EnvProcesses(replace(self.job, seeds_globals=False), self.buffers, [self.lent])
        return self._resources.enter_context(closing(processes))

    def _adopt(self, newcomers: EnvProcesses) -> None:
        self.local += newcomers.local
        self.shares = [range(self.buffers.num_envs)]

    def reopen(self) -> None:
        self.objection = self.objection or "the replay of its episodes failed"
        self.shares = [range(self.buffers.num_envs)]
        super().reopen()


def _seconds_to_check(guard: TrainersGuard) -> float:
    started = perf_counter()
    guard.check()
    return perf_counter() - started
