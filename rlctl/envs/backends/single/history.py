"""Records what single envs have been through, and takes new ones through it again.

Envs cannot be pickled faithfully. So each is restored from its latest anchor, by setting its
attributes as they were and replaying the seeds and actions since.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from rlctl.envs.backends.single.adapters import Anchor
from rlctl.envs.backends.single.guard import Objection
from rlctl.envs.backends.single.processes import EnvProcesses
from rlctl.envs.backends.single.sync import Reply
from rlctl.envs.buffers import BatchBuffers
from rlctl.envs.protocol import Episode, State
from rlctl.envs.spaces import Array
from rlctl.envs.state.attributes import too_large

Logs = dict[str, list[Array]]  # each array of actions, at the latest ticks


class History:
    """The logged actions and saved attributes from which single envs are replayed."""

    def __init__(self, buffers: BatchBuffers, longest_replay: int) -> None:
        self.buffers, self.longest_replay = buffers, longest_replay
        self.tick = 0
        self.logs: Logs = {name: [] for name in buffers.actions}
        self.anchors: dict[int, Anchor] = {}  # of the envs that have attributes to follow

    def go_to(self, tick: int) -> None:
        self.tick = self.buffers.tick[0] = tick

    def log_actions(self) -> None:
        for name, actions in self.buffers.actions.items():
            self.logs[name].append(actions.copy())

    def take_in(self, replies: Reply) -> list[Episode]:
        """Keeps the anchors among the replies, and returns the episodes."""
        finished = []
        for reply in replies:
            if isinstance(reply, Episode):
                finished.append(reply)
            else:
                self.anchors[reply.env_index] = reply
        return finished

    def begin(self, processes: EnvProcesses) -> None:
        """Starts the episodes that the buffers name."""
        self.logs, self.anchors = {name: [] for name in self.logs}, {}
        self.take_in(processes.run("begin"))

    def trim(self, most_ticks: int) -> None:
        """Forgets the actions that no replay needs, and any beyond the limit."""
        ticks = [int(self.buffers.began.min()), *(each.tick for each in self.anchors.values())]
        needed = min(self.tick - min(ticks), most_ticks)
        for log in self.logs.values():
            del log[: max(0, len(log) - needed)]

    def state_at(self, buffers: BatchBuffers, tick: int) -> State:
        """What restores the envs to that tick, at which their buffers were as these are."""
        later = self.tick - tick
        return {
            "tick": tick,
            "began": buffers.began.copy(),
            "anchors": sorted(self.anchors.values(), key=lambda anchor: anchor.env_index),
            "actions": {name: log[: len(log) - later] for name, log in self.logs.items()},
            "shown": {name: array.copy() for name, array in buffers.shown().items()},
            "streams_reported": buffers.reported.copy(),
        }

    def restore(self, processes: EnvProcesses, state: State, same_task: bool = True) -> str | None:
        """Returns what could not be restored, and why.

        Attributes are restored only for the `same_task`: they could undo a new setting.
        """
        buffers = self.buffers
        logs = {name: state["actions"][name] for name in buffers.actions}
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
                processes.run(attempt)
                problem = self._replay(processes, logs, tick, state["shown"])
                break
            except Objection:
                raise
            except Exception as error:  # an env that has strayed may reject the logged actions
                processes.reopen()
                problem = f"the replay of the running episodes failed ({type(error).__name__})"
                losses = ["the envs' own state starts anew"] if attributes else []
        if problem:
            problem = problem if same_task else "the env's arguments or wrappers have changed"
            self.go_to(tick)
            buffers.episode[:] = next_episodes
            self.begin(processes)
            losses.insert(0, f"{problem}, so it goes on from new episodes")
        return ", and ".join(losses) or None

    def _go_to_anchors(self, state: State, anchors: list[Anchor]) -> None:
        buffers = self.buffers
        for name, array in buffers.shown().items():
            array[:] = state["shown"][name]  # a replay leaves the rows of absent agents as they are
        buffers.began[:], buffers.reported[:] = state["began"], state["streams_reported"]
        for anchor in anchors:
            buffers.began[anchor.env_index] = anchor.tick
            buffers.episode[anchor.env_index] = anchor.episode

    def _replay(
        self,
        processes: EnvProcesses,
        logs: Logs,
        tick: int,
        target: Mapping[str, Array],
    ) -> str | None:
        """Replays each env from the tick at which it `began`. Returns why not, if that fails."""
        self.go_to(int(self.buffers.began.min()))
        self.anchors = {}
        if tick - self.tick > min(map(len, logs.values())):
            return f"an episode is over {self.longest_replay:,} steps long, too long to replay"
        self.take_in(processes.run("replay"))
        while self.tick < tick:
            for name, array in self.buffers.actions.items():
                array[:] = logs[name][self.tick - tick]
            self.go_to(self.tick + 1)
            self.take_in(processes.run("replay"))
        self.logs = {name: list(log) for name, log in logs.items()}
        for name, array in self.buffers.shown().items():
            if not np.array_equal(array.astype(target[name].dtype), target[name]):
                return "the env did not repeat its episodes from their seeds and actions"
        return None
