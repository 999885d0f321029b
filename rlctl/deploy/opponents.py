"""Reads `--opponent`: chance, another run or a user's function."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlctl import imports
from rlctl.acting.evaluator import Evaluator
from rlctl.acting.players import FunctionPlayer, ModelPlayer, Player, RandomPlayer
from rlctl.deploy.saved import SavedRun, load_run
from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.check.findings import Findings
from rlctl.errors import UsageError

# "random", a run or checkpoint, file.py:function, or a function.
Named = str | os.PathLike[str] | Callable[..., Any]


class Opponent:
    """With neither a `run` nor a `function`, it plays at random."""

    def __init__(self, named: Named, trusted: bool) -> None:
        self.run: SavedRun | None = None
        self.function: Callable[..., Any] | None = None
        if callable(named):
            self.function = named
        elif named == "random":
            pass
        elif os.path.exists(path := Path(named).expanduser()) and path.suffix != ".py":
            self.run = load_run(path, False, trusted)
        elif isinstance(named, str) and ":" in named:
            self.function = imports.load(imports.anchored(named))
        else:
            raise UsageError(
                f"The opponent {named} is not a run or a checkpoint. Give one of those, random, "
                "or file.py:function."
            )

    def check(self, findings: Findings) -> None:
        """Refuses an env that it cannot play."""
        if findings.agents == 1:
            raise UsageError("An opponent needs an env with several agents, and this has one.")
        if self.function and findings.is_simulator:
            raise UsageError("On a batched env, the opponent must be random or another run.")
        if self.run:
            self.run.models_for(findings.policies, "the opponent's run")

    def player(self, evaluator: Evaluator, findings: Findings) -> Player:
        envs, engine = evaluator.envs, evaluator.engine
        if self.function:
            assert isinstance(envs, SingleEnvs)
            return FunctionPlayer(self.function, envs)
        if self.run:
            models = self.run.models_for(findings.policies, "the opponent's run")
            on_device = {name: model.to(engine.device) for name, model in models.items()}
            return ModelPlayer(on_device, envs, engine, self.run.checkpoint.mode)
        return RandomPlayer(envs)
