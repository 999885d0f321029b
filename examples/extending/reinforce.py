"""A new algorithm in one file: REINFORCE with a learned baseline.

rlctl train --config-dir examples/extending algo=reinforce
"""

from rlctl.algos.base import Algorithm
from rlctl.algos.batches import Batch
from rlctl.algos.losses import average
from rlctl.algos.optimisers import minimise
from rlctl.algos.returns import standardised
from rlctl.algos.rollout import acted
from rlctl.algos.settings import AlgoSettings


class Reinforce(Algorithm):
    Settings = AlgoSettings  # subclass it to add settings of your own
    reports = ("policy_loss",)

    def prepare(self, engine):
        self.batch = Batch(self.rollout, transitions=256, sequence=16)
        self.run_advantages = engine.capture(self.set_advantages)
        self.run_step = engine.capture(self.gradient_step)

    def update(self, generator):
        self.run_advantages()
        self.batch.run(self.run_step, generator.permutation(self.batch.valid_starts()))

    def set_advantages(self):
        advantages, valid = self.set_targets(lam=1.0), acted(self.rollout.valid)
        acted(self.advantages).copy_(standardised(advantages, valid, centre=True))

    def gradient_step(self):
        take, valid = self.batch.take, self.batch.take(self.rollout.valid).float()
        policy, values, _, _ = self.batch.through(self.model)
        policy_loss = -average(take(self.advantages) * policy.log_prob(self.batch.actions()), valid)
        value_loss = average((values - take(self.targets)).square().sum(1), valid)
        minimise(policy_loss + value_loss, list(self.optimisers.values()), self.now["lr"])
        self.meter.add(policy_loss=policy_loss)
