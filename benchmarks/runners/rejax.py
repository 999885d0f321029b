"""Train with rejax's PPO on a gymnax env. Each iteration, envs included, is one compiled call."""

import jax
from rejax import PPO

from benchmarks.runners.job import Job


def main() -> None:
    job = Job()
    work = job.work
    algorithm = PPO.create(
        env=work.env,
        agent_kwargs={"hidden_layer_sizes": work.layers, "activation": "tanh"},
        num_envs=work.num_envs,
        num_steps=work.horizon,
        num_minibatches=work.minibatches,
        num_epochs=work.epochs,
    )
    state = algorithm.init_state(jax.random.PRNGKey(work.seed))
    iterate = jax.jit(algorithm.train_iteration)
    for step in range(work.rollout, work.steps, work.rollout):
        state = jax.block_until_ready(iterate(state))
        job.report(step)


if __name__ == "__main__":
    main()
