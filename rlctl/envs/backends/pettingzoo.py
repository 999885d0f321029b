"""The adapter that plays a PettingZoo parallel env's episodes on its slots."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from rlctl.envs.backends.adapters import Adapter
from rlctl.envs.backends.agent import Agent
from rlctl.envs.spaces import STATE_KEY
from rlctl.envs.view import View


class PettingZooAdapter(Adapter):
    """A PettingZoo parallel env, whose agents may join and leave."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.agent_called: dict[Any, Agent] = {}
        self.playing: dict[Any, Agent] = {}
        slots = [agent.slot for agent in self.agents] if self.buffers.spaces.has_state else []
        self.state_views = {slot: View(self.buffers, slot, of_state=True) for slot in slots}

    def reset(self, seed: int) -> None:
        observations, infos = self.instance.reset(seed)
        self.agent_called = dict(zip(self.env.possible_agents, self.agents, strict=True))
        self.playing = {}
        self._admit(self.env.agents, observations, infos)

    def step(self) -> None:
        if self.over:
            self.begin_next()
            return
        actions = {name: agent.action() for name, agent in self.playing.items()}
        leavers: dict[Any, bool] = {}  # for each: whether its last observation must be valued
        for _ in self.repeats:
            observations, rewards, terminations, truncations, infos = self.env.step(actions)
            self.elapsed += 1
            out_of_time, present = self.elapsed >= self.limit, set(self.env.agents)
            for name, agent in list(self.playing.items()):
                info = infos.get(name, {})
                agent.add_reward(rewards.get(name, 0.0), info)
                ended = terminations.get(name) or truncations.get(name) or name not in present
                if ended or out_of_time:
                    goes_on = truncations.get(name, False) if ended else True
                    leavers[name] = goes_on and not terminations.get(name) and name in observations
                    agent.end_episode(
                        info, terminated=not leavers[name], cut=self.capped and not ended
                    )
                    if leavers[name]:
                        agent.write_observation(observations[name], info, final=True)
                        self._write_state([agent])
                    del self.playing[name]
            if out_of_time or leavers or present != set(actions):
                break  # other agents need other actions
        # Some envs keep finished agents on their list.
        live = [a for a in self.env.agents if not (terminations.get(a) or truncations.get(a))]
        self.over = out_of_time or not live
        if not self.over:
            self._admit(live, observations, infos)
        elif self.training and not any(leavers.values()):
            self.begin_next()

    def _admit(self, live: list[Any], observations: Any, infos: Any) -> None:
        for name in live:
            if name in self.playing:
                self.playing[name].write_observation(observations[name], infos.get(name, {}))
            elif name in observations:
                agent = self.playing[name] = self.agent_called[name]
                if self.buffers.spaces.mask == "method":
                    agent.ask_mask = partial(self.env.action_masks, name)
                agent.reset(observations[name], infos.get(name, {}))
        self._write_state(self.playing.values())

    def _write_state(self, agents: Iterable[Agent]) -> None:
        """Shows the env's state to a central critic, if there is one."""
        if self.state_views:
            state = {STATE_KEY: self.env.state()}
            for agent in agents:
                first = self.buffers.first[agent.slot]
                self.state_views[agent.slot].write_observation(state, first)
