"""Gives one command to the envs of this process and to those of its workers."""

from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from rlctl.envs.backends.single.sync import Command, Job, Reply, SyncEnvs
from rlctl.envs.backends.single.workers import Worker, close_workers
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.check.findings import Profile
from rlctl.envs.instance import Instance


class EnvProcesses:
    """Runs commands on envs that are split between this process and its workers.

    `shares` are the envs of this process, and then those of each worker. `borrowed` serves as the
    first env. Workers that get a `profile` check themselves against it.
    """

    def __init__(
        self,
        job: Job,
        buffers: BatchBuffers,
        shares: Sequence[range],
        cores: int = 1,
        borrowed: Instance | None = None,
        profile: Profile | None = None,
    ) -> None:
        self.job, self.buffers, self.shares = job, buffers, shares
        self.cores, self.borrowed, self.profile = cores, borrowed, profile
        self.workers: list[Worker] = []
        self.local: list[SyncEnvs] = []
        self._resources = ExitStack()
        self._open()

    def _open(self) -> None:
        with ExitStack() as stack:
            stack.callback(self.dismiss_workers)
            self._start_workers()
            own = SyncEnvs(self.job, self.buffers, self.shares[0], self.borrowed)
            self.local = [stack.enter_context(closing(own))]
            self._resources = stack.pop_all()

    def _start_workers(self) -> None:
        spins = len(self.shares) <= self.cores  # else a waiting process would hold up a busy one
        for share in self.shares[1:]:
            self.workers.append(Worker(self.job, self.buffers, share, spins, self.profile))

    def run(self, command: Command) -> Reply:
        self.send(command)
        return self.receive(command)

    def send(self, command: Command) -> None:
        if command != "reseed":  # which leaves the restored buffers as they are
            for buffers in self.buffers.policies.values():
                buffers.events.fill(0)
        for worker in self.workers:
            worker.send(command)

    def receive(self, command: Command) -> Reply:
        """The envs of this process carry out the command here, while the workers do."""
        replies: Reply = []
        for envs in self.local:
            replies += envs.run(command)
        if self.workers:
            replies += self._workers_replies(command)
        return replies

    def _workers_replies(self, command: Command) -> Reply:
        return [reply for worker in self.workers for reply in worker.receive()]

    def dismiss_workers(self) -> None:
        workers, self.workers = self.workers, []
        close_workers(workers)

    def reopen(self) -> None:
        """Makes all envs anew, after one has failed."""
        with suppress(Exception):
            self.close()
        if self.borrowed:
            self.borrowed.restore({}, first_seed=0)
        self._open()

    def close(self) -> None:
        self._resources.close()
