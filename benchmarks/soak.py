"""Kills one run with SIGKILL at random moments, resumes it each time, and compares the outcome."""

import argparse
import json
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlctl.config.compose import compose
from rlctl.reports.display import Display
from rlctl.storage import checkpoint
from rlctl.storage.folder import RunFolder, find_checkpoint
from rlctl.storage.metrics import Row
from rlctl.training import starting
from rlctl.training.settings import resolve

FORK = multiprocessing.get_context("fork")  # so that no attempt imports torch again
RUN = (
    *("env=LunarLander-v3", "device=cpu", "threads=1", "steps=100_000"),
    *("env.num_envs=4", "algo.horizon=32", "algo.minibatch=64", "algo.epochs=2"),
    *("checkpoint.every=200", "checkpoint.keep=1", "eval.every=4000", "eval.episodes=2"),
)


class Watch(Display):
    """Shares a run's progress with the process that kills it."""

    def __init__(self) -> None:
        self.iteration, self.notices = FORK.RawValue("q"), FORK.RawValue("q")

    def update(self, row: Row) -> None:
        self.iteration.value = row["iteration"]

    def notice(self, message: str) -> None:
        self.notices.value += 1
        super().notice(message)


def attempt(folder: RunFolder, overrides: list[str], watch: Watch) -> None:
    if folder.holds_run():
        starting.resume(folder.path, {}, watch, cores=1)
    else:
        config = compose(*RUN, *overrides, f"checkpoint.path={folder.path}")
        starting.train(resolve(config), watch, cores=1)


def outcome(folder: RunFolder) -> dict[str, Any]:
    def weights(best: bool) -> dict[str, bytes]:
        (policy,) = find_checkpoint(folder.path, best, print)[1].policies.values()
        return {name: array.tobytes() for name, array in policy.model.items()}

    rows = map(json.loads, folder.metrics.read_text().splitlines())
    return {
        "weights": weights(best=False),
        "best weights": folder.best.exists() and weights(best=True),
        "metrics": [{key: row[key] for key in row if "second" not in key} for row in rows],
    }


def kill_once(folder: RunFolder, overrides: list[str], after: int, pace: dict[str, float]) -> str:
    """Kills a new attempt while it starts, or once past iteration `after`. Returns when it hit."""
    watch, draft = Watch(), folder.checkpoints / ".partial"
    process = FORK.Process(target=attempt, args=(folder, overrides, watch))

    def wait_until(condition: Callable[[], bool]) -> None:
        while process.is_alive() and not condition():
            time.sleep(1e-4)

    started = time.time()
    process.start()
    aim = random.choice(["start-up", "save", "iteration", "iteration"])
    if aim != "start-up":
        wait_until(lambda: watch.iteration.value > after)
    if aim == "save":
        wait_until(draft.exists)
    time.sleep(random.uniform(0, pace[aim]))
    process.kill()
    process.join()
    if process.exitcode != -signal.SIGKILL or watch.notices.value:
        sys.exit(f"An attempt gave a notice, or ended by itself (status {process.exitcode}).")
    for file in folder.checkpoints.glob("*.ckpt"):
        checkpoint.read(file)  # raises unless it is sound
    if draft.exists() and draft.stat().st_mtime >= started:
        return "in a save"
    return "in training" if watch.iteration.value else "in start-up"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="changes to the run, as key=value")
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        unbroken, killed = RunFolder(Path(root, "unbroken")), RunFolder(Path(root, "killed"))
        attempt(unbroken, arguments.overrides, Watch())
        last = json.loads(unbroken.metrics.read_text().splitlines()[-1])
        iterations = last["iteration"]
        pace = {"start-up": 0.5, "save": 0.001, "iteration": 3 * last["seconds"] / iterations}
        moments = sorted(random.choices(range(int(0.9 * iterations)), k=arguments.kills))
        hits = Counter(kill_once(killed, arguments.overrides, each, pace) for each in moments)
        attempt(killed, arguments.overrides, Watch())
        expected, found = outcome(unbroken), outcome(killed)
    print(f"{hits.total()} kills over {iterations} iterations: {dict(hits)}")
    for name in expected:
        print(f"{name}: {'the same' if found[name] == expected[name] else 'DIFFERENT'}")
    return int(found != expected)


if __name__ == "__main__":
    sys.exit(main())
