"""The adapters that play a PettingZoo env's episodes on its slots."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from rlctl.envs.backends.single.adapters import Adapter
from rlctl.envs.backends.single.agent import Agent
from rlctl.envs.spaces import STATE_KEY
from rlctl.envs.values import EnvMistake, as_reward
from rlctl.envs.view import View


class PettingZooAdapter(Adapter):
    """A PettingZoo env, whose agents may join and leave."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.agent_called = {agent.name: agent for agent in self.agents}
        self.playing: dict[Any, Agent] = {}  # by the env's own names, which need not be text
        self.state_views = {
            agent: View(agent.buffers, agent.slot, of_state=True)
            for agent in self.agents
            if agent.spaces.has_state
        }

    def _admit(self, name: Any) -> Agent:
        if (agent := self.agent_called.get(str(name))) is None:
            raise EnvMistake(f"the agent {name} has joined, and possible_agents does not list it")
        if agent.spaces.mask == "method":
            agent.ask_mask = partial(self.env.action_masks, name)
        self.playing[name] = agent
        return agent

    def _write_state(self, agents: Iterable[Agent], first: bool = False) -> None:
        """Shows the env's state to a central critic, if there is one."""
        if self.state_views:
            state = {STATE_KEY: self.env.state()}
            for agent in agents:
                begins = first or agent.buffers.first[agent.slot]
                self.state_views[agent].write_observation(state, begins)


class ParallelAdapter(PettingZooAdapter):
    """An env whose agents all act at once."""

    def reset(self, seed: int) -> None:
        observations, infos = self.instance.reset(seed)
        self.playing = {}
        self._show(self.env.agents, observations, infos)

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
            self._show(live, observations, infos)
        elif self.training and not any(leavers.values()):
            self.begin_next()

    def _show(self, live: list[Any], observations: Any, infos: Any) -> None:
        for name in live:
            if name in self.playing:
                self.playing[name].write_observation(observations[name], infos.get(name, {}))
            elif name in observations:
                self._admit(name).reset(observations[name], infos.get(name, {}))
        self._write_state(self.playing.values())


class TurnAdapter(PettingZooAdapter):
    """An AEC env. Each step is one agent's move, and the others wait.

    Rewards are read from `rewards` after each move. That comes to the same as `last()` does, and
    needs no further steps once the game is over.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mover: Any = None
        self.must_value = False  # whether this step has shown the last observation of an agent

    def reset(self, seed: int) -> None:
        self.instance.reset(seed)
        self.playing = {}
        self._advance_to_next_turn()
        if self.over:
            raise EnvMistake("the game is over on reset, before any move")

    def step(self) -> None:
        if self.over:
            self.begin_next()
            return
        env, mover = self.env, self.playing[self.mover]
        env.step(mover.action())
        mover.wait()
        self.elapsed += 1
        self.must_value = False
        rewards = env.rewards
        for name, agent in self.playing.items():
            if type(reward := rewards.get(name, 0)) is not int or reward:  # most are a plain 0
                agent.add_reward(reward, None)
        self._advance_to_next_turn()
        if self.over and self.training and not self.must_value:
            self.begin_next()

    def _advance_to_next_turn(self) -> None:
        """Lets agents join and leave, until it is the turn of one that can move or all is over."""
        env = self.env
        while True:
            present, terminations, truncations = env.agents, env.terminations, env.truncations
            if present != list(self.playing):
                self._follow(present)
            live = [a for a in present if not (terminations.get(a) or truncations.get(a))]
            if not live or self.elapsed >= self.limit:
                for name in list(self.playing):
                    cut = self.capped and name in live
                    self._dismiss(name, terminated=terminations.get(name, False), cut=cut)
                self.over = True
                return
            name = env.agent_selection
            if name in live:
                break
            if name not in self.playing:
                raise EnvMistake(f"it is the turn of {name}, which is not among its agents")
            # An agent that has ended is paid until this, its last turn.
            self._dismiss(name, terminated=terminations.get(name, False))
            env.step(None)
            if name in env.agents:
                raise EnvMistake(
                    f"{name} has ended, and is still among its agents after step(None). Let step "
                    "call self._was_dead_step(action) for such an agent"
                )
        self.mover, agent = name, self.playing[name]
        observation, info = env.observe(name), env.infos.get(name, {})
        _pay_streams(agent, info)
        agent.take_turn(observation, info)
        if self.state_views:
            self._write_state([agent], first=not agent.length)

    def _follow(self, present: list[Any]) -> None:
        """Brings `playing` into line with the env's list of agents."""
        for name in [name for name in self.playing if name not in present]:
            self._dismiss(name, terminated=True)
        earned = getattr(self.env, "_cumulative_rewards", {})  # as `last()` would give them
        for name in present:
            if name not in self.playing:
                self._admit(name).join(as_reward(earned.get(name, 0), "the reward"))

    def _dismiss(self, name: Any, *, terminated: bool, cut: bool = False) -> None:
        agent, info = self.playing.pop(name), self.env.infos.get(name, {})
        _pay_streams(agent, info)
        agent.end_episode(info, terminated=terminated, cut=cut)
        if not terminated and agent.length:
            agent.write_observation(self.env.observe(name), info, final=True)
            self._write_state([agent])
            self.must_value = True


def _pay_streams(agent: Agent, info: Any) -> None:
    """An info stays while others move, so it counts once for each move: as `last()` gives it."""
    if agent.info_streams and agent.length:
        agent.add_reward(0.0, info)
