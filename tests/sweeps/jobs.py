"""What the sweep tests share."""

from pathlib import Path

from tests.cli.commands import report

TOY = f"env={Path(__file__).with_name('toys.py')}:Guess"
SMALL = [TOY, "env.num_envs=2", "algo.horizon=16", "algo.minibatch=32", "algo.epochs=1"]
SMALL += ["steps=128", "eval.episodes=2", "network.hidden=[8]", "device=cpu", "engine=eager"]


def sweep(folder, *overrides):
    return ["train", "-m", *SMALL, f"checkpoint.path={folder}", *overrides]


def states(folder):
    runs = [run for group in report(folder) for run in group["runs"]]
    return [run["state"] for run in sorted(runs, key=lambda run: run["path"])]


def findings(folder):
    """The report, less its paths and times."""
    return [group | {"runs": None, "mean_seconds": None} for group in report(folder)]
