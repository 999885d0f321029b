"""Tries the env of `eval.env` before training starts, so that a mistake in it shows at once."""

from contextlib import ExitStack, closing

from msgspec.structs import replace

from rlctl.envs.check.findings import Findings
from rlctl.envs.check.probe import probe
from rlctl.envs.settings import EnvSettings
from rlctl.errors import UsageError
from rlctl.training.settings import Settings


def evaluation_env(settings: Settings) -> EnvSettings:
    """The evaluation env's settings. Under `eval.env`, it has no more envs than episodes."""
    env = settings.evaluation_env
    if not settings.eval.env or "num_envs" in settings.eval.env:
        return env
    return replace(env, num_envs=min(env.count, settings.eval.episodes))


def probe_evaluation_env(settings: Settings, training: Findings) -> Findings | None:
    """None where evaluation uses training's env, or never happens. The caller closes them."""
    if not settings.eval.env or settings.eval.every == 0:
        return None
    if training.arrangement == "alone":
        raise UsageError(
            f"eval.env needs a second env, and there can be only one, since {training.obstacle}. "
            "Train with eval.every=0, and rlctl eval will use eval.env."
        )
    with ExitStack() as stack:
        try:
            found = probe(
                evaluation_env(settings),
                evaluates=False,
                seed=settings.eval.seed,
                with_state=settings.network.central_critic,
            )
            stack.enter_context(closing(found))
            _check_fits(found, training)
        except UsageError as error:
            raise UsageError(f"With eval.env: {error}") from None
        stack.pop_all()
        return found


def _check_fits(found: Findings, training: Findings) -> None:
    ours, theirs = ([spaces.policy for spaces in each.policies] for each in (found, training))
    if ours != theirs:
        raise UsageError(
            f"The policies are {', '.join(ours)}, and {', '.join(theirs)} in training."
        )
    for spaces, trained in zip(found.policies, training.policies, strict=True):
        trained.check_same(spaces, "training")
