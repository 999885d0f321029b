"""Times 8 equal jobs under joblib against one after another, and a report on 200 runs.

Run it on a quiet machine: python -m benchmarks.sweeps
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from rlctl import machine

JOBS = 8
REPORTED_SETTINGS, REPORTED_SEEDS = 40, 5


def timed(*arguments: object) -> float:
    """The seconds that an rlctl command takes, with its start-up."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "rlctl", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def multiply(job: Path, sweep: Path) -> None:
    """Copies a finished job as if it had run with many settings and seeds."""
    config = yaml.safe_load((job / "config.yaml").read_text())
    stored = yaml.safe_load((job / "job.yaml").read_text())
    for number in range(REPORTED_SETTINGS * REPORTED_SEEDS):
        setting, seed = divmod(number, REPORTED_SEEDS)
        config["algo"]["lr"], config["seed"] = (setting + 1) / 10_000, seed
        stored |= {"config": config, "swept": {"algo.lr": config["algo"]["lr"], "seed": seed}}
        copy = shutil.copytree(job, sweep / str(number))
        (copy / "config.yaml").write_text(yaml.safe_dump(config))
        (copy / "job.yaml").write_text(yaml.safe_dump(stored))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000, help="of each CartPole job")
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        timed("train", "steps=5000", f"checkpoint.path={root / 'warm'}")  # fills the caches
        grid = ["train", "-m", f"seed=range({JOBS})", f"steps={steps}"]
        serial = timed(*grid, f"checkpoint.path={root / 'serial'}")
        parallel = timed(*grid, f"checkpoint.path={root / 'parallel'}", "hydra/launcher=joblib")
        multiply(root / "serial" / "0", root / "many")
        report = timed("report", root / "many")
    print(f"{JOBS} jobs of {steps:,} steps, one after another: {serial:.1f} s")
    print(f"Under joblib on {machine.cores()} cores: {parallel:.1f} s ({serial / parallel:.2f}x)")
    print(f"A report on {REPORTED_SETTINGS * REPORTED_SEEDS} runs: {report:.2f} s")


if __name__ == "__main__":
    main()
