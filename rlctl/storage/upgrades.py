"""Brings stored data up to the present format. No other module knows of older ones.

Each step is a pure function from one version's plain data to the next's. A step never calls the
rest of rlctl, whose rules will change.
"""

from collections.abc import Callable, Mapping
from typing import Any

from rlctl.storage import format_1

Data = dict[str, Any]

STEPS: dict[int, Callable[[Data], Data]] = {1: format_1.upgrade}  # by the version that each reads
OLDEST, VERSION = min(STEPS), max(STEPS) + 1

# The settings added since version 1, by section, with values that mean what runs did without them.
ADDED_SETTINGS: dict[str, Data] = {
    "env": {"folder": None, "stagger": False, "policies": "auto", "competitive": False},
    "network": {
        "critic_only": "auto",  # saved weights keep their roles
        "central_critic": False,
        "normalise_observations": True,
        "normalise_values": True,
        "spread_units": True,
    },
    "algo": {"clip_outliers": True, "novelty": 0.0, "goal_pull": 0.0},
    "eval": {"mode": "greedy", "metric": "return", "env": {}},
}
ADDED_AT_THE_TOP: Data = {
    "demos": None,
    "wandb": False,
    "mlflow": False,
    "stop": {"score": None, "minutes": None},
}
ADDED_TO_ALGORITHMS: dict[str, Data] = {
    "ppo": {
        "target_kl": None,
        "actor_rate": 1.0,
        "weight_decay": 0.0,
        "reference_pull": 0.0,
        "reference_rate": 0.01,
        "uniform_pull": 0.0,
    }
}


def upgrade_checkpoint(data: Data) -> Data:
    for version in range(data["version"], VERSION):
        data = STEPS[version](data) | {"version": version + 1}
    return data | {"config": upgrade_config(data["config"])}


def upgrade_config(config: Mapping[str, Any]) -> Data:
    """Adds the settings that a stored config lacks, be it a checkpoint's, a run's or a job's."""
    upgraded = dict(config) | {k: v for k, v in ADDED_AT_THE_TOP.items() if k not in config}
    for name, added in ADDED_SETTINGS.items():
        if isinstance(section := config.get(name), dict):
            if name == "algo":
                added = added | ADDED_TO_ALGORITHMS.get(str(section.get("name")), {})
            upgraded[name] = section | {key: added[key] for key in added if key not in section}
    return upgraded
