"""The networks of a run, and the one path from a raw observation to an action."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from rlctl.envs.spaces import Spaces
from rlctl.nets.actions import ActionCodec
from rlctl.nets.body import Body, RecurrentState
from rlctl.nets.distributions import Distribution, SquashedGaussian, split
from rlctl.nets.inputs import Features, Inputs
from rlctl.nets.layers import Dense, Lstm
from rlctl.nets.normalisers import PopArt
from rlctl.nets.own_modules import OwnModule
from rlctl.nets.settings import Heads, NetworkSettings
from rlctl.nets.twin_q import TwinQ

LOG_SD_RANGE = (math.log(0.01), math.log(2))  # stored weights depend on it


class Output(NamedTuple):
    policy: Distribution
    values: Tensor  # [rows, streams], in standard units
    action_values: Tensor | None  # [rows, streams, choices]
    memory: Tensor | None  # after the last step
    extra: dict[str, Tensor]  # the algorithm's own heads, each [rows, outputs]


class Model(nn.Module):
    """The actor and the critic. Their rows are [time * batch], with time the slower axis.

    It is in evaluation mode except during an update, which matters to a user's module.
    """

    gammas: Tensor  # the discounts that the values stand for, one per stream

    def __init__(self, spaces: Spaces, settings: NetworkSettings, heads: Heads) -> None:
        super().__init__()
        self.spaces, self.design, self.hidden = spaces, heads, heads.hidden
        self.inputs = Inputs(spaces, heads.inputs)
        self.codec = ActionCodec(spaces.actions)
        critic_hidden = self.hidden if settings.critic_hidden is None else settings.critic_hidden
        has_twins = heads.quantiles > 0
        self.actor = Body(self.inputs, "actor", heads.body, self.hidden, settings, has_twins)
        for_critic = replace(settings, activation=settings.critic_activation or settings.activation)
        before_head = [] if has_twins else critic_hidden  # twins have their own layers
        self.critic = (
            None
            if heads.shared
            else Body(self.inputs, "critic", heads.body, before_head, for_critic)
        )
        self.actor_memory = 2 * settings.memory
        self.memory_size = self.actor_memory * (1 if heads.shared else 2)

        components, choices = spaces.continuous_size, sum(spaces.branches)
        streams = len(heads.stream_weights)
        self.columns = [components, components if heads.variance == "network" else 0, choices]
        # With no weights, a new model's outputs are the same whatever it sees.
        self.policy_head = Dense(self.actor.width, sum(self.columns), gain=0)
        values = streams * (choices if heads.action_values else 1)
        width = (self.critic or self.actor).width
        self.value_head = None if has_twins else Dense(width, values, gain=0)
        self.twin_q = None
        if has_twins:
            self.twin_q = TwinQ(width, components, critic_hidden, for_critic.activation, heads)
        self.popart = PopArt(streams, settings.normalise_values)
        self.register_buffer("gammas", torch.zeros(streams))
        self.log_sd = nn.Parameter(torch.zeros(components if heads.variance == "global" else 0))
        separate = heads.variance == "separate"
        self.spread = (
            Body(self.inputs, "actor", heads.body, self.hidden, settings) if separate else None
        )
        self.spread_head = Dense(self.spread.width, components, gain=0) if self.spread else None
        widths = {"actor": self.actor.width, "critic": width}
        self.extra_heads = {
            name: Dense(widths[head.network], head.outputs, gain=0)
            for name, head in heads.extra.items()
        }
        self.extra_layers = nn.ModuleList(self.extra_heads.values())
        self.eval()

    def forward(
        self, observations: Sequence[Tensor], mask: Tensor | None, state: RecurrentState | None
    ) -> Output:
        features = self.inputs(observations)
        actors = state and state._replace(memory=state.memory[:, : self.actor_memory])
        for_actor, memory = self.actor(features, actors)
        policy, for_critic = self._distribution(for_actor, features, mask), for_actor
        if self.critic:
            critics = state and state._replace(memory=state.memory[:, self.actor_memory :])
            for_critic, critic_memory = self.critic(features, critics)
            memory = None if memory is None else torch.cat([memory, critic_memory], 1)

        values, action_values = self._values(for_critic, policy), None
        if self.design.action_values:
            action_values = values.unflatten(1, (len(self.design.stream_weights), -1))
            values = (policy.log_probabilities[0].exp() * action_values).sum(-1).detach()
        extra = {
            name: self.extra_heads[name](for_actor if head.network == "actor" else for_critic)
            for name, head in self.design.extra.items()
        }
        return Output(policy, values, action_values, memory, extra)

    def policy(
        self,
        observations: Sequence[Tensor | None],
        mask: Tensor | None,
        state: RecurrentState | None,
    ) -> tuple[Distribution, Tensor | None]:
        """The actor alone, on its own part of the memory. The critic's entries may be None."""
        features = self.inputs(observations)
        x, memory = self.actor(features, state)
        return self._distribution(x, features, mask), memory

    def _values(self, x: Tensor, policy: Distribution) -> Tensor:
        """With twin critics, it is the mean of what they expect from the greedy action."""
        if self.twin_q:
            first, second = self.twin_q.forward(x, policy.act(None).continuous.detach())
            return (first + second).mean(2) / 2
        assert self.value_head
        return self.value_head.forward(x)

    def mean(self, features: Features) -> Tensor:
        """The actor's mean. This and the next four run one network only, with no memory."""
        return self._bound_mean(self.policy_head(self.actor(features, None)[0]))

    def separate_log_sd(self, features: Features) -> Tensor:
        assert self.spread and self.spread_head
        return _into_log_sd_range(self.spread_head(self.spread(features, None)[0]))

    def values(self, features: Features) -> Tensor:
        assert self.value_head
        return self.value_head.forward((self.critic or self.actor)(features, None)[0])

    def policy_for(self, features: Features) -> Distribution:
        return self._distribution(self.actor(features, None)[0], features, None)

    def action_returns(self, features: Features, action: Tensor) -> list[Tensor]:
        """Each twin critic's quantiles in standard units, [rows, streams, quantiles]."""
        assert self.critic and self.twin_q
        return self.twin_q.forward(self.critic(features, None)[0], action)

    def _distribution(self, x: Tensor, features: Features, mask: Tensor | None) -> Distribution:
        mean, log_sd, logits = split(self.policy_head(x), self.columns)
        if self.design.variance == "separate":
            log_sd = self.separate_log_sd(features)
        elif self.design.variance == "network":
            log_sd = _into_log_sd_range(log_sd)
        else:
            log_sd = self.log_sd
        kind = SquashedGaussian if self.twin_q else Distribution
        return kind(self._bound_mean(mean), log_sd, logits, mask, self.spaces.branches)

    def _bound_mean(self, mean: Tensor) -> Tensor:
        return mean.tanh() if self.design.bounded else mean

    @torch.no_grad()
    def start_at(self, mean: Tensor, sd: Tensor) -> None:
        """Sets the biases that give this mean and sd, in the model's units."""
        biases = self.policy_head.bias.split(self.columns)
        biases[0].copy_(mean.clamp(-0.999, 0.999).atanh() if self.design.bounded else mean)
        if self.design.variance == "global":
            self.log_sd.copy_(sd.log())
        else:
            low, high = LOG_SD_RANGE
            bias = self.spread_head.bias if self.spread_head else biases[1]
            bias.copy_(((sd.log() - low) / (high - low)).logit(eps=1e-3))

    def rescale_critic(self, returns: Tensor, valid: Tensor, shift: Tensor | float = 0) -> None:
        """Fits the critic's standard units to these raw returns, [rows, streams], by PopArt.

        The raw values that it predicts stay as they were, but for moving by `shift`.
        """
        self.popart.update(returns, shift, valid, self.value_layers())

    def value_layers(self) -> list[Dense]:
        """The layers that put out values."""
        return [self.value_head] if self.value_head else self.twin_q.heads if self.twin_q else []

    def networks(self) -> dict[str, list[nn.Parameter]]:
        """The parameters that learn, in the groups that can be optimised apart."""
        groups = {
            "actor": [*self.actor.parameters(), *self.policy_head.parameters(), self.log_sd],
            "critic": [
                parameter
                for part in (self.critic, self.value_head, self.twin_q)
                if part
                for parameter in part.parameters()
            ],
        }
        if self.spread and self.spread_head:
            groups["variance"] = [*self.spread.parameters(), *self.spread_head.parameters()]
        for name, head in self.design.extra.items():
            groups[head.network] += self.extra_heads[name].parameters()
        if self.design.shared:
            groups = {"shared": groups["actor"] + groups["critic"]}
        return {
            name: [each for each in group if each.numel() and each.requires_grad]
            for name, group in groups.items()
        }

    def fan_ins(self) -> dict[Tensor, int]:
        """How many inputs each unit of a weight has. Biases and their like are left out."""
        # torch's layers keep their outputs first, and ours their inputs.
        fan_ins: dict[Tensor, int] = {
            each: math.prod(each.shape[1:]) for each in self.parameters() if each.ndim > 1
        }
        for module in self.modules():
            if isinstance(module, Dense):
                fan_ins[module.weight] = len(module.weight)
            elif isinstance(module, Lstm):
                fan_ins[module.from_hidden] = module.units
        return fan_ins

    @property
    def has_own_modules(self) -> bool:
        return any(isinstance(module, OwnModule) for module in self.modules())

    def use_bfloat16(self, enabled: bool) -> None:
        for module in self.modules():
            if isinstance(module, Body):
                module.in_bfloat16 = enabled


def _into_log_sd_range(x: Tensor) -> Tensor:
    low, high = LOG_SD_RANGE
    return low + (high - low) * x.sigmoid()
