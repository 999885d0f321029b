"""A trained policy, for use from Python."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from rlctl.acting.actor import Actor, noise_generator, read_inputs
from rlctl.acting.devices import choose_engine
from rlctl.deploy.scoring import Scores, encode_actions, score
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.spaces import MASK_KEY, STATE_KEY, Spaces, action_at
from rlctl.envs.values import EnvMistake, has_shape
from rlctl.envs.view import View
from rlctl.nets.model import Model, Output
from rlctl.schema import overridden
from rlctl.storage.checkpoint import Checkpoint, own_or_only


class Policy:
    """Plays one agent's episodes on the CPU, in the env's own observations and actions.

    Where the run stacked observations, pass either the newest one or the whole stack.
    """

    def __init__(self, model: Model, checkpoint: Checkpoint) -> None:
        self.model, self.config = model, checkpoint.config
        self.step, self.mode = checkpoint.step, checkpoint.mode
        self._resolved = own_or_only(checkpoint.policies, model.spaces.policy).resolved
        # A policy that never met a mask can still obey one.
        mask = model.spaces.mask or ("info" if model.spaces.branches else None)
        self._spaces = replace(model.spaces, agents=1, mask=mask)
        engine = "eager" if self.config["engine"] == "eager" else "auto"
        self._engine = choose_engine(model, "cpu", engine)
        self._buffers = StepBuffers(self._spaces, num_envs=1, streams=1)
        self._buffers.valid[0] = True
        self._first = self._buffers.first.data
        # By whether they are given whole stacks, and whether they are only for choosing an action.
        self._views = {
            (whole, choosing): View(self._buffers, 0, takes_stacks=whole, for_actor=choosing)
            for whole in (False, True)
            for choosing in (False, True)
        }
        self._memory = torch.zeros(1, model.memory_size)
        self._generator = noise_generator(None)
        self._actors: dict[bool, Actor] = {}
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode so far. A `seed` makes the samples that follow repeatable."""
        self._first[0] = True
        if seed is not None:
            self._generator.bit_generator.state = noise_generator(seed).bit_generator.state

    def act(self, observation: Any, mask: Any = None, sample: bool | None = None) -> Any:
        """The most likely legal action, or a sampled one. Memory moves on by a step.

        With `sample` left out, it follows `mode`, which training chose.
        """
        if sample is None:
            sample = self.mode == "sample"
        if sample not in self._actors:
            generator = self._generator if sample else None
            actor = Actor(self.model, self._buffers, self._engine, self._memory, generator)
            self._actors[sample] = actor
        self._show(observation, mask, choosing=True)
        self._actors[sample].act()
        self._first[0] = False
        return action_at(self._spaces.actions, self._buffers.actions, 0)

    def value(self, observation: Any, mask: Any = None, state: Any = None) -> float:
        """The discounted return that the critic expects from here. Memory stays as it is.

        A central critic needs the env's `state()`.
        """
        if self._spaces.has_state and state is None:
            raise ValueError("This policy has a central critic, so its value needs state=.")
        output = self._peek(observation, mask, choosing=False, state=state)
        values = self.model.popart.to_raw(output.values)
        return float(values[0] @ torch.tensor(self.model.design.stream_weights))

    def log_prob(self, observation: Any, action: Any, mask: Any = None) -> float:
        """The action's log-probability, with continuous bounds scaled to -1 and 1. Memory stays."""
        encoded = encode_actions(self.model, [[leaf.pick(action)] for leaf in self._spaces.actions])
        return float(self._peek(observation, mask, choosing=True).policy.log_prob(encoded))

    def score(self, episode: Mapping[str, Any]) -> Scores:
        """Scores one agent's episode, as `rlctl.read_episodes` gives it. See docs/deploying.md."""
        return score(self.model, overridden(self.config, self._resolved), episode)

    def _peek(self, observation: Any, mask: Any, *, choosing: bool, state: Any = None) -> Output:
        before = self._buffers.block.copy()
        try:
            self._show(observation, mask, choosing=choosing)
            if state is not None:
                self._show_state(state)
            return self.model.forward(*read_inputs(self._buffers, self._memory))
        finally:
            self._buffers.block[:] = before

    def _show(self, observation: Any, mask: Any, *, choosing: bool) -> None:
        spaces = self._spaces
        if _is_reset_result(observation, spaces):
            raise ValueError(
                "This is (observation, info), as reset gives it. Pass the first alone."
            )
        whole = self._is_whole_stack(observation)
        if spaces.mask:
            self._show_mask(observation, mask, choosing)
        elif mask is not None:
            raise ValueError("This policy has no discrete actions to mask.")
        try:
            self._views[whole, choosing].write_observation(observation, bool(self._first[0]))
        except EnvMistake as mistake:
            raise ValueError(f"The observation is unusable: {mistake}.") from None
        if fault := self._buffers.fault():
            raise ValueError(f"An observation holds NaN, infinity or a stray value: {fault.value}.")

    def _show_state(self, state: Any) -> None:
        """`act` never sees the state, so a stack of states is filled with this one."""
        try:
            View(self._buffers, 0, of_state=True).write_observation({STATE_KEY: state}, first=True)
        except EnvMistake as mistake:
            raise ValueError(f"The state is unusable: {mistake}.") from None

    def _is_whole_stack(self, observation: Any) -> bool:
        """Whether it is stacked already. If not, it is one observation, which is ours to stack."""
        spaces, whole = self._spaces, True
        for leaf in spaces.for_actor:
            try:
                shape = np.shape(leaf.pick(observation))
            except (LookupError, TypeError):
                raise ValueError(f"The observation lacks {leaf.name('obs')}.") from None
            if has_shape(shape, leaf.shape):
                continue
            if spaces.stack == 1 or not has_shape(shape, leaf.shape[1:]):
                raise ValueError(f"{leaf.name('obs')} has the shape {shape}, not {leaf.shape}.")
            whole = False
        return whole

    def _show_mask(self, observation: Any, mask: Any, choosing: bool) -> None:
        if mask is None and (source := self.model.spaces.mask):
            mask = observation.get(MASK_KEY) if source == "observation" else None
            if mask is None and choosing:
                raise ValueError("This policy was trained with action masks, so it needs mask=.")
        try:
            self._views[True, choosing].write_mask(mask, final=not choosing)
        except EnvMistake as mistake:
            raise ValueError(f"The mask is unusable: {mistake}.") from None


def _is_reset_result(observation: Any, spaces: Spaces) -> bool:
    is_pair = isinstance(observation, tuple) and len(observation) == 2
    takes_tuples = any(leaf.in_tuple[:1] == (True,) for leaf in spaces.observations)
    return is_pair and isinstance(observation[1], dict) and not takes_tuples
