"""Stores runs and a sweep in the format of the rlctl that is installed.

    python tests/storage/stored/make.py tests/storage/stored/format-N

Run it once for each format, on the commit that released it. Never remake a stored run: if a test
fails on one, users' runs fail too, and rlctl/storage/upgrades.py needs a step.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
COMMON = ["env.num_envs=2", "network.hidden=[8]", "algo.lr=0.01"]
COMMON += ["eval.every=100", "eval.episodes=3", "device=cpu"]
SHORT = ["algo.horizon=20", "steps=240"]
SLIDER, SPOT = "env=stored_tasks:Slider", "env=stored_tasks:Spot"
CASES = {
    "ppo": [SLIDER, "env.num_envs=64", "steps=12000", "eval.every=4000"],
    "ppo_cma": [SLIDER, *SHORT, "algo=ppo_cma", "algo.history=2"],
    "actor_critic": ["env=CartPole-v1", *SHORT, "algo=actor_critic"],
    "wide_action": [SLIDER, *SHORT, "env.kwargs.bound=2e9"],
    "convolutions": [SPOT, *SHORT, "algo.lr=1e-3", "eval.every=0"],
    "own_encoder": [SPOT, *SHORT, "network.encoder=stored_tasks:own_encoder"],
    "memory_and_masks": ["env=stored_tasks:Doors", *SHORT, "network.memory=4", "env.stack=2"],
    "agents": ["env=stored_tasks:Runners", "steps=24000", "eval.every=8000"],
}
STOP_AFTER = 3  # iterations


def rlctl(*arguments):
    command = [sys.executable, "-m", "rlctl", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def cut_short(run):
    """Leaves the folder as a kill just after that iteration's checkpoint would have."""
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(lines[:STOP_AFTER]))
    kept = f"step-{rows(run)[-1]['step']:010d}.ckpt"
    for file in (run / "checkpoints").iterdir():
        if file.name != kept:
            file.unlink()


def store_run(run, overrides):
    """Returns its evaluation, and the metrics of the next iteration of the unbroken run."""
    saving = ["checkpoint.every=1", "checkpoint.keep=99", f"checkpoint.path={run}"]
    rlctl("train", *COMMON, *overrides, *saving)
    following = rows(run)[STOP_AFTER]
    cut_short(run)
    evaluation = json.loads(rlctl("eval", run, "--episodes", 4, "--json"))
    return {"returns": evaluation["returns"], "next_row": following}


def store_sweep(sweep):
    """Its first job is finished, the second is stopped, and the third has not started."""
    saving = ["checkpoint.every=1", "checkpoint.keep=99", f"checkpoint.path={sweep}"]
    rlctl("train", "-m", *COMMON, SLIDER, *SHORT, "seed=0,1,2", *saving)
    for file in sorted((sweep / "0" / "checkpoints").glob("step-*"))[:-1]:
        file.unlink()
    cut_short(sweep / "1")
    (sweep / "1" / "outcome.yaml").unlink()
    job = (sweep / "2" / "job.yaml").read_bytes()
    shutil.rmtree(sweep / "2")
    (sweep / "2").mkdir()
    (sweep / "2" / "job.yaml").write_bytes(job)


def main(target):
    paths = [str(HERE.resolve()), *filter(None, [os.environ.get("PYTHONPATH")])]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        # The runs are signed with a key that is stored too, so that tests can be their owner.
        key = Path(folder, "user-config", "rlctl", "signing-key")
        key.parent.mkdir(parents=True)
        key.write_text("for the stored runs only")
        os.environ.update(PYTHONPATH=os.pathsep.join(paths), XDG_CONFIG_HOME=str(key.parents[1]))
        records = {name: store_run(Path(name), overrides) for name, overrides in CASES.items()}
        Path("records.json").write_text(json.dumps(records, indent=1) + "\n")
        store_sweep(Path("sweep"))
        shutil.copytree(folder, target, ignore=shutil.ignore_patterns(".lock", "job.log"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
