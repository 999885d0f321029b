"""On-policy reinforcement learning from the command line. See `load` for use from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlctl.deploy.evaluate import evaluate
    from rlctl.deploy.policy import Policy, load
    from rlctl.deploy.recording import read_episodes

__all__ = ["Policy", "evaluate", "load", "read_episodes"]
_HOMES = {
    "Policy": "policy",
    "load": "policy",
    "evaluate": "evaluate",
    "read_episodes": "recording",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on first use, so that `import rlctl` does not load torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rlctl' has no attribute {name!r}")
    return getattr(import_module(f"rlctl.deploy.{_HOMES[name]}"), name)
