"""Groups runs by the settings that differ, and ranks the groups."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from rlctl.reports.intervals import interquartile_mean, mean_interval
from rlctl.schema import GROUP_KEYS
from rlctl.storage.metrics import of_policies
from rlctl.storage.status import Status

# These leave what a run learns as it is, so they part runs only in a sweep over them.
INCIDENTAL = (
    "checkpoint.",
    "tensorboard",
    "wandb",
    "mlflow",
    "device",
    "engine",
    "threads",
    "env.workers",
    "env.folder",
    "eval.every",
)


class Group(NamedTuple):
    """The runs of one setting."""

    overrides: dict[str, Any]
    runs: list[Status]

    @property
    def is_provisional(self) -> bool:
        """Whether no run has finished, so that the figures are those of unfinished ones."""
        return not any(run.state == "finished" for run in self.runs)

    @property
    def counted(self) -> list[Status]:
        states = ("running", "stopped") if self.is_provisional else ("finished",)
        scored = (run for run in self.runs if run.state in states and run.score is not None)
        # A seed that ran twice is no further evidence.
        return list({run.config["seed"]: run for run in scored}.values())

    @property
    def repeats(self) -> list[Status]:
        """The finished runs that do not count, since a later one has the same seed."""
        latest = {run.config["seed"]: run for run in self.counted}
        finished = (run for run in self.runs if run.state == "finished")
        return [run for run in finished if latest.get(run.config["seed"], run) is not run]

    @property
    def measure(self) -> str:
        """What the scores are, such as "return" or "rating"."""
        return self.runs[0].measure.name(next((run.row for run in self.runs if run.row), {}))

    @property
    def env(self) -> str:
        return str(self.runs[0].config.get("env.id"))

    @property
    def comparison_key(self) -> tuple[str, str, str]:
        """Only groups that agree in this have scores that can be compared."""
        return self.env, str(self.runs[0].config.get("eval.env.id")), self.measure

    @property
    def policies(self) -> dict[str, float]:
        """Each policy's mean return, where there are several. It is evaluation's, if any."""
        returns = defaultdict(list)
        for run in self.counted:
            own = of_policies(run.row, "episode_return") | of_policies(run.row, "eval_return")
            for name, value in own.items():
                if value is not None:
                    returns[name].append(value)
        return {name: fmean(values) for name, values in returns.items()}

    def figures(self) -> dict[str, Any]:
        counted = self.counted
        returns = [run.score for run in counted if run.score is not None]
        return {
            "overrides": self.overrides,
            "seeds": [run.config["seed"] for run in counted],
            "env": self.env,
            "measure": self.measure,
            "policies": self.policies,
            "mean_return": fmean(returns) if returns else None,
            "ci95": list(mean_interval(returns)) if len(returns) > 1 else None,
            "iqm_return": interquartile_mean(returns) if returns else None,
            "returns": returns,
            "mean_seconds": fmean(run.row["seconds"] for run in counted) if counted else None,
            "provisional": self.is_provisional,
            "runs": [
                {
                    "path": str(run.folder.path),
                    "seed": run.config.get("seed"),
                    "state": run.state,
                    "step": run.row.get("step", 0),
                    "return": run.score,
                    "error": run.error,
                }
                for run in self.runs
            ],
        }


def ranked_groups(runs: Sequence[Status]) -> list[Group]:
    """Groups the runs by their settings. Each env and measure is ranked apart."""
    swept = [key for key in _keys(run.swept for run in runs) if key != "seed"]
    by_setting: dict[str, list[Status]] = {}
    budgets = {_key(run, swept, "auto"): run.config["steps"] for run in runs if run.row}
    for run in runs:
        steps = run.config["steps"]
        if steps == "auto":  # until the job starts, when it comes to the same as for its like
            steps = budgets.get(_key(run, swept, steps), steps)
        by_setting.setdefault(_key(run, swept, steps), []).append(run)
    settings = [_described(json.loads(key), same[0]) for key, same in by_setting.items()]
    shown = _distinguishing_keys(settings, swept)
    groups = [
        Group({key: setting[key] for key in shown if key in setting}, same)
        for setting, same in zip(settings, by_setting.values(), strict=True)
    ]
    return sorted(groups, key=_rank)


def label(overrides: Mapping[str, Any]) -> str:
    """The overrides as they would be typed."""
    return " ".join(f"{key}={typed(value)}" for key, value in overrides.items())


def typed(value: Any) -> str:
    if isinstance(value, float):
        is_drawn = float(f"{value:g}") != value  # by a search, to more digits than anyone types
        return f"{value:.4g}" if is_drawn else f"{value:g}"
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _key(run: Status, swept: Sequence[str], steps: Any) -> str:
    """The settings that bear on what the run learns, with these `steps`, as JSON."""
    setting = {
        key: value
        for key, value in run.config.items()
        if key in swept or not (key == "seed" or key.startswith(INCIDENTAL))
    }
    return json.dumps(setting | {"steps": steps}, sort_keys=True, default=str)


def _described(setting: dict[str, Any], run: Status) -> dict[str, Any]:
    """The setting, with its presets' names first: each is shown in place of the keys it sets."""
    presets = {name: setting.get(key) for name, key in GROUP_KEYS.items()}
    return presets | run.swept | setting


def _distinguishing_keys(settings: Sequence[Mapping[str, Any]], swept: Sequence[str]) -> list[str]:
    """What was swept, then whatever else differs between settings that agree so far."""
    shown = list(swept)
    for candidates in (list(GROUP_KEYS), _keys(settings)):
        seen = [repr([setting.get(key) for key in shown]) for setting in settings]
        for key in candidates:
            values = (repr(setting.get(key)) for setting in settings)
            if len(set(zip(seen, values, strict=True))) > len(set(seen)) and key != "seed":
                shown.append(key)
    return shown


def _keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for mapping in mappings for key in mapping))


def _rank(group: Group) -> tuple[tuple[str, ...], bool, bool, float]:
    returns = [run.score for run in group.counted if run.score is not None]
    return group.comparison_key, not returns, group.is_provisional, -fmean(returns or [0])
