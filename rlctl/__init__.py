"""Reinforcement learning, from the command line or from Python. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlctl.api import Run, evaluate, export, load, resume, train
    from rlctl.deploy.policy import Policy
    from rlctl.deploy.recording import read_episodes

__all__ = ["Policy", "Run", "evaluate", "export", "load", "read_episodes", "resume", "train"]
_HOMES = dict.fromkeys(__all__, "api") | {
    "Policy": "deploy.policy",
    "read_episodes": "deploy.recording",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that `import rlctl` does not load torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rlctl' has no attribute {name!r}")
    return getattr(import_module(f"rlctl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
