"""Whole commands, with start-up: at ten times a usual size, and against the eager engine."""

import functools
import shutil
import sys
from pathlib import Path

from benchmarks import compare, launch
from benchmarks.compare import Case
from benchmarks.measure import Figure, Measurement, command
from benchmarks.process import watch

VECTOR = "env=benchmarks/envs.py:Vector"
BRIEF = ("steps=2000", "eval.every=0")
WIDE = "env.kwargs.size="


@functools.cache
def trained(*overrides: str) -> Path:
    folder = launch.new_folder()
    watch(["-m", "rlctl", "train", *overrides, f"checkpoint.path={folder}"], folder, None)
    return folder


def train(*overrides: str) -> Measurement:
    return command("-m", "rlctl", "train", *overrides, "checkpoint.path={folder}")


def using(overrides: tuple[str, ...], *arguments: str, copies: int = 0) -> Measurement:
    """A Python command in which `{run}` is a trained run, or a folder of `copies` of it."""

    def measure(seconds: float) -> Figure:
        run = trained(*overrides)
        if copies:
            original, run = run, launch.new_folder()
            for number in range(copies):
                shutil.copytree(original, run / str(number))
        return command(*(each.replace("{run}", str(run)) for each in arguments))(seconds)

    return measure


def on_run(name: str, overrides: tuple[str, ...], *rest: str, copies: int = 0) -> Measurement:
    return using(overrides, "-m", "rlctl", name, "{run}", *rest, copies=copies)


def resume(size: int, *rest: str) -> Measurement:
    """From an early checkpoint. That forks the run, so each repeat has the same work left."""
    run = (VECTOR, "steps=20000", "eval.every=0", "checkpoint.keep=9", f"{WIDE}{size}")
    return using(run, "-m", "rlctl", "resume", "{run}/checkpoints/step-0000000000.ckpt", *rest)


def act(times: int, *overrides: str) -> Measurement:
    code = f"import rlctl; p = rlctl.load(r'{{run}}'); [p.act([0.] * 4) for _ in range({times})]"
    return using((*BRIEF, *overrides), "-c", code)


def case(tenfold: Measurement, usual: Measurement, eager: Measurement | None = None) -> Case:
    """A lead of 0.1 over the usual size means that time grew exactly as the work did."""
    contenders = {"rlctl": tenfold, "rlctl usual size": usual}
    targets = {"rlctl usual size": 0.1, "rlctl eager": 1}
    return Case(contenders | ({"rlctl eager": eager} if eager else {}), targets)


def grown(key: str, usual: int, *overrides: str) -> Case:
    return case(*(train(*overrides, f"{key}={size}") for size in (10 * usual, usual)))


def export(size: int) -> Measurement:
    return on_run("export", (VECTOR, *BRIEF, f"{WIDE}{size}"))


def evaluate(episodes: int, *rest: str) -> Measurement:
    return on_run("eval", (VECTOR, *BRIEF), f"--episodes={episodes}", *rest)


CASES = {
    "train-steps": grown("steps", 100_000, VECTOR),
    "train-envs": grown("env.num_envs", 500, VECTOR, "algo.horizon=32", "steps=1"),
    "train-observation": grown("env.kwargs.size", 1000, VECTOR, "steps=4000"),
    "train-agents": grown("env.kwargs.agents", 30, "env=benchmarks/envs.py:Crowd", "steps=1"),
    "resume": case(resume(400), resume(40), resume(400, "engine=eager")),
    "eval": case(evaluate(3000), evaluate(300), evaluate(3000, "engine=eager")),
    "export": case(export(4000), export(400)),
    "report": case(*(on_run("report", BRIEF, copies=copies) for copies in (1000, 100))),
    "python-act": case(act(20_000), act(2000), act(20_000, "engine=eager")),
}

if __name__ == "__main__":
    sys.exit(compare.run(CASES, compare.parser(__doc__, CASES, seconds=0).parse_args()))
