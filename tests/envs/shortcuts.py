"""Shortcuts for the tests of envs. They set all that learning depends on, so defaults can move."""

from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from rlctl.config.compose import compose
from rlctl.envs.check.probe import probe
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.opening import open_envs
from rlctl.envs.settings import EnvSettings
from rlctl.schema import checked
from tests.support import metrics, train

TINY = Path(__file__).with_name("tiny.py")
AWKWARD = TINY.with_name("awkward.py")
GAMES = TINY.with_name("games.py")
SMALL = ("env.num_envs=8", "algo.horizon=32", "network.hidden=[32]", "algo.lr_width=null")
QUICK = (*SMALL, "algo.lr=1e-2", "algo.minibatch=128", "algo.epochs=4", "algo.entropy=0.01")
EVALUATED = ("eval.every=1e9", "eval.episodes=100")


def tiny(name, **kwargs):
    return f"env={TINY}:{name}", *(f"env.kwargs.{key}={value}" for key, value in kwargs.items())


def awkward(name, **kwargs):
    return f"env={AWKWARD}:{name}", *tiny(name, **kwargs)[1:]


def game(name, **kwargs):
    return f"env={GAMES}:{name}", *tiny(name, **kwargs)[1:]


def quick(env, *overrides, steps=5000, display=None):
    return train(*env, *QUICK, f"steps={steps}", *overrides, display=display)


def learnt(env, *overrides, steps=5000):
    """The greedy return after a short run."""
    return metrics(quick(env, *EVALUATED, *overrides, steps=steps))[-1]["eval_return"]


def env_settings(*overrides):
    return checked(compose(*overrides)["env"], EnvSettings, "env").with_absolute_paths()


def opened(*overrides, seed=0, device=None, **plan):
    """Training envs at the start of their first episodes, for a `with`."""
    settings = env_settings("env.num_envs=1", *overrides)
    with ExitStack() as stack:
        findings = stack.enter_context(closing(probe(settings)))
        envs = open_envs(settings, findings, EpisodePlan(seed, **plan), 2, device)
        stack.enter_context(closing(envs)).begin()
        return _closing_all(envs, stack.pop_all())


@contextmanager
def _closing_all(envs, stack):
    with stack:
        yield envs


def step(envs):
    """Takes the actions in the buffers, and returns the episodes that ended."""
    envs.send()
    return envs.receive()
