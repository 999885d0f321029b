"""PPO and PPO-CMA on the two-dimensional example of PPO-CMA's paper.

    python examples/cma_quadratic.py picture.png

Each episode is one action, and its reward is minus its squared distance from the origin.
"""

import sys

import gymnasium
import numpy as np

from rlctl.config.compose import compose
from rlctl.training.learner import Learner
from rlctl.training.settings import resolve

ITERATIONS = 30
SETTINGS = {
    "ppo": ["algo.start_sd=0.125", "algo.entropy=0", "algo.min_sd=0"],
    "ppo_cma": ["algo.start_mean=-1", "algo.start_sd=0.25", "algo.history=5"],
}


class Quadratic(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -float(action @ action), True, False, {}


def trace(algo, seed=0):
    """Each iteration's mean, sd and 64 actions, in the env's units."""
    common = [f"env={__file__}:Quadratic", "env.num_envs=8", "algo.horizon=8", f"seed={seed}"]
    common += ["algo.epochs=100", "algo.lr=3e-3", "algo.schedule.lr.shape=constant"]
    common += ["algo.noise_correlation=0", "device=cpu"]
    learner = Learner(resolve(compose(f"algo={algo}", *common, *SETTINGS[algo])), cores=1)
    (own,) = learner.policies.values()
    if algo == "ppo":  # it has no setting for the starting mean
        own.model.policy_head.bias.data[:] = -0.5
    learner.begin()
    history = []
    for _ in range(ITERATIONS):
        learner.collect()
        policy, _ = own.model.policy([own.rollout.observations[0][0]], None, None)
        sd = policy.log_sd.exp().expand_as(policy.mean)
        figures = policy.mean[0], sd[0], own.rollout.action.continuous[:-1].flatten(0, 1)
        history.append([2 * each.detach().numpy() for each in figures])
        learner.learn()
    return [np.array(each) for each in zip(*history, strict=True)]


def draw(file):
    from matplotlib import patches, pyplot

    figure, (*planes, spread) = pyplot.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
    for plane, algo, title in zip(planes, SETTINGS, ["PPO", "PPO-CMA"], strict=True):
        means, sds, actions = trace(algo)
        for number, (mean, sd) in enumerate(zip(means, sds, strict=True)):
            colour = pyplot.cm.viridis(number / ITERATIONS)
            plane.scatter(*actions[number].T, s=2, color=colour, alpha=0.3)
            plane.add_patch(patches.Ellipse(mean, *(2 * sd), fill=False, color=colour))
        plane.plot(0, 0, "r+", markersize=12)
        plane.set(title=title, xlim=(-1.7, 0.9), ylim=(-1.7, 0.9), aspect="equal")
        spread.plot(sds.mean(1), label=title)
    spread.set(title="Standard deviation", xlabel="iteration", ylim=0)
    spread.legend()
    figure.savefig(file, dpi=90)


if __name__ == "__main__":
    draw(sys.argv[1])
