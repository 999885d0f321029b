"""What Stable-Baselines3, CleanRL and rsl_rl call our settings, for hints in error messages."""

from collections.abc import Iterable

from rlctl.errors import suggestion

OTHER_NAMES = {
    "steps": ("total_timesteps", "timesteps", "max_iterations"),
    "env.num_envs": ("n_envs", "num_envs"),
    "algo.horizon": ("n_steps", "num_steps", "num_steps_per_env"),
    "algo.minibatch": ("batch_size", "num_minibatches", "num_mini_batches"),
    "algo.epochs": ("n_epochs", "update_epochs", "num_learning_epochs"),
    "algo.lr": ("learning_rate",),
    "algo.gae_lambda": ("lam",),
    "algo.clip": ("clip_range", "clip_coef", "clip_param"),
    "algo.value_clip": ("clip_range_vf",),
    "algo.entropy": ("ent_coef", "entropy_coef"),
    "algo.value_weight": ("vf_coef", "value_loss_coef"),
    "algo.max_gradient_norm": ("max_grad_norm",),
    "algo.start_sd": ("log_std_init", "init_std"),
    "algo.updates_per_step": ("gradient_steps", "train_freq"),
    "algo.replay_size": ("buffer_size",),
    "algo.warm_up": ("learning_starts",),
    "algo.target_rate": ("tau",),
    "network.hidden": ("net_arch", "hidden_dims"),
    "network.activation": ("activation_fn",),
}


def setting_suggestion(key: str, known: Iterable[str]) -> str:
    """A sentence that names our setting for another library's `key`, or else the nearest one."""
    name = key.rpartition(".")[2]
    for ours, theirs in OTHER_NAMES.items():
        if name in theirs:
            return f"Did you mean {ours}?"
    return suggestion(key, known)
