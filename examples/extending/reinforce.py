"""A new algorithm in one file: REINFORCE with a learned baseline, and a head that predicts rewards.

rlctl train algo=examples/extending/reinforce.py:Reinforce algo.lr=3e-3 algo.reward_weight=0.2
"""

from msgspec.structs import replace

from rlctl.algos.advantages import standardised
from rlctl.algos.base import Algorithm
from rlctl.algos.losses import average
from rlctl.algos.minibatches import Minibatches
from rlctl.algos.rollout import acted
from rlctl.algos.settings import AlgoSettings
from rlctl.nets.settings import ExtraHead
from rlctl.schema import NonNegative


class ReinforceSettings(AlgoSettings, frozen=True):
    reward_weight: NonNegative = 0.1  # the weight of the reward head's loss


class Reinforce(Algorithm):
    Settings = ReinforceSettings
    reports = ("policy_loss", "reward_loss")

    @classmethod
    def heads(cls, settings, spaces, network, plain):
        return replace(plain, extra={"reward": ExtraHead(outputs=1, network="critic")})

    def __init__(self, settings, model, rollout, engine):
        super().__init__(settings, model, rollout, engine)
        self.rewards = rollout.zeros()  # what came of each row's action
        self.minibatches = Minibatches(rollout, size=256, sequence=16)
        self.compute_advantages = engine.capture(self._compute_advantages)
        self.take_gradient_steps = self.minibatches.capture(engine, self._gradient_step)

    def update(self, generator):
        self.compute_advantages()
        self.take_gradient_steps(self.minibatches.epochs(1, generator))

    def _compute_advantages(self):
        rollout, valid = self.rollout, acted(self.rollout.valid)
        by_stream = rollout.advantages(rollout.values, self.model.gammas, lam=1.0)
        returns = by_stream + acted(rollout.values)
        acted(self.returns).copy_(returns)
        self.model.rescale_critic(returns, valid)
        summed = (by_stream * self.stream_weights).sum(1)
        acted(self.advantages).copy_(standardised(summed, valid, centre=True))
        self.rewards[:-1].copy_(rollout.reward[1:, :, 0])

    def _gradient_step(self, batch):
        output, valid = batch.forward(self.model), batch.valid
        log_probs = output.policy.log_prob(batch.actions)
        policy_loss = -average(batch.take(self.advantages) * log_probs, valid)
        targets = self.model.popart.to_standard(batch.take(self.returns))
        value_loss = average((output.values - targets).square().sum(1), valid)
        reward_errors = output.extra["reward"][:, 0] - batch.take(self.rewards)
        reward_loss = average(reward_errors.square(), valid)
        self.minimise(policy_loss + value_loss + self.settings.reward_weight * reward_loss)
        self.meter.add(policy_loss=policy_loss, reward_loss=reward_loss)
